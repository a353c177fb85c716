"""SCAFFOLD/m: Algorithm 3 of Varno's thesis, Dalhousie University, 2023."""

from keras import ops

from federated.algorithms.base import Client, Cohort, Server, Setup, Training
from federated.algorithms.scaffold import Scaffold
from federated.trees import Tree
from federated.weights import Weights
from tfgda.errors import InputError


class ScaffoldM(Scaffold):
    """SCAFFOLD whose server infers h from the models, so that clients send nothing else.

    Args:
        unequal: see `Algorithm`.
    """

    def check(self, setup: Setup) -> None:
        if not setup.plain_sgd:
            raise InputError(
                "SCAFFOLD/m reads gradients off the clients' models, which holds only for SGD "
                "without momentum. Use that optimizer, or SCAFFOLD."
            )
        if not setup.equal_steps:
            raise InputError(
                "SCAFFOLD/m needs all clients to take as many local steps, but they hold "
                "different numbers of batches. Use equal clients, or SCAFFOLD."
            )

    def update_client(self, client: Client, training: Training) -> tuple[Weights, Tree]:
        h_i, _ = super().update_client(client, training)
        return h_i, ()

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Weights]:
        # h ← (1 − f)·h + f·ḡ/(Kη), in a form that leaves h as it is at a rate of 0.
        h, step = server.state, ops.divide_no_nan(cohort.share, cohort.total_rate)
        return cohort.aggregate, h + step * (cohort.pseudo_gradient - cohort.total_rate * h)
