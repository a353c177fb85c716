"""The server's work before the first round: one form of the data, its statistics, and the model."""

import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from federated import calibration
from federated.data import label_sums
from federated.data.rows import TRAIN, Rows
from federated.deployment import forms, statistics, terms, wire
from federated.deployment.assembled import AgreedSetup, AgreedTask
from federated.deployment.network import Network
from federated.deployment.remote_sums import RemoteSites
from federated.experiment import learner, settling, setup
from federated.experiment.backbone import Backbone
from federated.experiment.task import Deal
from federated.privacy.accounts import most_visits
from tfgda.data.tables.labels import THRESHOLD
from tfgda.errors import InputError, first_line, some
from tfgda.layers import FeatureNormalization
from tfgda.transfer import preprocessing
from tfgda_settings import Federate, recipes

_FEW_CATEGORIES, _MOST_GIVEAWAYS = 5, 3
_ROLES = "client", "label", "time", "group", "text", "image"


class Prepared(NamedTuple):
    setup: AgreedSetup
    sizes: dict[str, list[int]]  # each site's rows to train, validate and test on
    stand_in: tuple[np.ndarray, np.ndarray]  # made-up examples, as the model takes them
    notes: list[str]  # on what may be wrong with the data


def is_ruled(options: Federate) -> bool:
    """Whether --positive_label is known to be a rule, before the classes are."""
    rule = options.positive_label
    return bool(rule and (options.time_column or THRESHOLD.fullmatch(rule)))


def roles_of(options: Federate, form: forms.Form) -> dict[str, str]:
    roles = {role: getattr(options, f"{role}_column") for role in _ROLES}
    roles |= {
        "label": options.label_column or options.event_column,
        "positive": form["is_ruled"] and options.positive_label,
    }
    return {role: name for role, name in roles.items() if name}


def _counts(own: Any, length: int) -> list[int]:
    if len(own) != length or not all(type(one) is int and 0 <= one < 2**30 for one in own):
        raise ValueError("its counts are none")
    return list(own)


def _stand_in_rows(options: Federate, form: forms.Form, backbone: Backbone | None) -> Rows:
    y, x = forms.stand_in_labels(form), None
    if "shape" in form:
        x = np.stack([np.full(form["shape"], end, form["dtype"]) for end in form["span"]])
    elif not form["columns"]:
        if backbone is None:
            raise InputError(
                f"Texts with labels need a backbone. Give --backbone={recipes.TEXT_BACKBONE}."
            )
        x = preprocessing.text_tokenizer(backbone.pretrained)(["a", "a b"])
    columns, roles = forms.columns_of(form), roles_of(options, form)
    if backbone and (columns or form["labels"] != "classes"):
        raise InputError(
            "--backbone is for classes of images, texts or arrays. Drop it for this data."
        )
    rows = Rows(x, y, np.full(len(y), TRAIN), None, None, columns, None, options.column_names)
    return dataclasses.replace(rows, pixel_range=form.get("pixel_range"), roles=roles)


def _settled(options: Federate, rows: Rows, sizes: dict[str, list[int]]) -> Federate:
    """As for a simulation of so many rows of these sites."""
    clients = np.repeat(np.array(list(sizes), object), list(map(sum, sizes.values())))
    y = np.resize(rows.y, len(clients))
    if options.only_masks:  # here it keeps secrets, and is no wish to study an aggregator
        options = dataclasses.replace(options, given=options.given - {"aggregator"})
    own = settling.settle(
        options, dataclasses.replace(rows, y=y, split=np.full(len(y), TRAIN), clients=clients)
    )
    settling.check_clients(own, sizes, sizes)
    if empty := [name for name, counts in sizes.items() if not counts[0]]:
        raise InputError(f"{some(empty)} would have no rows to train on. Give it more data.")
    validation, test = np.sum(list(sizes.values()), axis=0)[1:]
    if not test or (options.privacy and not validation):
        raise InputError("The sites have no rows to validate or to test on. Give them more data.")
    return own if validation else dataclasses.replace(own, monitor=None)


def _file(model: keras.Model) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save(path := Path(folder, "model.keras"))
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InputError(
                f"Sites need a .keras file, and Keras cannot save the model: {first_line(error)}"
            ) from error
        return path.read_bytes()


def _described(own: Any) -> tuple[forms.Form, str, list[str]]:
    return forms.sound(own["form"]), str(own["token"]), list(map(str, own["giveaways"]))


def _named(own: Any) -> dict[str, list[str]]:
    return {str(column): list(map(str, names)) for column, names in own.items()}


