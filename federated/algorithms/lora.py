"""FedAvg for LoRA adapters, mended for the mean of their factors not being that of their products.

FFA-LoRA: Sun et al., "Improving LoRA in Privacy-preserving Federated Learning", 2024.
FedEx-LoRA: Singhal et al., "FedEx-LoRA: Exact Aggregation for Federated and Efficient
Fine-Tuning of Foundation Models", 2025.
"""

from collections.abc import Sequence
from typing import Any

from keras import ops

from federated.algorithms.base import Algorithm, Client, Cohort, Report, Step, Training
from federated.algorithms.fedavg import FedAvg
from federated.weights import Tensor, Weights
from tfgda import keras_internals
from tfgda.errors import InputError
from tfgda.transfer.adapters import adapted_layers


def _adapted(model: Any, algorithm: Algorithm) -> list[Any]:
    layers = [x for x in adapted_layers(model) if hasattr(x, "lora_kernel_a")]
    if not (layers := [layer for layer in layers if layer.lora_kernel_b.trainable]):
        raise InputError(
            f"{type(algorithm).__name__} needs a model with LoRA adapters. Give lora=8 to "
            "tfgda.adapt, or --lora=8 with a --backbone."
        )
    return layers


class FFALoRA(FedAvg):
    """Freezes each adapter's first factor A, in the model that it is given.

    All clients then have the same A, so the mean of their B gives the mean of their products.

    Args:
        unequal: see `FedAvg`.
    """

    def _prepare(self, model: Any) -> None:
        for layer in _adapted(model, self):
            layer.lora_kernel_a.trainable = False


def _kernels(tensors: Sequence[Tensor]) -> list[int]:
    """The position of each kernel that its two factors follow."""
    shapes = [tuple(tensor.shape) for tensor in tensors]
    return [
        at
        for at, (kernel, a, b) in enumerate(zip(shapes, shapes[1:], shapes[2:], strict=False))
        if len(kernel) > 1 and a[:-1] == kernel[:-1] and b == (a[-1], kernel[-1])
    ]


def _with(weights: Weights, changed: dict[int, Tensor]) -> Weights:
    return Weights(changed.get(at, tensor) for at, tensor in enumerate(weights.tensors))


def _without_kernels(weights: Weights) -> Weights:
    own = weights.tensors
    return _with(weights, {at: ops.zeros_like(own[at]) for at in _kernels(own)})


def _products(weights: Weights) -> dict[int, Tensor]:
    own = weights.tensors
    return {at: ops.matmul(own[at + 1], own[at + 2]) for at in _kernels(own)}


class FedExLoRA(FedAvg):
    """Adds to each kernel what averaging the factors loses: mean(AB) − mean(A)·mean(B).

    Only the server changes the kernels. It marks them as trainable in the model that it is given,
    so they count as traffic.

    Args:
        unequal: see `FedAvg`.
    """

    def _prepare(self, model: Any) -> None:
        layers = _adapted(model, self)
        kernels = [keras_internals.kernel_without_adapter(layer) for layer in layers]
        factors = [one for x in layers for one in (x.lora_kernel_a, x.lora_kernel_b)]
        shared = {*map(id, kernels + factors), *map(id, model.trainable_weights)}
        weights = [one for one in model.weights if id(one) in shared]
        found = {id(weights[at]) for at in _kernels(weights)}
        if found != set(map(id, kernels)) or any(x.lora_alpha != x.lora_rank for x in layers):
            raise InputError(
                "FedExLoRA needs adapters whose alpha is their rank, in layers whose bias is "
                "frozen. tfgda.adapt(..., lora=8) makes such."
            )
        for variable in kernels + factors:
            variable.trainable = True

    def gradient(self, client: Client, step: Step) -> Weights:
        return _without_kernels(super().gradient(client, step))

    def client_upload(self, client: Client, training: Training) -> Weights:
        return _without_kernels(training.pseudo_gradient)  # which weight decay has moved

    def read_report(self, report: Report) -> list[Tensor]:
        # The residual is a covariance, so the factors' changes give it as well as the factors.
        return list(_products(report.pseudo_gradient).values())

    def aggregate_step(self, cohort: Cohort) -> Weights:
        of_means = _products(cohort.pseudo_gradient).items()
        pairs = zip(of_means, cohort.message, strict=True)
        return _with(cohort.pseudo_gradient, {at: own - mean for (at, own), mean in pairs})
