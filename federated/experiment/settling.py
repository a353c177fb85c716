"""The defaults and checks of flags that depend on the data."""

from collections.abc import Collection, Hashable

import numpy as np

from federated.data.rows import TRAIN, Rows
from tfgda.errors import InputError, some
from tfgda_settings import Federate
from tfgda_settings.federate_checks import (
    AUTO,
    EACH,
    FEW_CLIENTS,
    MOST_NAMED,
    ONLY_FOR,
    STOCK_MODELS,
    check_cohort,
)
from tfgda_settings.realism import KNOWN
from tfgda_settings.values import Values

_MOST_CLIENTS_COMPARED = 1000
# A row is 80 predictions, and scoring all clients' rows takes as long as several rounds.
_FOR_LANGUAGE = {
    "model": "gru",
    "batch_size": 8,
    "local_epochs": 1,
    "validation_freq": 10,
}
#: Whoever gives one of these wants to see what it does to a model that is trained in rounds.
_HOW_TO_TRAIN = (
    *("algorithm", "optimizer", "learning_rate", "weight_decay", "schedule", "quantization"),
    *("normalization", "local_layers", "tuning_epochs", "keep_client_models", "scored", *KNOWN),
)
#: A solved model would bypass these.
_OF_ROUNDS = ("local_layers", "tuning_epochs", "keep_client_models", "quantization", *KNOWN)
_MOST_CELLS_SOLVED, _MOST_CLASSES_SOLVED = 20_000_000, 100
_AUTO_WEIGHT_DECAY = 0.003


def settle(options: Federate, rows: Rows) -> Federate:
    values, natural = Values(vars(options)), rows.clients is not None
    derived = options.default.derived
    if rows.is_language:
        _settle_language(values, options)
    elif options.model == "gru":
        raise InputError("--model=gru predicts characters. Give --text_column and no label.")
    if natural:
        for name in ("clients", "partition", *ONLY_FOR):
            values.drop(name, "on data that has its own clients. Drop it.")
        if options.hides_clients:
            for name in ("validation_share", "group_column"):
                values.drop(name, "under --privacy, which splits no client. Drop it.")
        else:
            values.drop("validation_clients", "on data that has its own clients. Drop it.")
    else:
        needs = "unless the data has its own clients. Give --client_column, or drop it."
        for name in ("group_column", "leave_out", "folds"):
            values.drop(name, needs)
        _settle_dealt(values, options, rows)
    own = () if rows.clients is None else set(rows.clients[rows.split == TRAIN])
    count = len(own) or options.clients or 0
    few = natural and count <= FEW_CLIENTS
    if values["baselines"] is None:
        named = natural and count <= (options.default.kept("most_compared") or MOST_NAMED)
        values["baselines"] = derived("baselines", named and bool(rows.columns))
    if values["baselines"] and count > _MOST_CLIENTS_COMPARED:
        raise InputError(f"--baselines takes up to {_MOST_CLIENTS_COMPARED:,} clients. Drop it.")
    if not natural:
        check_cohort(values)
    if values["clients_per_round"] is None:
        values["clients_per_round"] = derived("clients_per_round", None if few else min(10, count))
    # A few hundred passes overfit a table, and those of a client alone most of all.
    overfits = rows.columns or values["baselines"]
    validates = 0 not in (options.validation_share, options.validation_clients)
    if values["monitor"] is None:
        values["monitor"] = derived("monitor", "val_loss" if overfits and validates else None)
    _settle_table_model(values, options, rows, validates)
    return Federate(**values)


