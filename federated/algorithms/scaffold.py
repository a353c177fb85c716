"""SCAFFOLD: Karimireddy et al., "SCAFFOLD: Stochastic Controlled Averaging for Federated
Learning", 2020."""

from keras import ops

from federated.algorithms.base import Algorithm, Client, Cohort, Server, Setup, Training
from federated.trees import Tree
from federated.weights import Weights


class Scaffold(Algorithm):
    """Each client swaps h_i, its estimate of its own gradient, for the server's estimate h.

    The server's state is h and a client's is h_i. They travel with the model, which doubles
    the traffic.

    Args:
        unequal: see `Algorithm`.
    """

    needs_fixed_population = True

    def needs_mean_gradient(self, setup: Setup) -> bool:
        # The distance travelled gives the mean gradient under plain SGD only.
        return not setup.plain_sgd

    def initial_server_state(self, zeros: Weights) -> Weights:
        return zeros

    def initial_client_state(self, zeros: Weights) -> Weights:
        return zeros

    def broadcast(self, server: Server) -> Weights:
        return server.state

    def correction(self, client: Client, weights: Weights) -> Weights:
        return self.ratio(client.mean_size, client.size) * client.broadcast - client.state

    def update_client(self, client: Client, training: Training) -> tuple[Weights, Tree]:
        h, h_i, r = client.broadcast, client.state, self.ratio(client.mean_size, client.size)
        if training.mean_gradient is None:
            # A schedule may end at a rate of 0, which leaves h_i as it is.
            per_rate = ops.divide_no_nan(1.0, training.total_rate)
            delta = (training.pseudo_gradient - r * training.total_rate * h) * per_rate
        else:
            delta = training.mean_gradient - h_i
        return h_i + delta, delta / r

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Weights]:
        return cohort.aggregate, server.state + cohort.share * cohort.message
