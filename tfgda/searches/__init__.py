"""Many runs of one job: sweeps, and a paper's tables."""
