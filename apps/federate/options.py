"""The flags of `tfgda-federate`, and the checks of them that need no data."""

import csv
import dataclasses
import re
from pathlib import Path
from typing import Any

from absl import flags

from .. import budgeted, flag_values, parts
from ..cli import FlagError
from ..flag_values import OPTIMIZERS
from . import methods, realism

ALGORITHMS = {
    "fedavg": "federated:FedAvg",
    "fedprox": "federated:FedProx",
    "scaffold": "federated:Scaffold",
    "scaffold_m": "federated:ScaffoldM",
    "feddyn": "federated:FedDyn",
    "adabest": "federated:AdaBest",
    **{
        name.lower(): f"federated:{name}"
        for name in ("FedAvgM", "FedAdam", "FedYogi", "FedAdagrad")
    },
    "fednova": "federated:FedNova",
    "easgd": "federated:EASGD",
    "overlap": "federated:OverlapLocalSGD",
    "dmsgd": "federated:DmSGD",
}
STOCK_MODELS = ("mlp", "cnn", "nam")
#: Up to so many, a data set's own clients all take part, and each is reported by name.
FEW_CLIENTS = 32
EACH, AUTO = "each", "auto"
_DATA = (
    "a table, an NPZ, LEAF or TFF SQLite file, a folder of those or of images or IDX files, "
    "digits, synthetic(alpha=1,beta=1), or a name from keras.datasets"
)
#: For a model that brings no optimizer: the thesis's settings for its MLP.
OPTIMIZER_DEFAULTS = {"learning_rate": 0.1, "weight_decay": 1e-4, "clipnorm": 10.0}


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
    augment: bool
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
    clipnorm: float | None
    server_optimizer: parts.Part | None
    aggregator: parts.Part | None
    privacy: parts.Part | None
    compression: parts.Part | None
    attack: parts.Part | None
    attackers: float | None
    conditions: parts.Part | None
    validation_freq: int
    monitor: str | None
    score_all_clients: bool | None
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

    @property
    def personal(self) -> bool:
        """Whether clients end with models of their own."""
        return bool(self.local_layers or self.tuning_epochs or self.baselines)

    @property
    def per_client(self) -> bool:
        """Whether each client has test rows of its own."""
        return self.clients is None or self.personal


def _define_data() -> None:
    text, count, number = flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float
    text("data", "digits", f"{_DATA[0].upper()}{_DATA[1:]}.")
    text("test_data", None, "The test set. Unset: the data's own, or else a fifth of its rows.")
    text("client_column", None, "The column of a table that says whose each row is.")
    text("label_column", None, "The column or feature to predict.")
    text("group_column", None, "Rows that agree here, such as a patient's, stay in one split.")
    flags.DEFINE_multi_string("drop_columns", [], "Those not to use, with commas between")
    flags.DEFINE_multi_string("categorical_columns", [], "Those whose numbers are only codes")
    text("encoding", None, "Of text tables, such as cp1252. Unset: UTF-8.")
    text("subset", None, "Of a SQLite file that holds several, such as digits_only.")
    flags.DEFINE_enum(
        "folders", None, ["classes", "clients"], "What the top folders of images are."
    )
    count(
        "image_size",
        None,
        "The side to which image files are resized. Unset: 32, or the backbone's.",
    )
    flags.DEFINE_enum("task", None, ["classification", "regression"], "Unset: by the labels.")
    number("test_share", None, "Of each client's own rows. Unset: 0.2.")
    number("validation_share", None, "Of each client's own rows. Unset: 0.15.")
    text("class_weight", None, "balanced, or weights of classes as in 'yes=5,no=1'.")
    text("positive_label", None, "Of two classes, for AUPRC. Unset: 1, yes, true or the rarer.")


def _define_by_client() -> None:
    flags.DEFINE_bool(
        "baselines",
        None,
        "Also train each client alone, and on all rows pooled. Unset: for a table of up to "
        f"{FEW_CLIENTS} clients.",
    )
    flags.DEFINE_multi_string(
        "leave_out",
        None,
        f"Also train without this client, and score it. '{EACH}' takes all in turn",
    )
    flags.DEFINE_multi_string(
        "local_layers", [], "Layers that stay at the clients: head, a name or BatchNormalization"
    )
    flags.DEFINE_integer("tuning_epochs", None, "Score each client again after so much tuning.")


def _define_model() -> None:
    text = flags.DEFINE_string
    text("model", "mlp", "mlp, cnn, nam (an additive model) or a .keras file.")
    flags.DEFINE_enum("normalization", None, ["batch", "group"], "In mlp or cnn. Unset: none.")
    text("backbone", None, "A keras-hub preset or a .keras file to adapt, in place of --model.")
    text(
        "method",
        None,
        f"For --backbone: {', '.join(methods.METHODS)}, with any settings as in "
        f"'fast(batch_norm=train)'. Unset: {methods.DEFAULT}.",
    )
    text("features", None, "The layer to cut after. Unset: the one before the backbone's head.")


def _define_execution() -> None:
    text, count, number = flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float
    flags.DEFINE_enum(
        "lowering", "auto", ["auto", "xla", "graph", "vmap", "eager"], "How rounds are compiled."
    )
    count("chunk_size", None, "How many clients train at once. Unset: what suits the device.")
    flags.DEFINE_enum("precision", None, ["bfloat16"], "Of training. Unset: the model's own.")
    number("state_device_gb", None, "For clients' state on a GPU. Unset: a quarter of its memory.")
    number("state_memory_gb", None, "For that in the host's memory. Unset: a sixteenth.")
    number("state_disk_gb", None, "For the rest, in --state_dir. Unset: all that is free.")
    text("state_dir", None, "A folder on a local disk. Unset: that for temporary files.")
    text("coordinator", None, f"HOST:PORT of process 0 of several, or {AUTO} under Slurm or MPI.")
    count("processes", None, "How many processes share the run.", lower_bound=1)
    count("process_id", None, "This one's number, from 0.", lower_bound=0)


