"""The pictures of a run folder."""

from tfgda.plots.curves import Rows, learning_curves, similarity
from tfgda.plots.dots import sites
from tfgda.plots.heat_maps import confusion, episodes, partition

__all__ = ["Rows", "confusion", "episodes", "learning_curves", "partition", "similarity", "sites"]
