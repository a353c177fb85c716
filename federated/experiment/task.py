"""The data of a run: its classes, its held-out rows and its clients."""

import dataclasses
import functools
import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from federated.algorithms.base import Algorithm
from federated.data import giveaways, holding_out, sources, synthetic, texts
from federated.data.holding_out import TEST_SHARE, VALIDATION_SHARE
from federated.data.rows import TEST, TRAIN, VALIDATION, Piece, Reading, Rows, join
from federated.experiment import privacy, realism, settling
from federated.experiment.backbone import Backbone
from federated.experiment.labels import Labels
from federated.sums import Sites, blocks
from tfgda import files
from tfgda.data import readers, splits
from tfgda.data.checks import check_numbers
from tfgda.errors import InputError, some
from tfgda_settings import Federate
from tfgda_settings.in_memory import value_of
from tfgda_settings.realism import synthetic as synthetic_part
from tfgda_settings.recipes import TEXT_BACKBONE

# Not --seed: all seeds are scored on the same rows.
_SPLIT_SEED = 0

Owned = dict[Hashable, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Deal:
    """Each client's row numbers in each split. Held-out rows of no client belong to None."""

    train: Owned
    validation: Owned
    test: Owned


def all_of(owned: Owned) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *owned.values()])


def reading(options: Federate, backbone: Backbone | None) -> Reading:
    names = (field.name for field in dataclasses.fields(Reading))
    how = {name: getattr(options, name) for name in names if hasattr(options, name)}
    if backbone:
        how |= {"image_size": backbone.reading_size(), "squash": backbone.squashes}
    how["usual_image_size"] = options.default("image_size", Reading.usual_image_size)
    how["finds_split"] = bool(options.split_column) or options.default("finds_split", True)
    how["label_column"] = options.label_column or options.event_column
    return Reading(**how, pixel_range=options.default.kept("pixel_range"))


def _read(options: Federate, how: Reading) -> Rows:
    if not (part := synthetic_part(options.data, options.default)):
        rows = sources.read(value_of(options.data), value_of(options.test_data), how)
        options.default.derived("pixel_range", rows.pixel_range and list(rows.pixel_range))
        if readers.is_emnist(options.data) and not options.default("upright_emnist", True):
            return dataclasses.replace(rows, x=rows.x.swapaxes(1, 2))
        return rows
    how.refuse_all_but([], "synthetic data")
    if how.task == "regression":
        raise InputError("Synthetic data has classes. Drop --task.")
    clients = part.call(synthetic)
    return join([Piece("train", str(id_), *own) for id_, own in clients.items()], part.text)


