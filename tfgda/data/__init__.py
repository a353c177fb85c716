"""Reads labelled data sets, and makes batches of them."""

from tfgda.data.batches import Batches, StratifiedBatches
from tfgda.data.class_folders import load_images
from tfgda.data.dataset import Dataset, Split
from tfgda.data.readers import load

__all__ = ["Batches", "Dataset", "Split", "StratifiedBatches", "load", "load_images"]
