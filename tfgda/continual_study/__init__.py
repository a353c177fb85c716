"""`tfgda.continual`: heads compared as the classes shift."""
