"""Federated training of Keras models, simulated as compiled federated computations."""

from federated import conformance, data, partition
from federated.agreement import join_cluster
from federated.algorithms.adabest import AdaBest
from federated.algorithms.base import Algorithm, Client, Cohort, Server, Setup, Training
from federated.algorithms.fedavg import FedAvg
from federated.algorithms.feddyn import FedDyn
from federated.algorithms.fedprox import FedProx
from federated.algorithms.scaffold import Scaffold
from federated.algorithms.scaffold_m import ScaffoldM
from federated.budget import Budget
from federated.calibration import calibrate
from federated.clients.lazy import LazyClients
from federated.comparison import compare
from federated.simulation import Simulation, fit_together
from federated.weights import Weights

__all__ = [
    "AdaBest",
    "Algorithm",
    "Budget",
    "Client",
    "Cohort",
    "FedAvg",
    "FedDyn",
    "FedProx",
    "LazyClients",
    "Scaffold",
    "ScaffoldM",
    "Server",
    "Setup",
    "Simulation",
    "Training",
    "Weights",
    "calibrate",
    "compare",
    "conformance",
    "data",
    "fit_together",
    "join_cluster",
    "partition",
]
