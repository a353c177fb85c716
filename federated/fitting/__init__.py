"""What `fit` does between rounds."""
