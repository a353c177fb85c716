"""EASGD: Zhang, Choromanska and LeCun, "Deep learning with Elastic Averaging SGD", 2015."""

from federated.algorithms.base import Client, Cohort, Training
from federated.algorithms.own_model import OwnModel, Replica
from federated.trees import Tree
from federated.weights import Weights
from tfgda.errors import InputError, check_number


class EASGD(OwnModel):
    """Each client's x_i and the centre z, the cloud model, pull on each other by α(x_i − z).

    It is asynchronous under `Conditions(buffer=1)`.

    Args:
        alpha: the moving rate. The paper takes 0.9 over the number of workers.
    """

    numeric_settings = ("alpha",)
    reads_latest_cloud = True

    def __init__(self, alpha: float = 0.09) -> None:
        self.alpha = check_number("alpha", alpha, 1, positive=True)

    def check_cohort(self, size: int, population: int) -> None:
        # An exchange multiplies the gap between z and the mean x_i by 1 − α(size + 1).
        if self.alpha * (size + 1) >= 2:
            raise InputError(
                f"With {size} clients in a round and alpha={self.alpha:g}, EASGD's centre "
                f"overshoots and diverges. Give alpha={0.9 / size:.2g}."
            )

    def _pull(self, client: Client) -> Weights:
        return self.alpha * (self.starting_weights(client) - client.cloud)

    def update_client(self, client: Client, training: Training) -> tuple[Replica, Tree]:
        trained = self.starting_weights(client) - training.pseudo_gradient
        return Replica(trained - self._pull(client)), ()

    def client_upload(self, client: Client, training: Training) -> Weights:
        return -self._pull(client)

    def aggregate_step(self, cohort: Cohort) -> Weights:
        return cohort.clients * cohort.pseudo_gradient
