"""Federated training of Keras models, simulated as compiled federated computations."""

import tfgda  # noqa: F401 (first, for its message on a missing backend)
from federated import aggregators, attacks, compression, conformance, data, partition, uploads
from federated.algorithms.adabest import AdaBest
from federated.algorithms.adastride import AdaStride
from federated.algorithms.base import (
    Algorithm,
    Client,
    ClientModel,
    Cohort,
    LocalTrainer,
    Report,
    Server,
    Setup,
    Step,
    Training,
)
from federated.algorithms.ditto import Ditto
from federated.algorithms.dmsgd import DmSGD
from federated.algorithms.easgd import EASGD
from federated.algorithms.fedacg import FedACG
from federated.algorithms.fedavg import FedAvg
from federated.algorithms.fedcm import FedCM
from federated.algorithms.feddyn import FedDyn
from federated.algorithms.fedgmt import FedGMT
from federated.algorithms.fedlc import FedLC
from federated.algorithms.fednova import FedNova
from federated.algorithms.fedntd import FedNTD
from federated.algorithms.fedopt import FedAdagrad, FedAdam, FedAvgM, FedYogi
from federated.algorithms.fedprox import FedProx
from federated.algorithms.fedrep import FedRep
from federated.algorithms.fedsam import FedSAM
from federated.algorithms.fedsmoo import FedSMOO
from federated.algorithms.fedspeed import FedSpeed
from federated.algorithms.lora import FedExLoRA, FFALoRA
from federated.algorithms.mofedsam import MoFedSAM
from federated.algorithms.moon import MOON
from federated.algorithms.overlap import OverlapLocalSGD
from federated.algorithms.qfedavg import QFedAvg
from federated.algorithms.scaffold import Scaffold
from federated.algorithms.scaffold_m import ScaffoldM
from federated.calibration import calibrate
from federated.comparison import compare
from federated.deploying import join, reinvite, revoke, serve
from federated.experiment.job import federate
from federated.population.lazy import LazyClients
from federated.privacy.mechanism import Privacy
from federated.privacy.rows import RowPrivacy
from federated.reproducing.job import reproduce
from federated.runtime import install_runtime, local_computation
from federated.runtime.agreement import join_cluster
from federated.scheduling.conditions import Conditions
from federated.scheduling.samplers import Draw
from federated.simulation import Simulation
from federated.state.budget import StateBudget
from federated.together import fit_together
from federated.training.batches import Batch
from federated.training.forward import Forward
from federated.weights import Weights

__all__ = [
    "EASGD",
    "MOON",
    "AdaBest",
    "AdaStride",
    "Algorithm",
    "Batch",
    "Client",
    "ClientModel",
    "Cohort",
    "Conditions",
    "Ditto",
    "DmSGD",
    "Draw",
    "FFALoRA",
    "FedACG",
    "FedAdagrad",
    "FedAdam",
    "FedAvg",
    "FedAvgM",
    "FedCM",
    "FedDyn",
    "FedExLoRA",
    "FedGMT",
    "FedLC",
    "FedNTD",
    "FedNova",
    "FedProx",
    "FedRep",
    "FedSAM",
    "FedSMOO",
    "FedSpeed",
    "FedYogi",
    "Forward",
    "LazyClients",
    "LocalTrainer",
    "MoFedSAM",
    "OverlapLocalSGD",
    "Privacy",
    "QFedAvg",
    "Report",
    "RowPrivacy",
    "Scaffold",
    "ScaffoldM",
    "Server",
    "Setup",
    "Simulation",
    "StateBudget",
    "Step",
    "Training",
    "Weights",
    "aggregators",
    "attacks",
    "calibrate",
    "compare",
    "compression",
    "conformance",
    "data",
    "federate",
    "fit_together",
    "install_runtime",
    "join",
    "join_cluster",
    "local_computation",
    "partition",
    "reinvite",
    "reproduce",
    "revoke",
    "serve",
    "uploads",
]
