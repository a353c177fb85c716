"""Federated training of Keras models, simulated as compiled federated computations."""

import tfgda  # noqa: F401 (first, for its message on a missing backend)
from federated import aggregators, attacks, compression, conformance, data, partition
from federated.algorithms.adabest import AdaBest
from federated.algorithms.base import Algorithm, Client, Cohort, Server, Setup, Training
from federated.algorithms.dmsgd import DmSGD
from federated.algorithms.easgd import EASGD
from federated.algorithms.fedavg import FedAvg
from federated.algorithms.feddyn import FedDyn
from federated.algorithms.fednova import FedNova
from federated.algorithms.fedopt import FedAdagrad, FedAdam, FedAvgM, FedYogi
from federated.algorithms.fedprox import FedProx
from federated.algorithms.overlap import OverlapLocalSGD
from federated.algorithms.scaffold import Scaffold
from federated.algorithms.scaffold_m import ScaffoldM
from federated.calibration import calibrate
from federated.clients.conditions import Conditions
from federated.clients.lazy import LazyClients
from federated.comparison import compare
from federated.loop.agreement import join_cluster
from federated.privacy.mechanism import Privacy
from federated.runtime import install_runtime, local_computation
from federated.simulation import Simulation
from federated.state_budget import StateBudget
from federated.together import fit_together
from federated.weights import Weights

__all__ = [
    "EASGD",
    "AdaBest",
    "Algorithm",
    "Client",
    "Cohort",
    "Conditions",
    "DmSGD",
    "FedAdagrad",
    "FedAdam",
    "FedAvg",
    "FedAvgM",
    "FedDyn",
    "FedNova",
    "FedProx",
    "FedYogi",
    "LazyClients",
    "OverlapLocalSGD",
    "Privacy",
    "Scaffold",
    "ScaffoldM",
    "Server",
    "Setup",
    "Simulation",
    "StateBudget",
    "Training",
    "Weights",
    "aggregators",
    "attacks",
    "calibrate",
    "compare",
    "compression",
    "conformance",
    "data",
    "fit_together",
    "install_runtime",
    "join_cluster",
    "local_computation",
    "partition",
]
