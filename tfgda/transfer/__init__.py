"""Turns a pretrained model into one for a new task."""
