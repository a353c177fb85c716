"""The data of a run: its classes, its held-out rows and its clients."""

import dataclasses
from pathlib import Path

import numpy as np

import tfgda
from federated.clients import splits
from tfgda import InputError
from tfgda.data import Split

from .options import Options

_TEST_SHARE = 0.2
# Not --seed: all seeds are scored on the same rows.
_TEST_SPLIT_SEED = 0


@dataclasses.dataclass(frozen=True)
class Deal:
    """Row numbers in the data's training arrays."""

    clients: list[np.ndarray]
    validation: np.ndarray


class Task:
    """The splits of `--data` and `--test_data`, with their labels as they are in the files."""

    def __init__(self, options: Options) -> None:
        self._options = options
        data = tfgda.data.load(options.data)
        if data.train is None:
            raise InputError(f"{options.data} has no training split, such as x_train and y_train.")
        self.train, self.validation, test = data.train, data.validation, data.test
        self.labels = np.unique(self.train.y)
        if len(self.labels) < 2:
            raise InputError(f"All of {options.data} is of one class. Give data with several.")
        if options.test_data is not None:
            other = tfgda.data.load(options.test_data)
            test = other.test or other.train or other.validation
        self._pool = np.arange(len(self.train.y))
        self._test_rows = self._pool[:0]
        if test is None:
            shuffled = np.random.default_rng(_TEST_SPLIT_SEED).permutation(self._pool)
            cut = max(1, round(_TEST_SHARE * len(shuffled)))
            self._test_rows, self._pool = np.sort(shuffled[:cut]), np.sort(shuffled[cut:])
            test = self.rows(self._test_rows)
        self.test = test
        for name, split in (("validation", self.validation), ("test", self.test)):
            if split is not None:
                self._check_like_training(name, split)
        self._held_out = options.validation_clients
        if self.validation is not None and self._held_out:
            raise InputError("The data has a validation split already. Drop --validation_clients.")
        if self._held_out is None and self.validation is None:
            spare = max(len(self._pool) - options.clients, 0)
            self._held_out = min(max(options.clients // 10, 1), spare)

    def _check_like_training(self, name: str, split: Split) -> None:
        if split.x.shape[1:] != self.train.x.shape[1:]:
            raise InputError(
                f"The {name} examples have shape {split.x.shape[1:]} and the training examples "
                f"{self.train.x.shape[1:]}. Give both the same features."
            )
        if unknown := set(split.y.tolist()) - set(self.labels.tolist()):
            raise InputError(
                f"The {name} data has the label {min(unknown)!r}, which the training data lacks. "
                "Label both alike, or drop those rows."
            )

    def rows(self, rows: np.ndarray) -> Split:
        return Split(self.train.x[rows], self.train.y[rows])

    def deal(self, seed: int) -> Deal:
        options, labels = self._options, self.train.y[self._pool]
        total = options.clients + (self._held_out or 0)
        if total > len(labels):
            raise InputError(
                f"{total} clients cannot share {len(labels)} training examples. Lower --clients."
            )
        if options.shards_per_client:
            split = splits.shards(labels, total, options.shards_per_client, seed)
        elif options.alpha:
            split = splits.dirichlet(labels, total, options.alpha, options.size_sigma or 0, seed)
        else:
            split = splits.iid(labels, total, options.size_sigma or 0, seed)
        held = splits.held_out(total, total - options.clients, seed)
        validation = np.concatenate([split[0][:0], *(split[index] for index in sorted(held))])
        clients = [self._pool[rows] for index, rows in enumerate(split) if index not in held]
        return Deal(clients, self._pool[validation])

    def save(self, deal: Deal, path: Path) -> None:
        np.savez_compressed(
            path,
            train_rows=np.concatenate(deal.clients),
            train_clients=np.repeat(np.arange(len(deal.clients)), list(map(len, deal.clients))),
            validation_rows=deal.validation,
            test_rows=self._test_rows,
        )
