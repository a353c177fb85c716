"""FedAvg with an optimizer at the server: Reddi et al., "Adaptive Federated Optimization", 2021,
and for momentum Hsu et al., 2019. Adam and Yogi correct their bias, as they do in TFF."""

from typing import Any

import keras

from federated.algorithms.fedavg import FedAvg
from tfgda.errors import InputError, check_number
from tfgda.optimizers import Yogi


def _check_decay(name: str, value: float) -> float:
    if check_number(name, value) >= 1:
        raise InputError(f"{name} must be below 1, got {value}.")
    return float(value)


class FedAvgM(FedAvg):
    """The server takes the mean update as a gradient, and steps with SGD and momentum."""

    def __init__(self, learning_rate: float = 1.0, momentum: float = 0.9) -> None:
        self.learning_rate = check_number("learning_rate", learning_rate, positive=True)
        self.momentum = _check_decay("momentum", momentum)

    def make_server_optimizer(self) -> Any:
        return keras.optimizers.SGD(**self.get_config())


class FedAdam(FedAvg):
    """The server steps with Adam on the mean update. `epsilon` is the paper's τ."""

    def __init__(
        self,
        learning_rate: float = 0.01,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
        epsilon: float = 1e-3,
    ) -> None:
        self.learning_rate = check_number("learning_rate", learning_rate, positive=True)
        self.beta_1, self.beta_2 = _check_decay("beta_1", beta_1), _check_decay("beta_2", beta_2)
        self.epsilon = check_number("epsilon", epsilon, positive=True)

    def make_server_optimizer(self) -> Any:
        return keras.optimizers.Adam(**self.get_config())


class FedYogi(FedAdam):
    """`FedAdam` with `tfgda.optimizers.Yogi`."""

    def make_server_optimizer(self) -> Any:
        return Yogi(**self.get_config())


class FedAdagrad(FedAvg):
    """The server steps with Adagrad, dividing by the root of summed squares plus `epsilon`²."""

    def __init__(self, learning_rate: float = 0.01, epsilon: float = 1e-3) -> None:
        self.learning_rate = check_number("learning_rate", learning_rate, positive=True)
        self.epsilon = check_number("epsilon", epsilon, positive=True)

    def make_server_optimizer(self) -> Any:
        return keras.optimizers.Adagrad(self.learning_rate, 0.0, self.epsilon**2)
