"""Refuses a model or setting through which clients' data would get past the noise."""

from typing import Any

from federated.training.trainer import Trainer
from tfgda.errors import InputError


def check(trainer: Trainer, class_weight: Any, keep_models: bool) -> None:
    of_clients = trainer.private is None  # or else all that follows from the steps is covered
    for holds, what, remedy in (
        (
            trainer.model.variables.statistics.tensors,
            "batch statistics or cyclic precision's counters, which would carry no noise",
            "Use group normalization, or freeze or drop those layers",
        ),
        (
            of_clients and trainer.layers.positions,
            "local layers, which are state that clients keep",
            "Share all layers",
        ),
        (
            of_clients and keep_models,
            "the clients' own models, which carry no noise",
            "Do not keep them",
        ),
        (
            isinstance(class_weight, str),
            "balanced class weights, which count all clients' labels",
            "Give the weights as numbers",
        ),
        (
            of_clients and trainer.optimizer.follows_steps and trainer.local_steps is None,
            "a schedule whose pace follows the clients' sizes",
            "Give local_steps, or use learning_rate_decay",
        ),
    ):
        if holds:
            raise InputError(f"Privacy does not cover {what}. {remedy}.")
