"""One file of arithmetic for each algorithm."""
