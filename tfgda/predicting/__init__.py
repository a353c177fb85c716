"""`tfgda.predict`."""
