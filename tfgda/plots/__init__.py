"""The pictures of a run folder."""

from tfgda.plots.calibration import Curve, calibration_curves
from tfgda.plots.curves import Rows, learning_curves, similarity
from tfgda.plots.dots import by_client
from tfgda.plots.heat_maps import confusion, episodes, partition

__all__ = [
    "Curve",
    "Rows",
    "by_client",
    "calibration_curves",
    "confusion",
    "episodes",
    "learning_curves",
    "partition",
    "similarity",
]
