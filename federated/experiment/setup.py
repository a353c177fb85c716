"""What a trial needs however it trains: the encoded rows, the model, and how to save that."""

import math
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from federated.experiment import learner
from federated.experiment.task import Deal, Owned, Task, all_of
from federated.scheduling.ledger import Ledger, Rules
from federated.sums import Sites
from tfgda import plots, saving
from tfgda.errors import InputError
from tfgda_settings import Federate


def _steps(options: Federate, sizes: Mapping[Hashable, int]) -> int:
    """Of the whole run, as a schedule counts them."""
    rules = Rules(0, 1, options.local_epochs or 1, options.batch_size, False, options.local_steps)
    ledger = Ledger(rules, sizes)
    return math.ceil(options.rounds * ledger.steps_per_round)


def built(
    options: Federate, task: Task, x: np.ndarray, y: Sites[np.ndarray], sizes: Mapping[Any, int]
) -> tuple[learner.Learner, dict[int, float]]:
    """The model, and the weights of its classes."""
    keras.utils.set_random_seed(options.seed)
    own = learner.build(options, x, y, task, _steps(options, sizes))
    return own, own.class_weight(task.labels.weights, y)


class Setup:
    """One algorithm and seed on one deal.

    Args:
        options: name one algorithm.
        task: the data.
        deal: the rows to train, validate and test on.
        alone: whether the clients share nothing.

    Attributes:
        seen: the rows whose statistics end up in the model.
        class_weights: by the number of a class's output.
    """

    def __init__(self, options: Federate, task: Task, deal: Deal, *, alone: bool = False) -> None:
        self.options, self.task, self.deal, self.alone = options, task, deal, alone
        # Statistics of the inputs and labels carry no noise.
        self.seen = deal.validation if options.privacy else deal.train
        if not self.seen:
            of_rows = options.per_client and not options.hides_clients
            held, flag = (
                ("rows", "--validation_share") if of_rows else ("clients", "--validation_clients")
            )
            raise InputError(
                f"--privacy takes the inputs' statistics from held-out {held}, and there are none. "
                f"Give {flag}."
            )
        self.x, self.encoding = task.inputs(self.seen)
        self.learner, self.class_weights = self._learner()

    def _learner(self) -> tuple[learner.Learner, dict[int, float]]:
        sizes = {id_: len(rows) for id_, rows in self.deal.train.items()}
        return built(
            self.options,
            self.task,
            self.x[all_of(self.seen)],
            self.task.labels_of(self.seen),
            sizes,
        )

    @property
    def groups(self) -> Owned | None:
        """Of each client's training rows."""
        groups = self.task.rows.groups
        return None if groups is None else {i: groups[rows] for i, rows in self.deal.train.items()}

    def clients(self, owned: Owned) -> dict[Hashable, Any]:
        examples, y = self.learner.examples, self.task.rows.y
        return {id_: examples(self.x[rows], y[rows]) for id_, rows in owned.items()}

    def save_deal(self, folder: Path) -> None:
        options, train, names = self.options, self.deal.train, self.learner.class_names
        self.task.save(self.deal, folder / "split.npz")
        if names and not options.privacy and not options.watch:
            labels = self.learner.indices(self.task.rows.y)
            ids = list(map(str, train)) if options.clients is None else None
            held = [labels[rows] for rows in train.values()]
            plots.partition(held, names, folder / "partition.png", ids)

    def save_model(
        self, path: Path, model: keras.Model | None = None, encoding: Any = None
    ) -> None:
        """By default the learner's, as it is now."""
        own, rows, weights = self.learner, self.task.rows, self.class_weights
        model = model or (own.model if own.adapted is None else own.adapted.uncompiled())
        if own.interval_ends:  # without its loss, so that Keras alone loads it
            model = keras.Model(model.input, model.output, name=model.name)
        saving.save_model(
            model,
            path,
            own.class_names,
            self.x if own.adapted is None else rows.x,
            encoding or self.encoding,
            pixel_range=rows.pixel_range,
            class_weights=[weights.get(at, 1) for at in range(len(own.class_names))]
            if weights
            else None,
            roles=rows.roles,
            interval_ends=own.interval_ends,
        )
        if self.options.lora and own.adapted is not None:
            own.adapted.save_adapters(
                path.with_name(f"{path.stem}_adapters.npz".removeprefix("model_"))
            )