class Task:
    """Reads `--data` and `--test_data`. Its `options` have the defaults that depend on those."""

    def __init__(self, options: Federate) -> None:
        self.backbone = Backbone(options) if options.backbone else None
        how = reading(options, self.backbone)
        rows = _read(options, how)
        rows = texts.prepared(rows) if texts.are_texts(rows.x) else rows
        if texts.are_texts(rows.x) and not self.backbone:
            raise InputError(f"Texts with labels need a backbone. Give --backbone={TEXT_BACKBONE}.")
        if rows.is_language and self.backbone:
            raise InputError(
                "--backbone is for texts with labels. Give --label_column, or drop it."
            )
        self.rows = rows = self.backbone.tokenized(rows) if self.backbone else rows
        if isinstance(rows.x, dict):
            raise InputError(
                f"{options.data} has the features {some(list(rows.x), 10)}, and the command takes "
                "one. Give --drop_columns, or use federated.data.load in Python."
            )
        if not rows.columns:
            check_numbers(rows.x, options.data)
        self.labels = Labels(rows, options)
        options.note_personal([part.build(Algorithm) for part in options.algorithm])
        monitor_is_given = options.monitor is not None
        self.options = options = settling.settle(options, rows)
        #: Where the data has its own clients, a deal for each fold, or just one.
        self._natural: list[Deal] = []
        if rows.clients is not None:
            if options.hides_clients:
                self._natural = [Deal(*privacy.hold_out_clients(rows, options, _SPLIT_SEED))]
            else:
                self._natural = [self._split_within(one, rows.clients) for one in self._splits()]
            tested = {id_ for one in self._natural for id_ in one.test}
            settling.check_clients(options, self._natural[0].train, tested)
            self._check_events()
            if not self._natural[0].validation and not monitor_is_given:
                self.options = dataclasses.replace(options, monitor=None)
        elif not options.personal:
            self._hold_out_test()

    def _check_events(self) -> None:
        """Now, and not once the comparison that lacks them has its turn."""
        left_out = settling.clients_left_out(self.options, self._natural[0].train)
        for deal in self._natural if self.labels.survival else ():
            having = [id_ for id_, own in deal.train.items() if self.rows.y["event"][own].any()]
            if self.options.folds and not having:
                raise InputError("A fold has no event to train on. Drop --folds.")
            if len(having) == 1 and having[0] in left_out:
                raise InputError(f"Only {having[0]} has events to train on. Do not leave it out.")

    def _splits(self) -> list[np.ndarray]:
        rows, count = self.rows, self.options.folds
        if not count:
            return [rows.split]
        if (rows.split != TRAIN).any():
            column = (
                f", or add {rows.roles['split']} to --drop_columns" if "split" in rows.roles else ""
            )
            raise InputError(f"The data has its own split. Drop --folds{column}.")
        clients = self.client_numbers
        folds = holding_out.folds(rows, clients, np.arange(len(clients)), count, _SPLIT_SEED)
        if folds.max() + 1 < count:
            raise InputError(f"The data has only {folds.max() + 1} groups or rows. Lower --folds.")
        return [np.where(folds == fold, TEST, TRAIN) for fold in range(count)]

    @functools.cached_property
    def client_numbers(self) -> np.ndarray:
        """Of each row, if the data has its own clients."""
        assert self.rows.clients is not None
        return holding_out.number_clients(self.rows.clients)[1]

    @functools.cached_property
    def giveaways(self) -> dict[str, float]:
        """The columns that all but give the label. Under privacy none, since it has no noise."""
        looks = self.rows.columns and not self.options.privacy
        return (
            giveaways.find(self.rows, self.deal(self.options.seed).train.values()) if looks else {}
        )

    @functools.cached_property
    def _backbone_inputs(self) -> np.ndarray | None:
        return self.backbone.inputs(self.rows) if self.backbone else None

    def inputs(self, training: Owned) -> tuple[np.ndarray, Any]:
        """What the clients train on, and any encoding of a table by its `training` rows."""
        given = self._backbone_inputs
        if given is not None:
            return given, None
        return self.rows.inputs(training.values(), self.options.rarest_category or 1)

    def labels_of(self, owned: Owned) -> Sites[np.ndarray]:
        return Sites(self.rows.y[rows] for rows in blocks(owned.values()))

    def _hold_out_test(self) -> None:
        rows, options = self.rows, self.options
        self._pool, self._test = (np.flatnonzero(rows.split == part) for part in (TRAIN, TEST))
        if not len(self._test):
            shuffled = np.random.default_rng(_SPLIT_SEED).permutation(self._pool)
            cut = max(1, round(options.default("test_share", TEST_SHARE) * len(shuffled)))
            self._test, self._pool = np.sort(shuffled[:cut]), np.sort(shuffled[cut:])
        if rows.groups is not None:  # texts or files that repeat
            self._pool = self._pool[~np.isin(rows.groups[self._pool], rows.groups[self._test])]
        self._held_out = options.validation_clients or 0
        if (rows.split == VALIDATION).any():
            if self._held_out:
                raise InputError(
                    "The data has a validation split already. Drop --validation_clients."
                )
        elif options.validation_clients is None and options.clients:
            spare = max(len(self._pool) - options.clients, 0)
            tenth = min(max(options.clients // 10, 1), spare)
            self._held_out = options.default.derived("validation_clients", tenth)

    def _split_within(self, given: np.ndarray, clients: np.ndarray) -> Deal:
        rows, options = dataclasses.replace(self.rows, split=given), self.options
        shares = [
            options.default(name, usual) if share is None and part not in given else share
            for name, share, usual, part in (
                ("test_share", options.test_share, TEST_SHARE, TEST),
                ("validation_share", options.validation_share, VALIDATION_SHARE, VALIDATION),
            )
        ]
        ways = {"whole": "whole_clients", "apart": "splits_apart"}
        how = {way: options.default(name, True) for way, name in ways.items()}
        how["apart"] &= rows.clients is not None
        with warnings.catch_warnings():
            if options.folds:  # a small client is tested in other folds
                warnings.filterwarnings("ignore", "The data's test split has no rows")
            split = holding_out.split_within(
                rows, clients, shares[0], shares[1], _SPLIT_SEED, **how
            )
        if not (split == TEST).any():
            raise InputError("There are no test rows. Give --test_data, or drop --client_column.")
        return Deal(*holding_out.by_client(clients, split))

    def _split_dealt(self, owners: np.ndarray) -> Deal:
        """A row has one split for all seeds, or one would be tuned on another's test rows."""
        unsplit = np.full(len(owners), TRAIN)
        if not self.options.default("one_split_for_all_seeds", True):
            return self._split_within(unsplit, owners)
        whole, split = self._split_within(unsplit, np.zeros(len(owners), int)), unsplit.copy()
        split[all_of(whole.validation)], split[all_of(whole.test)] = VALIDATION, TEST
        ids, first = np.unique(owners.astype(int), return_index=True)
        split[first[~np.isin(ids, owners[split == TRAIN].astype(int))]] = TRAIN  # each must train
        return Deal(*holding_out.by_client(owners, split))

    def _partition(self, pool: np.ndarray, total: int, seed: int) -> list[np.ndarray]:
        options, labels = self.options, self.rows.y[pool]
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
        return [pool[rows] for rows in split]

    def deal(self, seed: int, fold: int = 0) -> Deal:
        if self._natural:
            return self._natural[fold]
        clients = self.options.clients or 0
        if self.options.personal:
            # Each client needs test rows like its own, so the data's splits are dealt out too.
            owners = np.empty(len(self.rows.y), object)
            for id_, own in enumerate(self._partition(np.arange(len(owners)), clients, seed)):
                owners[own] = id_
            return self._split_dealt(owners)
        split = self._partition(self._pool, clients + self._held_out, seed)
        held = splits.held_out(len(split), self._held_out, seed)
        given = np.flatnonzero(self.rows.split == VALIDATION)
        validation = np.concatenate([given, *(split[index] for index in sorted(held))])
        train: Owned = dict(
            enumerate(rows for index, rows in enumerate(split) if index not in held)
        )
        if (groups := self.rows.groups) is not None:
            validation = validation[~np.isin(groups[validation], groups[all_of(train)])]
        return Deal(
            train,
            {None: validation} if len(validation) else {},
            {None: self._test},
        )

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"the number of rows": len(self.rows.y)}
        if self._natural:
            facts["the number of clients"] = len(self._natural[0].train)
        if self.rows.columns:
            facts["the list of columns"] = [column.name for column in self.rows.columns]
        if privacy := realism.build(self.options).get("privacy"):
            facts["the number of rounds that ε is spread over"] = privacy.rounds
        return facts

    def save(self, deal: Deal, path: Path) -> None:
        """Where clients are dealt, rows are numbered within the data's training part."""
        arrays = {}
        for name, owned in vars(deal).items():
            rows = all_of(owned)
            if None in owned:
                rows = rows[self.rows.split[rows] == TRAIN]
            else:
                sizes = list(map(len, owned.values()))
                arrays[f"{name}_clients"] = np.repeat(np.array(list(owned)), sizes)
            if self.rows.origin is not None:
                rows = self.rows.origin[rows]
            elif not self.options.per_client:
                rows = (np.cumsum(self.rows.split == TRAIN) - 1)[rows]
            arrays[f"{name}_rows"] = rows
        with files.replacing(path) as partial:
            np.savez_compressed(partial, allow_pickle=False, **arrays)