def define() -> None:
    text, count, number = flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float
    _define_data()
    _define_by_client()
    _define_model()
    flags.DEFINE_bool("augment", False, "Mirror and shift training images, as for CIFAR.")
    flags.DEFINE_multi_string(
        "algorithm",
        ["adabest"],
        f"{', '.join(ALGORITHMS)} or module:Class, with any settings as in "
        "'adabest(mu=0.02,beta=0.9,unequal=rescale)'",
    )
    count("clients", 100, "Among how many the rows are dealt, unless the data has its own.")
    count(
        "validation_clients",
        None,
        "How many more are held out. Unset: a tenth of --clients, or none if the data has a "
        "validation split.",
    )
    flags.DEFINE_enum(
        "partition", "dirichlet", ["iid", "dirichlet", "shards"], "How rows are dealt."
    )
    number("alpha", 0.3, "For dirichlet: the smaller, the fewer classes a client has.")
    count("shards_per_client", 2, "For shards: the runs of sorted rows that a client gets.")
    number("size_sigma", 0.0, "For iid and dirichlet: sigma of log-normal client sizes.")
    count(
        "clients_per_round",
        None,
        f"How many are drawn for a round. Unset: 10, or all of up to {FEW_CLIENTS} natural ones.",
    )
    count("rounds", 100, "How many rounds to run.")
    count("local_epochs", 5, "A client's passes over its data in a round.")
    count("batch_size", 45, "The examples in a local step.")
    flags.DEFINE_bool("fill_last_batch", False, "Fill a short batch from the client's own rows.")
    own = "Unset: the compiled model's, or else"
    text("optimizer", None, f"{', '.join(OPTIMIZERS)}, as in 'sgd(momentum=0.9)'. {own} sgd.")
    number("learning_rate", None, f"Of the clients. {own} 0.1 for sgd and Keras's for the others.")
    number("learning_rate_decay", 0.998, "The factor on the rate from one round to the next.")
    number("weight_decay", None, f"Of the clients. {own} 1e-4.")
    number("clipnorm", None, f"The limit on a step's global gradient norm; 0 for none. {own} 10.")
    count("validation_freq", 1, "Score the validation and test data every so many rounds.")
    text(
        "monitor",
        None,
        "Keep the best round by this, such as val_accuracy. Unset: val_loss for a table or "
        "with --baselines, and otherwise the last round.",
    )
    flags.DEFINE_bool(
        "score_all_clients", None, "At the end, also score the mean of all clients' latest models."
    )
    realism.define()
    _define_execution()
    budgeted.define()
    flag_values.define_run("the weights, the partition, the cohorts and the batches", "rounds")


_POSITIVE = (
    *("clients", "alpha", "shards_per_client", "clients_per_round", "rounds", "local_epochs"),
    *("batch_size", "learning_rate", "learning_rate_decay", "validation_freq", "chunk_size"),
    *("image_size", "test_share", "tuning_epochs"),
)
_NOT_NEGATIVE = (
    *("validation_clients", "size_sigma", "weight_decay", "clipnorm", "validation_share"),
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
    values["method"] = methods.parse(values["method"] or methods.DEFAULT)
    if values["quantization"] and methods.settings(values["method"]).freeze:
        raise FlagError("--quantization has no effect on a frozen backbone. Use --method=entame.")
    if values["augment"] and methods.settings(values["method"]).freeze:
        raise FlagError(
            "--augment has no effect on a frozen backbone, whose features are computed once. "
            "Drop it, or train the backbone too, as with --method=entame."
        )


def read() -> Options:
    values = flag_values.read(Options)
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
    for name in ("drop_columns", "categorical_columns", "local_layers"):
        values[name] = tuple(
            n.strip() for row in csv.reader(values[name]) for n in row if n.strip()
        )
    weights = values["class_weight"]
    if weights not in (None, "balanced") and not all(
        re.fullmatch(r".+=\s*(\d+\.?\d*|\.\d+)\s*", pair) for pair in weights.split(",")
    ):
        raise FlagError(f"--class_weight={weights} is neither balanced nor like 'yes=5,no=1'.")
    _read_model(values)
    values["score_all_clients"] = values["score_all_clients"] or None
    if values["monitor"] is not None and not values["monitor"].startswith("val_"):
        raise FlagError("--monitor must be a validation metric, such as val_accuracy or val_loss.")

    realism.read(values)
    if not realism.synthetic(values["data"]):
        flag_values.resolve_data(values, _DATA, flag_values.KERAS_DATASETS)
    elif values["test_data"]:
        raise FlagError("Synthetic clients have test rows of their own. Drop --test_data.")
    flag_values.resolve(values, "test_data", "a file or folder like --data")
    values["algorithm"] = tuple(
        parts.parse("algorithm", a, ALGORITHMS) for a in values["algorithm"]
    )
    flag_values.check_distinct("algorithm", values["algorithm"])
    if values["optimizer"] is not None:
        values["optimizer"] = parts.parse("optimizer", values["optimizer"], OPTIMIZERS)
    budgeted.read(values)
    return Options(**values)
