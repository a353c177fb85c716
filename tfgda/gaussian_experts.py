"""A mixture of linear Gaussian experts, fitted by expectation maximization."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import special

from tfgda.data.checks import check_numbers
from tfgda.errors import InputError, check_count

_GATE_STEPS = 20
# Of the targets' variance. An expert with a few rows could otherwise reach an infinite likelihood.
_VARIANCE_FLOOR = 1e-6


def _matrix(values: Any, name: str) -> np.ndarray:
    check_numbers(array := np.asarray(values), name)
    return array.reshape(len(array), -1).astype(float)


def _standardizing(x: np.ndarray) -> np.ndarray:
    """The matrix that standardizes all columns but the last, which is of ones."""
    scales = np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    matrix = np.diag(1 / scales)
    matrix[-1, :-1] = -(x.mean(axis=0) / scales)[:-1]
    return matrix


def _log_joint(x: np.ndarray, y: np.ndarray, weights: Sequence[np.ndarray]) -> np.ndarray:
    """Of each row and each expert. `x` ends in a column of ones."""
    gate, kernels, variances = weights
    squares = (y - x @ kernels) ** 2 / variances[:, None] + np.log(2 * np.pi * variances[:, None])
    return special.log_softmax(x @ gate, axis=1) - squares.sum(axis=2).T / 2


def _better_gate(x: np.ndarray, shares: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """It has no closed form, but any gain keeps the likelihood from falling."""
    from scipy import optimize  # slow to import

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(x @ flat.reshape(gate.shape), axis=1)
        return -(shares * logs).sum(), (x.T @ (np.exp(logs) - shares)).ravel()

    options = {"maxiter": _GATE_STEPS}
    found = optimize.minimize(cost, gate.ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(gate.shape) if found.fun <= cost(gate.ravel())[0] else gate


def _maximized(x: np.ndarray, y: np.ndarray, shares: np.ndarray, gate: np.ndarray) -> list[Any]:
    kernels, variances = [], []
    for share in shares.T:
        root = np.sqrt(share)[:, None]
        kernels.append(np.linalg.lstsq(root * x, root * y)[0])
        variances.append(share @ (y - x @ kernels[-1]) ** 2 / max(share.sum(), 1e-300))
    floor = _VARIANCE_FLOOR * np.where(y.var(axis=0) > 0, y.var(axis=0), 1)
    return [_better_gate(x, shares, gate), np.array(kernels), np.maximum(variances, floor)]


@keras.saving.register_keras_serializable(package="tfgda")
class GaussianExperts(keras.Model):
    """Linear experts with their own noise, under a softmax gate (Jordan and Jacobs, 1994).

    It predicts the mixture's mean. The last row of each kernel is its bias.

    >>> x = np.linspace(-1, 1, 50)[:, None]
    >>> model = GaussianExperts(experts=2)
    >>> likelihoods = model.fit_em(x, abs(x))
    >>> round(float(model(np.array([[-0.5]]))[0, 0]), 2)
    0.5

    Args:
        experts: how many.
        units: the number of targets.
        **kwargs: those of all Keras models.
    """

    def __init__(self, experts: int = 3, units: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.experts, self.units = check_count("experts", experts), check_count("units", units)

    def build(self, input_shape: Sequence[Any]) -> None:
        rows = input_shape[-1] + 1
        self.gate = self.add_weight((rows, self.experts), "zeros", name="gate")
        self.kernels = self.add_weight((self.experts, rows, self.units), name="kernels")
        self.variances = self.add_weight(
            (self.experts, self.units), "ones", trainable=False, name="variances"
        )

    def call(self, inputs: Any) -> Any:
        x = ops.pad(inputs, [[0, 0], [0, 1]], constant_values=1)
        gates = ops.softmax(ops.matmul(x, self.gate))
        return ops.einsum("te,etu->tu", gates, ops.einsum("td,edu->etu", x, self.kernels))

    def _checked(self, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        x, y = _matrix(x, "x"), _matrix(y, "y")
        if not self.built:
            self.build(x.shape)
        if len(x) != len(y) or (x.shape[1] + 1, y.shape[1]) != tuple(self.kernels.shape[1:]):
            raise InputError(
                f"Expected as many rows of {self.kernels.shape[1] - 1} inputs and of {self.units} "
                f"targets, got shapes {x.shape} and {y.shape}."
            )
        return np.c_[x, np.ones(len(x))], y

    def log_likelihood(self, x: Any, y: Any) -> np.ndarray:
        """Of each row's targets."""
        x, y = self._checked(x, y)
        return special.logsumexp(_log_joint(x, y, self.get_weights()), axis=1)

    def fit_em(
        self, x: Any, y: Any, iterations: int = 100, tolerance: float = 1e-6, seed: int = 0
    ) -> list[float]:
        """Fits anew, from k-means clusters. Returns each iteration's mean log-likelihood."""
        from sklearn.cluster import KMeans  # slow to import

        x, y = self._checked(x, y)
        if len(x) < self.experts:
            raise InputError(f"{len(x)} rows are too few for {self.experts} experts. Use fewer.")
        # The gate's search is slow on inputs of unlike scales.
        standardizing = _standardizing(x)
        x, ones_last = x @ standardizing, np.c_[y, x[:, -1]]
        scaled = np.c_[x, ones_last @ _standardizing(ones_last)]
        shares = np.eye(self.experts)[KMeans(self.experts, random_state=seed).fit_predict(scaled)]
        weights, history = [np.zeros(self.gate.shape)], list[float]()
        for _ in range(check_count("iterations", iterations)):
            weights = _maximized(x, y, shares, weights[0])
            joint = _log_joint(x, y, weights)
            history.append(float(special.logsumexp(joint, axis=1).mean()))
            shares = special.softmax(joint, axis=1)
            if len(history) > 1 and history[-1] - history[-2] < tolerance:
                break
        self.set_weights([standardizing @ weights[0], standardizing @ weights[1], weights[2]])
        return history

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"experts": self.experts, "units": self.units}
