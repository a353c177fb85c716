"""The words that a federation's settings take, and the checks of them that need no data."""

import re

from tfgda_settings import parts, realism, recipes
from tfgda_settings.errors import InputError
from tfgda_settings.training import OPTIMIZERS
from tfgda_settings.values import KERAS_DATASETS, Values

ALGORITHMS = {
    "adastride": "federated:AdaStride",
    "fedavg": "federated:FedAvg",
    "fedprox": "federated:FedProx",
    "scaffold": "federated:Scaffold",
    "scaffold_m": "federated:ScaffoldM",
    "feddyn": "federated:FedDyn",
    "adabest": "federated:AdaBest",
    "ffa_lora": "federated:FFALoRA",
    "fedex_lora": "federated:FedExLoRA",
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
USUAL_ALGORITHM = "adastride"
EACH, AUTO = "each", "auto"
STOCK_MODELS = (AUTO, "linear", "mlp", "cnn", "nam", "gru")
#: Up to so many, a data set's own clients all take part, and each may get a model's file.
FEW_CLIENTS = 32
#: Up to so many are reported by name.
MOST_NAMED = 100
_MOST_FOLDS = 20
DATA = (
    "a table, an NPZ, LEAF or TFF SQLite file, a folder of those or of images or IDX files, "
    "digits, synthetic(alpha=1,beta=1), or a name from keras.datasets"
)
_LORA_METHOD, _LORA_ALGORITHM = "entame", "ffa_lora"
# A pretrained model needs few passes, and each costs a hundred times an MLP's.
_FOR_LORA = {"rounds": 20, "local_epochs": 1, "batch_size": 16}
ONLY_FOR = {
    "alpha": ("dirichlet",),
    "shards_per_client": ("shards",),
    "size_sigma": ("iid", "dirichlet"),
}


def check_cohort(values: Values) -> None:
    if (values["clients_per_round"] or 0) > values["clients"]:
        raise InputError(
            f"--clients_per_round={values['clients_per_round']} is more than "
            f"--clients={values['clients']}. Draw fewer, or have more clients."
        )


def _check_cluster(values: Values) -> None:
    coordinator, count, own = values["coordinator"], values["processes"], values["process_id"]
    if coordinator in (None, AUTO):
        for name in ("processes", "process_id"):
            values.drop(name, "without --coordinator=HOST:PORT. Give that, or drop it.")
    elif not (match := re.fullmatch(r"\S+:(\d+)", coordinator)) or not 0 < int(match[1]) < 2**16:
        raise InputError(f"--coordinator={coordinator} is neither {AUTO} nor like node1:7777.")
    elif count is None or own is None or own >= count:
        raise InputError("--coordinator needs --processes, and a --process_id that is below that.")


def _read_model(values: Values) -> None:
    default = values["default"]
    if values["text_column"] and values["label_column"] and values["backbone"] is None:
        values["backbone"] = default.derived("backbone", recipes.TEXT_BACKBONE)
    if values["backbone"] is None:
        for name in ("method", "features", "lora", "max_tokens"):
            values.drop(name, "without --backbone. Give that, or drop it.")
        if values["model"] not in ("mlp", "cnn"):
            values.drop("normalization", "unless --model is mlp or cnn. Drop it.")
        values.resolve("model", "linear, mlp, cnn, nam, gru or a .keras file", STOCK_MODELS)
        return
    for name in ("model", "normalization"):
        values.drop(name, "with --backbone. Drop one of them.")
    values.resolve_backbone()
    if values["lora"]:
        values["method"] = values["method"] or default.derived("lora_method", _LORA_METHOD)
        for name in _FOR_LORA.keys() - values["given"]:
            values[name] = default.derived(f"lora_{name}", _FOR_LORA[name])
        if "algorithm" not in values["given"]:
            values["algorithm"] = (default.derived("lora_algorithm", _LORA_ALGORITHM),)
    values["method"] = recipes.FEDERATED.parse(
        values["method"] or default("method", recipes.CLASS_MEANS), default
    )
    if recipes.FEDERATED.recipe(values["method"]).freeze:
        values.drop("lora", "on a frozen backbone. Drop it, or --method.")
    if values["quantization"] and recipes.FEDERATED.recipe(values["method"]).freeze:
        raise InputError("--quantization has no effect on a frozen backbone. Use --method=entame.")
    if values["augmentation"] and recipes.FEDERATED.recipe(values["method"]).freeze:
        raise InputError(
            "--augmentation has no effect on a frozen backbone, whose features are computed once. "
            "Drop it, or train the backbone too, as with --method=entame."
        )


def _check_survival(values: Values) -> None:
    if bool(values["time_column"]) != bool(values["event_column"]):
        raise InputError("Survival needs both --time_column and --event_column. Give the other.")
    unused = "label_column", "task", "class_weight", "text_column", "image_column", "backbone"
    for name in unused if values["time_column"] else ():
        values.drop(name, "on survival, which takes a table's other columns. Drop it.")


def _choose_algorithm(values: Values) -> None:
    """AdaStride overfits a table or a lone head, and would strengthen the noise of privacy.
    Beside baselines, its own rate and its average would pass for a gain from joining."""
    if "algorithm" in values["given"] or values["algorithm"] != (USUAL_ALGORITHM,):
        return
    if values["backbone"]:
        overfits = recipes.FEDERATED.recipe(values["method"]).freeze
    else:
        overfits = (values["label_column"] or values["time_column"]) and not values["image_column"]
    if overfits or values["privacy"] or values["baselines"]:
        values["algorithm"] = (values["default"].derived("plainer_algorithm", "adabest"),)


def settle(values: Values) -> None:
    default = values["default"]
    _check_survival(values)
    if values["folds"] is not None:
        if not 2 <= values["folds"] <= _MOST_FOLDS:
            raise InputError(f"--folds must be from 2 to {_MOST_FOLDS}, got {values['folds']}.")
        for name in ("test_share", "test_data"):
            values.drop(name, "with --folds, which tests every row. Drop one of them.")
    _check_cluster(values)
    values.resolve("cohorts", "the cohorts.csv in a server's run folder")
    values.resolve("state_dir", "a folder on a local disk")
    for name, partitions in ONLY_FOR.items():
        if values["partition"] not in partitions:
            remedy = f"Drop it, or use --partition={partitions[-1]}."
            values.drop(name, f"with --partition={values['partition']}. {remedy}")
    if "clients" in values["given"]:
        check_cohort(values)
    lists = "drop_columns", "categorical_columns", "column_names", "local_layers"
    values.split_at_commas(*lists)
    weights = values["class_weight"]
    if weights not in (None, "balanced") and not all(
        re.fullmatch(r".+=\s*(\d+\.?\d*|\.\d+)\s*", pair) for pair in weights.split(",")
    ):
        raise InputError(f"--class_weight={weights} is neither balanced nor like 'yes=5,no=1'.")
    values.check_listing()
    _read_model(values)
    if values["monitor"] is not None and not values["monitor"].startswith("val_"):
        raise InputError("--monitor must be a validation metric, such as val_accuracy or val_loss.")

    realism.read(values)
    _choose_algorithm(values)
    if not realism.synthetic(values["data"], default):
        values.resolve_data(DATA, KERAS_DATASETS)
    elif values["test_data"]:
        raise InputError("Synthetic clients have test rows of their own. Drop --test_data.")
    values.resolve("test_data", "a file or folder like --data")
    values["algorithm"] = tuple(
        parts.parse("algorithm", a, ALGORITHMS, default) for a in values["algorithm"]
    )
    values.check_distinct("algorithm")
    if values["optimizer"] is not None:
        values["optimizer"] = parts.parse("optimizer", values["optimizer"], OPTIMIZERS, default)
