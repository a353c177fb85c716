"""The flags of `tfgda-federate`, with their defaults and their help."""

from absl import flags

from .. import budgeted, flag_values
from ..flag_values import OPTIMIZERS
from . import methods, realism

ALGORITHMS = {
    "fedavg": "federated:FedAvg",
    "fedprox": "federated:FedProx",
    "scaffold": "federated:Scaffold",
    "scaffold_m": "federated:ScaffoldM",
    "feddyn": "federated:FedDyn",
    "adabest": "federated:AdaBest",
    "overlap_local_sgd": "federated:OverlapLocalSGD",
    **{
        name.lower(): f"federated:{name}"
        for name in (
            *("FedAvgM", "FedAdam", "FedYogi", "FedAdagrad", "FedNova", "EASGD", "DmSGD"),
            *("FedSAM", "FedCM", "MoFedSAM", "FedACG", "FedSpeed", "FedSMOO", "FedGMT"),
            *("FedNTD", "FedLC", "MOON", "Ditto", "FedRep", "QFedAvg"),
        )
    },
}
STOCK_MODELS = ("mlp", "cnn", "nam")
#: Up to so many, a data set's own clients all take part, and each is reported by name.
FEW_CLIENTS = 32
EACH, AUTO = "each", "auto"
DATA = (
    "a table, an NPZ, LEAF or TFF SQLite file, a folder of those or of images or IDX files, "
    "digits, synthetic(alpha=1,beta=1), or a name from keras.datasets"
)


def _define_data() -> None:
    text, count, number = flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float
    text("data", "digits", f"{DATA[0].upper()}{DATA[1:]}.")
    text("test_data", None, "The test set. Unset: the data's own, or else a fifth of its rows.")
    text("client_column", None, "The column of a table that says whose each row is.")
    text("label_column", None, "The column or feature to predict.")
    text("group_column", None, "Rows that agree here, such as a patient's, stay in one split.")
    flags.DEFINE_multi_string("drop_columns", [], "Those not to use, with commas between")
    flags.DEFINE_multi_string("categorical_columns", [], "Those whose numbers are only codes")
    flags.DEFINE_multi_string(
        "column_names", [], "For tables without a header, with commas between"
    )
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
    flags.DEFINE_bool("augmentation", False, "Mirror and shift training images, as for CIFAR.")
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
    number(
        "learning_rate",
        None,
        f"Of the clients. {own} 0.1 for sgd and Keras's for the others; less for a backbone that "
        "trains.",
    )
    number("learning_rate_decay", 0.998, "The factor on the rate from one round to the next.")
    number("weight_decay", None, f"Of the clients. {own} 1e-4.")
    number(
        "global_clipnorm",
        None,
        f"The limit on a step's global gradient norm; 0 for none. {own} 10.",
    )
    count("validation_freq", 1, "Score the validation and test data every so many rounds.")
    text(
        "monitor",
        None,
        "Keep the best round by this, such as val_accuracy. Unset: val_loss for a table or "
        "with --baselines, and otherwise the last round.",
    )
    flags.DEFINE_bool(
        "keep_client_models", False, "Keep each client's latest model, and score their mean."
    )
    realism.define()
    _define_execution()
    budgeted.define()
    flag_values.define_run("the weights, the partition, the cohorts and the batches", "rounds")
