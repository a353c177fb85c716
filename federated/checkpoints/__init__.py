"""Saves a run and resumes it. The files are those of `tfgda.checkpoints`."""
