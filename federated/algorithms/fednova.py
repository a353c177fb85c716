"""FedNova: Wang et al., "Tackling the Objective Inconsistency Problem in Heterogeneous Federated
Optimization", 2020."""

from keras import ops

from federated.algorithms.base import Client, Cohort, Setup, Training
from federated.algorithms.fedavg import FedAvg
from federated.weights import Weights
from tfgda.errors import InputError


class FedNova(FedAvg):
    """Clients send their mean step, so that one which takes more steps counts no more.

    Args:
        unequal: as for `FedAvg`.
    """

    def check(self, setup: Setup) -> None:
        if not setup.plain_sgd:
            raise InputError(
                "FedNova divides an update by the sum of its steps' rates, which is right only for "
                "SGD without momentum. Use that optimizer, or FedAvg."
            )

    def client_upload(self, client: Client, training: Training) -> Weights:
        return training.pseudo_gradient * ops.divide_no_nan(1.0, training.total_rate)

    def aggregate_step(self, cohort: Cohort) -> Weights:
        return cohort.total_rate * cohort.pseudo_gradient
