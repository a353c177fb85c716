"""Runs rounds, and commits what they return."""
