"""Reads labelled data sets."""

from tfgda.data.dataset import Dataset, Split
from tfgda.data.readers import load

__all__ = ["Dataset", "Split", "load"]
