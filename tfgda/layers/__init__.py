"""Keras layers."""

from tfgda.layers.cyclic_precision import CyclicPrecision
from tfgda.layers.experts import (
    HierarchicalMixtureOfExperts,
    MixtureOfExperts,
    MultiGateMixtureOfExperts,
)
from tfgda.layers.feature_normalization import FeatureNormalization
from tfgda.layers.mirror_and_shift import MirrorAndShift
from tfgda.layers.neural_additive import NeuralAdditive
from tfgda.layers.sparse_experts import SwitchMixtureOfExperts, TopKMixtureOfExperts

__all__ = [
    "CyclicPrecision",
    "FeatureNormalization",
    "HierarchicalMixtureOfExperts",
    "MirrorAndShift",
    "MixtureOfExperts",
    "MultiGateMixtureOfExperts",
    "NeuralAdditive",
    "SwitchMixtureOfExperts",
    "TopKMixtureOfExperts",
]
