"""The flags of `tfgda-federate`, and the checks of them that need no data."""

import dataclasses
import datetime
import math
from pathlib import Path
from typing import Any

from absl import flags

from .. import parts
from ..cli import FlagError

ALGORITHMS = {
    "fedavg": "federated:FedAvg",
    "fedprox": "federated:FedProx",
    "scaffold": "federated:Scaffold",
    "scaffold_m": "federated:ScaffoldM",
    "feddyn": "federated:FedDyn",
    "adabest": "federated:AdaBest",
}
OPTIMIZERS = {
    name.lower(): f"keras.optimizers:{name}"
    for name in ("SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "Lion")
}
STOCK_MODELS = ("mlp", "cnn")
#: For a model that brings no optimizer: the thesis's settings for its MLP.
OPTIMIZER_DEFAULTS = {"learning_rate": 0.1, "weight_decay": 1e-4, "clipnorm": 10.0}


@dataclasses.dataclass(frozen=True)
class Options:
    """A field for each flag. None means that it is unset, or does not apply."""

    data: str
    test_data: str | None
    model: str
    augment: bool
    algorithm: tuple[parts.Part, ...]
    clients: int
    validation_clients: int | None
    partition: str
    alpha: float | None
    shards_per_client: int | None
    size_sigma: float | None
    clients_per_round: int
    rounds: int
    local_epochs: int
    batch_size: int
    fill_last_batch: bool
    optimizer: parts.Part | None
    learning_rate: float | None
    learning_rate_decay: float
    weight_decay: float | None
    clipnorm: float | None
    validation_freq: int
    monitor: str | None
    lowering: str
    chunk_size: int | None
    seed: int
    seeds: int
    output_dir: Path

    def as_flags(self) -> list[str]:
        """The lines of a flag file that repeats the run, into a folder of the user's choice."""
        lines = []
        for name, value in vars(self).items():
            for item in value if isinstance(value, tuple) else (value,):
                if item is not None and name != "output_dir":
                    lines.append(f"--{name}={item.text if isinstance(item, parts.Part) else item}")
        return lines


def define() -> list[str]:
    """Defines the flags, and returns their names."""
    text, count, number = flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float
    text("data", "digits", "digits, an NPZ file or a folder of IDX files.")
    text("test_data", None, "The test set. Unset: the data's own, or else a fifth of its rows.")
    text("model", "mlp", "mlp, cnn or a .keras file.")
    flags.DEFINE_bool("augment", False, "Mirror and shift training images, as for CIFAR.")
    flags.DEFINE_multi_string(
        "algorithm",
        ["adabest"],
        f"{', '.join(ALGORITHMS)} or module:Class, with any settings as in "
        "'adabest(mu=0.02,beta=0.9,unequal=rescale)'",
    )
    count("clients", 100, "How many clients train.")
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
    count("clients_per_round", None, "How many are drawn for a round. Unset: 10, or all if fewer.")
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
    text("monitor", None, "Keep the best round by this, such as val_accuracy. Unset: the last.")
    flags.DEFINE_enum(
        "lowering", "auto", ["auto", "xla", "graph", "vmap", "eager"], "How rounds are compiled."
    )
    count("chunk_size", None, "How many clients train at once. Unset: what suits the device.")
    count("seed", 0, "Of the weights, the partition, the cohorts and the batches.")
    count("seeds", 1, "How many times to repeat the run, with seeds from --seed on.")
    text("output_dir", None, "A new or empty folder. Unset: runs/DATE-TIME.")
    return [field.name for field in dataclasses.fields(Options)]


_POSITIVE = (
    *("clients", "alpha", "shards_per_client", "clients_per_round", "rounds", "local_epochs"),
    *(
        "batch_size",
        "learning_rate",
        "learning_rate_decay",
        "validation_freq",
        "chunk_size",
        "seeds",
    ),
)
_NOT_NEGATIVE = ("validation_clients", "size_sigma", "weight_decay", "clipnorm", "seed")
_ONLY_FOR = {
    "alpha": ("dirichlet",),
    "shards_per_client": ("shards",),
    "size_sigma": ("iid", "dirichlet"),
}


def _path(flag: str, value: str, expected: str) -> str:
    path = Path(value).expanduser()
    if not value or not path.exists():
        raise FlagError(f"--{flag}={value} does not exist. Give {expected}.")
    return str(path.resolve())


def read() -> Options:
    values: dict[str, Any] = {
        field.name: flags.FLAGS[field.name].value for field in dataclasses.fields(Options)
    }
    for name in (*_POSITIVE, *_NOT_NEGATIVE):
        value, positive = values[name], name in _POSITIVE
        if value is not None and not (0 < value < math.inf or (value == 0 and not positive)):
            raise FlagError(
                f"--{name} must be {'above' if positive else 'at least'} 0, got {value}."
            )
    if values["seed"] + values["seeds"] > 2**32:
        raise FlagError(f"Seeds must be below {2**32}. Give a smaller --seed.")
    for name, partitions in _ONLY_FOR.items():
        if values["partition"] not in partitions:
            if flags.FLAGS[name].present:
                raise FlagError(
                    f"--{name} has no effect with --partition={values['partition']}. "
                    f"Drop it, or use --partition={partitions[-1]}."
                )
            values[name] = None
    values["clients_per_round"] = values["clients_per_round"] or min(10, values["clients"])
    if values["clients_per_round"] > values["clients"]:
        raise FlagError(
            f"--clients_per_round={values['clients_per_round']} is more than "
            f"--clients={values['clients']}. Draw fewer, or have more clients."
        )
    if values["monitor"] is not None and not values["monitor"].startswith("val_"):
        raise FlagError("--monitor must be a validation metric, such as val_accuracy or val_loss.")

    if values["data"] != "digits":
        values["data"] = _path(
            "data", values["data"], "digits, an NPZ file or a folder of IDX files"
        )
    if values["test_data"] is not None:
        values["test_data"] = _path(
            "test_data", values["test_data"], "an NPZ file or an IDX folder"
        )
    if values["model"] not in STOCK_MODELS:
        values["model"] = _path("model", values["model"], "mlp, cnn or a .keras file")
    values["algorithm"] = tuple(
        parts.parse("algorithm", a, ALGORITHMS) for a in values["algorithm"]
    )
    if len({part.text for part in values["algorithm"]}) < len(values["algorithm"]):
        raise FlagError("An --algorithm is given twice. Drop one, or use --seeds to repeat it.")
    if values["optimizer"] is not None:
        values["optimizer"] = parts.parse("optimizer", values["optimizer"], OPTIMIZERS)
    default_folder = f"runs/{datetime.datetime.now():%Y%m%d-%H%M%S}"
    values["output_dir"] = Path(values["output_dir"] or default_folder).expanduser()
    return Options(**values)
