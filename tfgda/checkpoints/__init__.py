"""The parts from which both programs, and `Simulation.fit`, build their checkpoints."""
