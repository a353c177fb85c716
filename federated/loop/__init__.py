"""The state of a run, and the loop over its rounds behind `Simulation.fit`."""
