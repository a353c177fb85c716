"""Fits a run to a model and its clients, and refuses what needs those to be seen."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import keras

from federated import runtime
from federated.configured import overrides
from federated.execution.admission import Admission
from federated.execution.federation import Federation
from federated.population import class_weights, examples, lazy
from federated.population.checks import check_clients, common_form, sizes_of
from federated.population.elsewhere import Absent, Elsewhere
from federated.population.examples import Examples
from federated.population.population import Population
from federated.privacy import coverage
from federated.run import MOST_STEPS, Run
from federated.runtime import agreement, fingerprint
from federated.training import padding_trial
from federated.training.local_layers import LocalLayers
from federated.training.model import StatelessModel
from federated.training.optimizer import PureOptimizer
from federated.training.private_steps import PrivateSteps
from federated.training.trainer import Trainer
from federated.training.value_checks import ValueChecks
from tfgda.data.checks import most_bytes
from tfgda.errors import InputError

_MANY_SHAPES, _MANY_CLIENTS = 3, 32
_LIGHT_BYTES = 2e7  # that a client's steps go through in a few milliseconds


def _batch_rows(run: Run, largest: int, row_bytes: int) -> int:
    if run.local_epochs * -(-largest // run.batch_size) > MOST_STEPS and not run.local_steps:
        raise InputError(f"A client may take {MOST_STEPS:,} steps a round. Lower local_epochs.")
    # Under privacy, no client's size may shape another's batches.
    rows = run.batch_size if run.fill_last_batch or run.privacy else min(run.batch_size, largest)
    # A batch passes through several copies on its way into the model.
    if 4 * rows * row_bytes > most_bytes():
        raise InputError(f"A batch of {rows:,} rows does not fit in memory. Lower batch_size.")
    return rows


def _local_layers(run: Run, model: StatelessModel) -> LocalLayers:
    def shares(layers: LocalLayers) -> bool:
        return bool(layers.shared(model.variables).trainable.tensors)

    layers = LocalLayers(model, [*run.local_layers, *run.algorithm.local_layers])
    if not shares(layers) and shares(LocalLayers(model, run.local_layers)):
        raise InputError(
            f"{type(run.algorithm).__name__} keeps layers at the clients, and this model has no "
            "others that train, so nothing would be shared. Add a hidden layer, or use Ditto."
        )
    if not shares(layers) and (idle := run.parts().keys() - {"algorithm"}):
        raise InputError(f"All layers are local, so {min(idle)} has no effect. Drop it.")
    return layers


def _runtime(run: Run, trainer: Trainer, population: Population) -> runtime.Runtime:
    model, lowering = trainer.model, run.lowering
    shapes = len(set(map(trainer.short_rows, set(population.sizes.values()))))
    if lowering == "auto":
        lowering = runtime.choose_lowering(model.suits_xla, shapes > 1)
    if shapes > _MANY_SHAPES and lowering in ("xla", "vmap"):
        warnings.warn(
            f"This model's short batches cannot be padded, so the first rounds compile {shapes} "
            "programs, one for each size. fill_last_batch=True needs only one, and so does "
            "TensorFlow with lowering='auto'.",
            stacklevel=5,
        )
    steps = run.local_steps or run.local_epochs * math.ceil(
        population.total_size / len(population.ids) / trainer.batch_size
    )
    is_light = steps * model.bytes_per_client < _LIGHT_BYTES
    return runtime.Runtime(
        lowering,
        run.chunk_size,
        bytes_per_client=model.bytes_per_client,
        fallback=run.lowering == "auto",
        in_groups=is_light and len(population.ids) >= _MANY_CLIENTS,
    )


def assemble(
    run: Run, model: keras.Model, clients: Mapping[Any, Any]
) -> tuple[Federation, Admission]:
    checked = check_clients(clients, model)
    run.algorithm._prepare(model)
    class_weight = class_weights.resolve(run.class_weight, checked)
    checked = class_weights.apply(class_weight, checked)
    form = common_form(lazy.at_hand(checked), None)
    elsewhere = clients if isinstance(clients, Elsewhere) else None
    sizes = elsewhere.sizes if elsewhere else sizes_of(checked)
    rows = _batch_rows(run, max(sizes.values()), examples.row_bytes(form))
    stateless = StatelessModel(model, form, rows, run.augmentation)
    with fingerprint.unchanging(model):
        return _federation(run, stateless, checked, class_weight, form, rows, elsewhere)


def _federation(
    run: Run,
    stateless: StatelessModel,
    checked: Mapping[Any, Examples],
    class_weight: Any,
    form: Examples,
    rows: int,
    elsewhere: Elsewhere | None,
) -> tuple[Federation, Admission]:
    model, sample = stateless.keras_model, lazy.at_hand(checked)
    admit = Admission(run, stateless, ValueChecks(stateless, form), class_weight, checked)
    if elsewhere:
        population: Population = Absent(checked, elsewhere)
    else:
        population = Population(admit(checked), runtime.backend.memory() // 4)
    stateless.check_metrics(examples.take(max(sample.values(), key=examples.count), slice(8)))
    if stateless.pads:
        stateless.pads = padding_trial.passes(stateless, sample.values(), form)
    setup = run.setup(model, set(population.sizes.values()))
    if (suited := run.algorithm._suited_to(setup)) is not run.algorithm:
        run = run.with_parts({"algorithm": suited})
    trainer = Trainer(
        stateless,
        _local_layers(run, stateless),
        PureOptimizer(model.optimizer, model.trainable_weights, "Clients"),
        run.local_epochs,
        run.local_steps,
        rows,
        run.fill_last_batch,
        track_gradient=run.algorithm.needs_mean_gradient(setup),
        scores_rows=overrides(run.algorithm, "train", "personal_model"),
        private=PrivateSteps(stateless, rows) if run.row_privacy else None,
    )
    if run.privacy:
        coverage.check(trainer, run.class_weight, run.keep_client_models)
    device = _runtime(run, trainer, population)
    stateless.lower_to(run.precision, device.lowering)
    if runtime.backend.cluster.size > 1:
        agreement.take_weights_of_lead(model)
    return Federation(run, trainer, population, device, admit.attackers), admit
