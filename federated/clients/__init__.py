"""Populations, partitions, cohorts and the clients' state."""
