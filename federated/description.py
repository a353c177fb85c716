"""Describes all that decides a run's results, so that a checkpoint resumes no other run."""

import hashlib
import re
from typing import Any

from federated import compatibility, trees
from federated.clients.population import Population
from federated.federation import Federation
from tfgda import keras_internals

_PROBED_STEPS = (0, 1, 10, 100, 1000, 10_000)


def _digest(parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else part.tobytes())
    return digest.hexdigest()[:12]


def of_setup(federation: Federation) -> dict[str, str]:
    """Take it before training, since callbacks change the learning rate."""
    trainer, model = federation.trainer, federation.trainer.model.keras_model
    layers = [
        f"{type(layer).__name__} {getattr(getattr(layer, 'activation', 0), '__name__', '')} "
        f"{getattr(layer, 'rate', '')} {layer.compute_dtype}"
        for layer in keras_internals.all_layers(model)
    ]
    shapes = str(trees.map_leaves(lambda variable: list(variable.shape), trainer.model.variables))
    augmentation = trainer.model.augmentation
    facts = {
        "the algorithm": repr(federation.algorithm),
        "the model": f"{model.count_params():,} weights (digest {_digest([*layers, shapes])})",
        "the loss": [compatibility.loss_name(loss) for loss in compatibility.losses_of(model)],
        **{n: v for n, v in federation.ledger.rules._asdict().items() if n != "by_size"},
        "fill_last_batch": trainer.fill_last_batch,
        "augmentation": augmentation and type(augmentation).__name__,
        "keep_client_models": federation.keep_models,
        "the positions of local weights": federation.local_layers.positions,
        "the optimizer": [type(one).__name__ for one in trainer.optimizer.optimizers],
    }
    for index, optimizer in enumerate(trainer.optimizer.optimizers):
        schedule = keras_internals.schedule_of(optimizer)
        rates = map(schedule, _PROBED_STEPS) if schedule else [optimizer.learning_rate]
        settings = keras_internals.config_at_rate(optimizer, " ".join(map(_rounded, rates)))
        owner = f"optimizer {index + 1}'s" if index else "the optimizer's"
        facts |= {f"{owner} {name}": value for name, value in settings.items() if name != "name"}
    return {name: re.sub(r" at 0x\w+", "", str(value)) for name, value in facts.items()}


def _rounded(rate: Any) -> str:
    return f"{float(rate):.4g}"


def of_population(population: Population) -> dict[str, str]:
    contents = (
        part for id_, own in population.host.items() for part in (f"{id_}/", *trees.leaves(own))
    )
    return {
        "the number of clients": f"{len(population.ids):,}",
        "the number of examples": f"{population.total_size:,}",
        "the digest of their ids, order, values and weights": _digest(contents),
    }
