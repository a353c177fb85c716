"""A Keras optimizer at the server, for which the round's mean update is a gradient."""

from typing import Any

from keras import ops

from federated.training.optimizer import PureOptimizer, State
from federated.weights import Tensor, Weights


class ServerOptimizer:
    """Its settings are those at the start of the run. A schedule counts rounds."""

    def __init__(self, optimizer: Any, variables: Weights) -> None:
        self.pure = PureOptimizer(optimizer, variables.tensors, "The server")
        self.start_rates = self.pure.base_rates()

    def step(
        self, state: State, cloud: Weights, gradient: Weights, done: Tensor
    ) -> tuple[State, Weights]:
        rates = self.pure.rates(ops.array(self.start_rates, "float32"), done)
        return self.pure.apply(state, cloud, gradient, rates, done)
