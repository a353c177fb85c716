"""A simulation's computation, for other systems to run."""
