"""Keras layers."""

from tfgda.layers.mirror_and_shift import MirrorAndShift

__all__ = ["MirrorAndShift"]
