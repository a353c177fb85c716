"""Who takes part, and when."""