def _settle_table_model(values: Values, options: Federate, rows: Rows, validates: bool) -> None:
    derived, is_table = options.default.derived, bool(rows.columns)
    is_small = is_table and len(rows.y) * len(rows.columns) <= _MOST_CELLS_SOLVED
    is_small &= rows.y.dtype.kind in "fV" or len(np.unique(rows.y)) <= _MOST_CLASSES_SOLVED
    is_free = is_small and not options.given.intersection(_HOW_TO_TRAIN)
    if options.privacy and not options.hides_clients:
        # Each step adds noise to each weight.
        if "local_epochs" not in options.given and not options.local_steps:
            values["local_epochs"] = derived("private_epochs", 1)
        if is_table and not options.given & {"model", "normalization", "local_layers"}:
            values["model"] = derived("table_model", "linear")
    elif is_table and "model" not in options.given:
        values["model"] = derived("table_model", AUTO if is_free and validates else options.model)
    if values["model"] != "linear":
        values.drop("exact", "unless --model=linear. Drop it.")
    elif options.exact is None:
        values["exact"] = derived("exact", is_free)
    if values["model"] != AUTO and not values["exact"]:
        return
    flag = "--exact" if values["exact"] else f"--model={AUTO}"
    if not is_table:
        raise InputError(f"{flag} is for a table's columns. Drop it for this data.")
    for name in filter(values.get, _OF_ROUNDS):
        if name == "aggregator" and options.only_masks:
            continue
        raise InputError(
            f"{flag} solves a linear model from sums, which --{name} does not apply to. Drop it."
        )
    if values["exact"] and len(options.algorithm) > 1:
        raise InputError("--exact uses no algorithm, so there is nothing to compare. Drop it.")
    if values["model"] == AUTO and options.weight_decay is None and not options.optimizer:
        values["weight_decay"] = derived("auto_weight_decay", _AUTO_WEIGHT_DECAY)


def _settle_language(values: Values, options: Federate) -> None:
    for name in (
        "baselines",
        "leave_out",
        "folds",
        "tuning_epochs",
        "local_layers",
        "normalization",
        "task",
    ):
        if values[name]:
            raise InputError(f"--{name} is not offered for the next character. Drop it.")
    if options.model in STOCK_MODELS and options.model != "gru":
        values.drop("model", "on text. Use gru, or a .keras file like tfgda.models.gru().")
    usual = dict(_FOR_LANGUAGE)
    if options.local_steps:
        del usual["local_epochs"]
    for name in usual.keys() - options.given:
        values[name] = options.default.derived(f"language_{name}", usual[name])


def _settle_dealt(values: Values, options: Federate, rows: Rows) -> None:
    if options.personal:
        for name in ("validation_clients", "test_data"):
            values.drop(name, "when each client is scored on its own rows. Drop it.")
    else:
        label = () if "positive" in rows.roles else ("positive_label",)
        for name in ("test_share", "validation_share", *label):
            values.drop(name, "unless each client is scored on its own rows. Drop it.")
    if (rows.y.dtype.kind in "fV" or rows.is_language) and options.partition == "dirichlet":
        kind = "the next character" if rows.is_language else "a regression or survival"
        values.drop("partition", f"on {kind}. Use iid or shards.")
        values.drop("alpha", f"on {kind}. Drop it.")
        values["partition"] = "iid"


def clients_left_out(options: Federate, clients: Collection[Hashable]) -> list[Hashable]:
    names = {str(id_): id_ for id_ in clients}
    if options.leave_out == (EACH,) and EACH not in names:
        if len(names) > FEW_CLIENTS:
            raise InputError(f"--leave_out={EACH} takes up to {FEW_CLIENTS} clients. Name some.")
        return list(clients)
    for name in options.leave_out or ():
        if name not in names:
            raise InputError(
                f"--leave_out={name} is no client. Use {EACH} or {some(list(names), 12)}."
            )
    return [names[name] for name in options.leave_out or ()]


def check_clients(
    options: Federate, train: Collection[Hashable], test: Collection[Hashable]
) -> None:
    if (options.clients_per_round or 0) > len(train):
        raise InputError(
            f"--clients_per_round={options.clients_per_round} is more than the data's "
            f"{len(train)} clients. Draw fewer."
        )
    for id_ in clients_left_out(options, train):
        if len(train) < 2 or id_ not in test:
            raise InputError(
                f"To leave out {id_}, it needs test rows and there must be another client. "
                "Name other clients in --leave_out."
            )
