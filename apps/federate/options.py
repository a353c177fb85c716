"""The flags of `tfgda-federate`, and the checks of them that need no data."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from .. import budgeted, flag_values, parts
from ..cli import FlagError
from ..defaults import Defaults
from ..flag_values import OPTIMIZERS
from . import definitions, methods, realism
from .definitions import ALGORITHMS, AUTO, DATA, STOCK_MODELS

define = definitions.define

#: For a model that brings no optimizer: the thesis's settings for its MLP.
OPTIMIZER_DEFAULTS = {"learning_rate": 0.1, "weight_decay": 1e-4, "global_clipnorm": 10.0}


@dataclasses.dataclass(frozen=True)
class Options:
    """A field for each flag. None means that it is unset, or does not apply."""

    data: str
    test_data: str | None
    client_column: str | None
    label_column: str | None
    group_column: str | None
    drop_columns: tuple[str, ...]
    categorical_columns: tuple[str, ...]
    column_names: tuple[str, ...]
    encoding: str | None
    subset: str | None
    folders: str | None
    image_size: int | None
    task: str | None
    test_share: float | None
    validation_share: float | None
    class_weight: str | None
    positive_label: str | None
    baselines: bool | None
    leave_out: tuple[str, ...] | None
    model: str | None  # None with a backbone
    backbone: str | None
    method: parts.Part | None
    features: str | None
    normalization: str | None
    local_layers: tuple[str, ...]
    tuning_epochs: int | None
    augmentation: bool
    algorithm: tuple[parts.Part, ...]
    clients: int | None  # None if the data has its own
    validation_clients: int | None
    partition: str | None
    alpha: float | None
    shards_per_client: int | None
    size_sigma: float | None
    clients_per_round: int | None  # None for all
    rounds: int
    local_epochs: int | None
    local_steps: int | None
    batch_size: int
    fill_last_batch: bool
    optimizer: parts.Part | None
    learning_rate: float | None
    schedule: parts.Part | None
    quantization: parts.Part | None
    learning_rate_decay: float
    weight_decay: float | None
    global_clipnorm: float | None
    server_optimizer: parts.Part | None
    aggregator: tuple[parts.Part, ...]
    privacy: parts.Part | None
    compression: parts.Part | None
    attack: parts.Part | None
    attackers: float | None
    conditions: parts.Part | None
    validation_freq: int
    monitor: str | None
    keep_client_models: bool
    lowering: str
    chunk_size: int | None
    precision: str | None
    state_device_gb: float | None
    state_memory_gb: float | None
    state_disk_gb: float | None
    state_dir: str | None
    coordinator: str | None
    processes: int | None
    process_id: int | None
    seed: int
    seeds: int
    output_dir: Path
    checkpoint_freq: int | None
    default: Defaults

    def note_personal(self, algorithms: Sequence[Any]) -> None:
        """If one has personal models, all that are compared with it get the same test rows."""
        if self.default.kept("personal_models") or any(one.personalizes for one in algorithms):
            self.default.constants["personal_models"] = True

    @property
    def personal(self) -> bool:
        """Whether clients end with models of their own."""
        given = self.local_layers or self.tuning_epochs or self.baselines
        return bool(given or self.default.used.get("personal_models"))

    @property
    def per_client(self) -> bool:
        """Whether each client has test rows of its own."""
        return self.clients is None or self.personal


_POSITIVE = (
    *("clients", "alpha", "shards_per_client", "clients_per_round", "rounds", "local_epochs"),
    *("batch_size", "learning_rate", "learning_rate_decay", "validation_freq", "chunk_size"),
    *("image_size", "test_share", "tuning_epochs"),
)
_NOT_NEGATIVE = (
    *("validation_clients", "size_sigma", "weight_decay", "global_clipnorm", "validation_share"),
    *("state_device_gb", "state_memory_gb", "state_disk_gb"),
)
ONLY_FOR = {
    "alpha": ("dirichlet",),
    "shards_per_client": ("shards",),
    "size_sigma": ("iid", "dirichlet"),
}


def check_cohort(values: dict[str, Any]) -> None:
    if (values["clients_per_round"] or 0) > values["clients"]:
        raise FlagError(
            f"--clients_per_round={values['clients_per_round']} is more than "
            f"--clients={values['clients']}. Draw fewer, or have more clients."
        )


def _check_cluster(values: dict[str, Any]) -> None:
    coordinator, count, own = values["coordinator"], values["processes"], values["process_id"]
    if coordinator in (None, AUTO):
        for name in ("processes", "process_id"):
            flag_values.drop(
                values, name, "without --coordinator=HOST:PORT. Give that, or drop it."
            )
    elif not (match := re.fullmatch(r"\S+:(\d+)", coordinator)) or not 0 < int(match[1]) < 2**16:
        raise FlagError(f"--coordinator={coordinator} is neither {AUTO} nor like node1:7777.")
    elif count is None or own is None or own >= count:
        raise FlagError("--coordinator needs --processes, and a --process_id that is below that.")


def _read_model(values: dict[str, Any]) -> None:
    if values["backbone"] is None:
        for name in ("method", "features"):
            flag_values.drop(values, name, "without --backbone. Give that, or drop it.")
        if values["model"] not in ("mlp", "cnn"):
            flag_values.drop(values, "normalization", "on a .keras file or nam. Drop it.")
        flag_values.resolve(values, "model", "mlp, cnn, nam or a .keras file", STOCK_MODELS)
        return
    for name in ("model", "normalization"):
        flag_values.drop(values, name, "with --backbone. Drop one of them.")
    flag_values.resolve_backbone(values)
    default = values["default"]
    values["method"] = methods.parse(
        values["method"] or default("method", methods.DEFAULT), default
    )
    if values["quantization"] and methods.settings(values["method"]).freeze:
        raise FlagError("--quantization has no effect on a frozen backbone. Use --method=entame.")
    if values["augmentation"] and methods.settings(values["method"]).freeze:
        raise FlagError(
            "--augmentation has no effect on a frozen backbone, whose features are computed once. "
            "Drop it, or train the backbone too, as with --method=entame."
        )


def read(inherited: Mapping[str, Any] | None = None) -> Options:
    values = flag_values.read_run(Options, "federate", inherited)
    default = values["default"]
    flag_values.check_run(values)
    flag_values.check_signs(values, _POSITIVE, _NOT_NEGATIVE)
    _check_cluster(values)
    flag_values.resolve(values, "state_dir", "a folder on a local disk")
    for name, partitions in ONLY_FOR.items():
        if values["partition"] not in partitions:
            remedy = f"Drop it, or use --partition={partitions[-1]}."
            flag_values.drop(values, name, f"with --partition={values['partition']}. {remedy}")
    if flags.FLAGS["clients"].present:
        check_cohort(values)
    lists = "drop_columns", "categorical_columns", "column_names", "local_layers"
    flag_values.split_at_commas(values, *lists)
    weights = values["class_weight"]
    if weights not in (None, "balanced") and not all(
        re.fullmatch(r".+=\s*(\d+\.?\d*|\.\d+)\s*", pair) for pair in weights.split(",")
    ):
        raise FlagError(f"--class_weight={weights} is neither balanced nor like 'yes=5,no=1'.")
    _read_model(values)
    if values["monitor"] is not None and not values["monitor"].startswith("val_"):
        raise FlagError("--monitor must be a validation metric, such as val_accuracy or val_loss.")

    realism.read(values)
    if not realism.synthetic(values["data"], default):
        flag_values.resolve_data(values, DATA, flag_values.KERAS_DATASETS)
    elif values["test_data"]:
        raise FlagError("Synthetic clients have test rows of their own. Drop --test_data.")
    flag_values.resolve(values, "test_data", "a file or folder like --data")
    values["algorithm"] = tuple(
        parts.parse("algorithm", a, ALGORITHMS, default) for a in values["algorithm"]
    )
    flag_values.check_distinct("algorithm", values["algorithm"])
    if values["optimizer"] is not None:
        values["optimizer"] = parts.parse("optimizer", values["optimizer"], OPTIMIZERS, default)
    budgeted.read(values)
    return Options(**values)