def _notes_on_categories(network: Network, names: Sequence[str]) -> Iterator[str]:
    """These may be right, as each site's wards are, so they stop nothing."""
    told = network.ask_all(names, {"kind": "categories"}, _named)
    for column in told[names[0]]:
        by_site = {site: own.get(column, []) for site, own in told.items()}
        if not any(map(any, by_site.values())):
            yield (
                f"{column!r} is not used, since its values are rare or may name persons. If they "
                "are patients, make it the --group_column. If they are harmless, name it in "
                "--categorical_columns."
            )
        if sides := forms.unshared(by_site, _FEW_CATEGORIES):
            yield f"{column!r} has {sides}. If those mean the same, have all write them alike."


def prepare(
    options: Federate, network: Network, names: Sequence[str], backbone: Backbone | None
) -> Prepared:
    """It needs all sites, but only the first time."""

    def agree() -> list[Any] | None:
        told = network.ask({name: {"kind": "describe"} for name in names}, _described)
        if len(told) < len(names):
            return None
        own, tokens, giveaways = ({n: told[n][at] for n in names} for at in range(3))
        notes = [
            f"At {site}, {column!r} all but gives the label. Is it known when you predict?"
            for site in names
            for column in giveaways[site][:_MOST_GIVEAWAYS]
        ]
        return [forms.agreed(own, options, is_ruled=is_ruled(options)), tokens, notes]

    form, network.tokens, notes = network.remembered("form", lambda: network.insist(names, agree))
    network.publish("form", wire.dumps(form))
    sizes = network.ask_all(names, {"kind": "sizes"}, functools.partial(_counts, length=3))
    rows = _stand_in_rows(options, form, backbone)
    options = _settled(options, rows, sizes)

    def at_sites(part: str, *arguments: Any) -> RemoteSites:
        return RemoteSites(network, names, wire.Call(part, list(arguments)))

    counts = None
    if len(form["classes"]) == 2 and not options.privacy:  # which of them is the rarer
        counts = label_sums.class_counts(at_sites("all labels"), list(map(str, form["classes"])))
    encoding = rows.encoding(at_sites("cells")) if rows.columns else None
    notes += _notes_on_categories(network, names) if encoding else ()
    task = AgreedTask(options, rows, Deal({}, {}, {}), form, counts, encoding, backbone)
    if encoding:
        x = sample = (
            np.random.default_rng(0).normal(size=(32, len(encoding.input_names))).astype("float32")
        )
    else:
        x, sample = (
            rows.x,
            rows.x if backbone else statistics.stand_in(at_sites("inputs"), form["shape"]),
        )
    training = {name: own[0] for name, own in sizes.items()}
    own, class_weights = setup.built(options, task, sample, at_sites("labels"), training)
    is_frozen = bool(backbone and backbone.method.freeze)
    whole = own.adapted.uncompiled() if own.adapted and is_frozen else own.model
    network.publish("model", network.kept("model.keras", lambda: _file(whole)))
    agreement = {
        "settled": terms.settled_of(options),
        "counts": counts,
        "encoding": encoding and encoding.get_config(),
        "learner": {
            name: getattr(own, name)
            for name in (
                "class_names",
                "one_hot",
                "interval_ends",
                "start",
                "scale",
                "rate_is_open",
            )
        },
        "compile": own.model.get_compile_config() if is_frozen else None,
        "is_adapted": own.adapted is not None,
        "class_weights": list(class_weights.items()),
        "sites": len(names),
        "batch_rows": min(options.batch_size, max(training.values())),
        "everyones": np.sum(list(sizes.values()), axis=0)[:2].tolist(),
        "fill": learner.augmentation(statistics.stand_in(at_sites("inputs"), form["shape"])).fill
        if options.augmentation and "shape" in form
        else None,
        "visits": options.privacy
        and most_visits(
            names,
            options.clients_per_round or len(names),
            options.seed,
            0,
            options.privacy.settings.get("rounds") or options.rounds,
        ),
    }
    if form["examples"] == "texts":
        told = network.ask_all(names, {"kind": "tokens"}, functools.partial(_counts, length=1))
        agreement["tokens"] = max(told.values())[0]
    network.publish("training", wire.dumps(agreement))
    if backbone and backbone.method.normalize is True:
        (layer,) = (one for one in own.model.layers if isinstance(one, FeatureNormalization))
        classes = len(own.class_names) if backbone.method.head == recipes.CLASS_MEANS else 0
        # Where it may, it pools the sites' own figures, which rounds as a simulation does.
        sites = at_sites("features", bool(classes))
        groups = [names] if network.is_secure else [[name] for name in names]
        total = calibration.pool(
            statistics.features(dataclasses.replace(sites, names=one), layer.mean.shape[0], classes)
            for one in groups
        )
        calibration.apply(own.model, total)
        network.publish("calibration", wire.dumps(list(total)))
    network.publish("ready", b"")
    if is_frozen:
        sample = np.zeros((2, *own.model.inputs[0].shape[1:]), "float32")
    y = own.targets(np.resize(rows.y, len(sample)))
    return Prepared(AgreedSetup(task, x, own, class_weights), sizes, (sample, y), notes)
