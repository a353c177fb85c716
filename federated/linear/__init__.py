"""Linear models of a table, solved exactly from the sums that sites report."""
