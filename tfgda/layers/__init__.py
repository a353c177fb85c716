"""Keras layers."""

from tfgda.layers.feature_normalization import FeatureNormalization
from tfgda.layers.mirror_and_shift import MirrorAndShift

__all__ = ["FeatureNormalization", "MirrorAndShift"]
