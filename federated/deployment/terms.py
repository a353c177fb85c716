"""The settings that an invitation fixes. A site takes these from it, and never from the server."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from federated.aggregators import SecureSum
from federated.algorithms.base import Algorithm, gossips
from federated.experiment import realism
from federated.run import Run
from tfgda.errors import InputError
from tfgda_settings import Federate
from tfgda_settings.declaring import texts
from tfgda_settings.federate_checks import STOCK_MODELS
from tfgda_settings.parts import Part

_FIXED = (
    *("client_column", "label_column", "time_column", "event_column", "group_column"),
    *("split_column", "drop_columns", "categorical_columns", "rarest_category", "task"),
    *("positive_label", "test_share", "validation_share", "column_names", "seed"),
    *("algorithm", "aggregator", "compression", "privacy", "optimizer", "schedule"),
    *("local_layers", "fill_last_batch", "learning_rate_decay", "precision"),
)
#: Plain values whose defaults depend on the sites' data, and so come later.
SETTLED = (
    *("model", "exact", "monitor", "baselines", "class_weight", "normalization"),
    *(
        "local_epochs",
        "local_steps",
        "batch_size",
        "learning_rate",
        "weight_decay",
        "global_clipnorm",
    ),
)
_SIMULATED = {
    "attack": "a server does not make its sites attack",
    "conditions": "real sites are slow or absent by themselves",
    "keep_client_models": "sites keep their own models",
    "leave_out": "it trains several times",
    "folds": "it trains several times",
    "tuning_epochs": "a site can tune the model that it gets",
    "cohorts": "a server writes that file",
    "coordinator": "that is for one simulation on several machines",
    "checkpoint_freq": "a server saves each round",
    "quantization": "it is simulated",
}


def _parts(options: Federate) -> list[Part]:
    values = (getattr(options, name) for name in _FIXED)
    return [p for v in values for p in (v if isinstance(v, tuple) else [v]) if isinstance(p, Part)]


def check(options: Federate) -> None:
    """Refuses what only a simulation can do."""
    for name in options.given & {"data", "test_data", "encoding", "image_folder"}:
        raise InputError(f"--{name} is for each site to give. Drop it.")
    for name in (name for name in _SIMULATED if getattr(options, name)):
        raise InputError(f"--{name} is for simulations: {_SIMULATED[name]}. Drop it.")
    if options.seeds > 1 or options.algorithm[1:]:
        raise InputError(
            "A server runs one --algorithm with one seed. Compare them in a simulation."
        )
    if options.text_column and not options.label_column:
        raise InputError(
            "The next character is only predicted in simulations. Give --label_column."
        )
    if options.hides_clients:
        raise InputError(
            "That privacy hides which clients take part, which a server sees. To protect each "
            "row, give --privacy='rows(epsilon=4)'."
        )
    if options.group_column and options.group_column == options.client_column:
        raise InputError("Whole sites are only held out in simulations. Drop --group_column.")
    for part in (one for one in _parts(options) if one.kind is not None):
        raise InputError(
            f"Sites cannot get {part.text} from this process. Put it in a module that they have "
            "too, and name it as module:Class."
        )
    if gossips(run_of(options).algorithm):
        raise InputError(f"{options.algorithm[0].text} has no server. Choose another --algorithm.")


def run_of(options: Federate) -> Run:
    return Run(options.algorithm[0].build(Algorithm), **realism.build(options))


def is_secure(options: Federate) -> bool:
    return isinstance(run_of(options).combiner, SecureSum)


def flags_of(options: Federate) -> dict[str, Any]:
    names = (*_FIXED, "rounds") if options.privacy else _FIXED
    many = Federate.declared()
    flags = ((name, texts(getattr(options, name))) for name in names)
    return {name: own if many[name].many else own[0] for name, own in flags if own}


def options_of(terms: Mapping[str, Any], allowed: Collection[str]) -> Federate:
    """At a site. Nothing of a part that is not built in is imported unless it is `allowed`."""
    options = Federate.read({n: v for n, v in terms["flags"].items() if n in (*_FIXED, "rounds")})
    for part in (one for one in _parts(options) if ":" in one.name and one.name not in allowed):
        raise InputError(
            f"This run uses {part.name}, which is not built in. Read that code, put it in the "
            f"working folder, and give --allow={part.name}."
        )
    return dataclasses.replace(options, clients=None)


def settled_of(options: Federate) -> dict[str, Any]:
    values = {name: getattr(options, name) for name in SETTLED}
    return values | {"model": options.model if options.model in STOCK_MODELS else None}


def settled(options: Federate, values: Mapping[str, Any]) -> Federate:
    """At a site, with the server's `settled_of`."""
    own: dict[str, Any] = dict.fromkeys(SETTLED) | Federate.converted(
        {name: values[name] for name in SETTLED}
    )
    own["model"] = own["model"] if own["model"] in STOCK_MODELS else None
    return dataclasses.replace(options, **own)
