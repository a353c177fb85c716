"""Which clients a private run protects, and what it says of its ε."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from federated.data import holding_out
from federated.data.rows import Rows
from tfgda.errors import InputError, some
from tfgda_settings import Federate

_FEWEST_CLIENTS = 10
COVERS = "model.keras, and cloud_norm, h_norm and clip in the logs, for each training client"
DOES_NOT_COVER = (
    "the validation clients, which give the inputs' statistics; test scores and "
    "timings, which carry no noise; split.npz, run.json and checkpoint/; and the data's form: "
    "its classes, columns and number of clients"
)
ROWS_COVERED = (
    "all that training makes of each training row at one client, or with --group_column of each "
    "group: models, uploads and logs"
)
ROWS_NOT_COVERED = (
    "the validation and test rows, whose scores carry no noise, and of which the validation rows "
    "give the inputs' statistics; split.npz, run.json and checkpoint/; and the data's form: its "
    "classes, its columns, and each client's number of rows and groups"
)


def hold_out_clients(rows: Rows, options: Federate, seed: int) -> list[dict[Any, np.ndarray]]:
    """The rows to train, validate and test on, by client.

    Whole clients are held out, by their ids alone. A split within clients would depend on all
    clients' rows, and through it one client's data would change the others' updates.
    """
    assert rows.clients is not None
    train, validation, test = holding_out.by_client(rows.clients, rows.split)
    public = {id_: own for id_, own in validation.items() if id_ not in train}
    if test and options.test_share is not None:
        raise InputError("The data has a test split already. Drop --test_share.")
    ids, wanted = sorted(train, key=str), options.validation_clients
    tenth = 0 if public else max(len(ids) // 10, 1)
    validating = options.default.derived("validation_clients", tenth) if wanted is None else wanted
    share = options.test_share or options.default("test_share", holding_out.TEST_SHARE)
    testing = 0 if test else max(round(share * len(ids)), 1)
    if (left := len(ids) - validating - testing) < _FEWEST_CLIENTS:
        raise InputError(
            f"--privacy hides each client as a whole among the others, and of these {len(ids)} "
            f"only {max(left, 0)} would train: {validating} would be public and {testing} for "
            f"testing. With fewer than {_FEWEST_CLIENTS}, the noise drowns the model. Drop "
            "--privacy, use a --client_column of many people, or protect each row with "
            "--privacy='rows(epsilon=4)'."
        )
    held = [ids[at] for at in np.random.default_rng(seed).permutation(len(ids))]
    public |= {id_: train.pop(id_) for id_ in held[:validating]}
    test |= {id_: train.pop(id_) for id_ in held[validating : validating + testing]}
    return [train, public, test]


def summary(spent: Mapping[str, Any] | None, public: Sequence[Any]) -> dict[str, Any]:
    if spent and "epsilon_by_client" in spent:
        return {**spent, "epsilon_covers": ROWS_COVERED, "epsilon_does_not_cover": ROWS_NOT_COVERED}
    notes = {"epsilon_covers": COVERS, "epsilon_does_not_cover": DOES_NOT_COVER}
    named = [id_ for id_ in public if id_ is not None]
    return {**spent, **notes, "unprotected_clients": named} if spent else {}


def notice(summaries: Sequence[Mapping[str, Any]]) -> str:
    first, count = summaries[0], len(summaries)
    several = f" Each of the {count} runs spends that much." if count > 1 else ""
    epsilon = math.inf if first["epsilon"] is None else first["epsilon"]
    named = some(list(map(str, first.get("unprotected_clients", ()))))
    noise = first.get("noise_multiplier")
    detail = (
        "at the client that spent most"
        if noise is None
        else f"with a noise multiplier of {noise:.3g}"
    )
    return (
        f"ε = {epsilon:.3g} at δ = {first['delta']:g}, {detail}.{several} It covers "
        f"{first['epsilon_covers']}. It does not cover {first['epsilon_does_not_cover']}."
        + (f" The validation clients are {named}." if named else "")
        + (
            f" Delete {first['key_file']} once the run need not resume."
            if "key_file" in first
            else ""
        )
    )
