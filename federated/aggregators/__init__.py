"""How the server combines its clients' reports."""

from federated.aggregators.base import Aggregator, Mean
from federated.aggregators.robust import Krum, Median, NormBound, RobustRule, TrimmedMean
from federated.aggregators.secure import SecureSum
from federated.uploads import Upload

__all__ = [
    "Aggregator",
    "Krum",
    "Mean",
    "Median",
    "NormBound",
    "RobustRule",
    "SecureSum",
    "TrimmedMean",
    "Upload",
]
