"""Describes all that decides a run's results, so that a checkpoint resumes no other run."""

import collections
import contextlib
import re
from collections.abc import Iterable
from typing import Any

import keras
from keras import ops

from federated import trees
from federated.execution.federation import Federation
from federated.run import PARTS, Run
from federated.runtime import agreement, backend
from federated.training import compatibility
from tfgda import keras_internals

_PROBED_STEPS = (0, 1, 10, 100, 1000, 10_000)


def of(federation: Federation) -> dict[str, str]:
    return _of_setup(federation) | of_parts(federation.run) | federation.population.description()


def check_shared(federation: Federation) -> None:
    """That all processes of a cluster have the same run."""
    if backend.cluster.size > 1:
        room = {
            "chunk_size": federation.runtime.chunk_size,
            "device_gb": federation.budget.device_gb,
        }
        agreement.check_same(of(federation) | room, "Give all the same data and settings.")


def _as_text(facts: dict[str, Any]) -> dict[str, str]:
    return {name: re.sub(r" at 0x\w+", "", str(value)) for name, value in facts.items()}


def of_draws(clients_per_round: int | None, sampler: Any) -> dict[str, str]:
    name = sampler and getattr(sampler, "__name__", type(sampler).__name__)
    return _as_text({"clients_per_round": clients_per_round or "all", "sampler": name})


def of_parts(run: Run) -> dict[str, str]:
    facts = {"the algorithm": run.algorithm} | {name: getattr(run, name) for name in PARTS}
    optimizer = run.server_optimizer and type(run.server_optimizer).__name__
    return _as_text(facts | {"server_optimizer": optimizer})


def _of_setup(federation: Federation) -> dict[str, str]:
    trainer, model = federation.trainer, federation.trainer.model.keras_model
    layers = [type(layer).__name__ for layer in keras_internals.all_layers(model)]
    shapes = str(trees.map_leaves(lambda variable: list(variable.shape), trainer.model.variables))
    augmentation = trainer.model.augmentation
    facts = {
        "the model": f"{model.count_params():,} weights (digest {trees.digest([*layers, shapes])})",
        "the loss": [compatibility.loss_name(loss) for loss in compatibility.losses_of(model)],
        **{n: v for n, v in federation.ledger.rules._asdict().items() if n != "by_size"},
        "fill_last_batch": trainer.fill_last_batch,
        "augmentation": augmentation and type(augmentation).__name__,
        "keep_client_models": federation.run.keep_client_models,
        "the positions of local weights": trainer.layers.positions,
        "the optimizer": [type(one).__name__ for one in trainer.optimizer.optimizers],
    }
    facts["precision"] = trainer.model.precision or "the model's"
    facts |= _settings("the model's", keras_internals.all_layers(model))
    facts |= _settings("the loss's", compatibility.losses_of(model))
    facts |= _settings(
        "the augmentation's", keras_internals.all_layers(augmentation) if augmentation else []
    )
    facts["loss_weights"] = keras_internals.loss_weights(model)
    facts |= _of_optimizers("optimizer", trainer.optimizer.optimizers, federation.start_rates)
    if optimizer := (server := federation.process.server).optimizer:
        facts |= _of_optimizers("server optimizer", optimizer.optimizers, server.start_rates)
    return _as_text(facts)


def _of_optimizers(kind: str, optimizers: Iterable[Any], start_rates: Any) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for index, optimizer in enumerate(optimizers):
        schedule = keras_internals.schedule_of(optimizer)
        steps = (ops.convert_to_tensor(step, "int32") for step in _PROBED_STEPS)
        rates = map(schedule, steps) if schedule else [start_rates[index]]
        settings = keras_internals.config_at_rate(optimizer, " ".join(map(_rounded, rates)))
        owner = f"{kind} {index + 1}'s" if index else f"the {kind}'s"
        facts |= {f"{owner} {name}": value for name, value in settings.items() if name != "name"}
    return facts


def _config(part: Any) -> dict[str, Any]:
    if type(part).__module__.startswith("keras.") and not isinstance(part, keras.Model):
        # It may hold a user's regularizer or cell that has no config.
        with contextlib.suppress(NotImplementedError, TypeError, ValueError):
            return part.get_config()
    return {}


def _settings(owner: str, parts: Iterable[Any]) -> dict[str, str]:
    """For each setting of Keras's own classes, its values at all the parts that have it."""
    found = collections.defaultdict(list)
    for part in parts:
        for name, value in _config(part).items():
            if name == "dtype":
                found[name].append(getattr(part, "compute_dtype", value))
            # Other nested settings hold names and seeds, which differ from one process to the next.
            elif name.endswith(("regularizer", "constraint")) or not (
                name in ("name", "seed") or "config" in str(value)
            ):
                found[name].append(value)
    texts = {name: str(values) for name, values in found.items()}
    return {
        f"{owner} {name}": text if len(text) < 80 else f"digest {trees.digest([text])}"
        for name, text in texts.items()
    }


def _rounded(rate: Any) -> str:
    return f"{float(rate):.4g}"
