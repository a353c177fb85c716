"""The flags of `tfgda-federate`, and the checks of them that need no data."""

import dataclasses
from pathlib import Path

from absl import flags

from .. import flag_values, parts
from ..cli import FlagError
from ..flag_values import OPTIMIZERS

ALGORITHMS = {
    "fedavg": "federated:FedAvg",
    "fedprox": "federated:FedProx",
    "scaffold": "federated:Scaffold",
    "scaffold_m": "federated:ScaffoldM",
    "feddyn": "federated:FedDyn",
    "adabest": "federated:AdaBest",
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


def define() -> None:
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
    flag_values.define_run("the weights, the partition, the cohorts and the batches")


_POSITIVE = (
    *("clients", "alpha", "shards_per_client", "clients_per_round", "rounds", "local_epochs"),
    *("batch_size", "learning_rate", "learning_rate_decay", "validation_freq", "chunk_size"),
)
_NOT_NEGATIVE = ("validation_clients", "size_sigma", "weight_decay", "clipnorm")
_ONLY_FOR = {
    "alpha": ("dirichlet",),
    "shards_per_client": ("shards",),
    "size_sigma": ("iid", "dirichlet"),
}


def read() -> Options:
    values = flag_values.read(Options)
    flag_values.check_run(values)
    flag_values.check_signs(values, _POSITIVE, _NOT_NEGATIVE)
    for name, partitions in _ONLY_FOR.items():
        if values["partition"] not in partitions:
            remedy = f"Drop it, or use --partition={partitions[-1]}."
            flag_values.drop(values, name, f"with --partition={values['partition']}. {remedy}")
    values["clients_per_round"] = values["clients_per_round"] or min(10, values["clients"])
    if values["clients_per_round"] > values["clients"]:
        raise FlagError(
            f"--clients_per_round={values['clients_per_round']} is more than "
            f"--clients={values['clients']}. Draw fewer, or have more clients."
        )
    if values["monitor"] is not None and not values["monitor"].startswith("val_"):
        raise FlagError("--monitor must be a validation metric, such as val_accuracy or val_loss.")

    flag_values.resolve(values, "data", "digits, an NPZ file or a folder of IDX files", ["digits"])
    flag_values.resolve(values, "test_data", "an NPZ file or an IDX folder")
    flag_values.resolve(values, "model", "mlp, cnn or a .keras file", STOCK_MODELS)
    values["algorithm"] = tuple(
        parts.parse("algorithm", a, ALGORITHMS) for a in values["algorithm"]
    )
    flag_values.check_distinct("algorithm", values["algorithm"])
    if values["optimizer"] is not None:
        values["optimizer"] = parts.parse("optimizer", values["optimizer"], OPTIMIZERS)
    return Options(**values)
