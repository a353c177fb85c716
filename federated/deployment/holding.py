"""A site's rows, and what it makes of them as the server's files arrive."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

import tfgda
from federated import calibration, trees
from federated.data import giveaways, holding_out, sources, texts
from federated.data.rows import Reading, Rows, SiteReading
from federated.deployment import forms, preparing, terms, wire
from federated.deployment.assembled import AgreedSetup, AgreedTask
from federated.deployment.invitations import Invitation
from federated.experiment import task
from federated.experiment.learner import Learner
from federated.experiment.task import Deal
from tfgda import loading, survival
from tfgda.data.checks import check_numbers
from tfgda.data.tables.encoding import TableEncoding
from tfgda.errors import InputError
from tfgda.transfer import passes, preprocessing
from tfgda.transfer.halves import halves
from tfgda_settings import Federate


class Source:
    """A site's data, read as its invitation says. `own` are the site's settings of the reading."""

    def __init__(
        self, invitation: Invitation, options: Federate, data: Any, test_data: Any, **own: Any
    ) -> None:
        self.name, self.options, self._data = invitation.site, options, (data, test_data)
        given = {
            n: invitation.terms["reading"].get(n)
            for n in ("text_column", "image_column", "image_size", "squash")
        }
        if not sources.reads_images(data, given["image_column"], options.label_column):
            given |= {"image_size": None, "squash": False}
        # A site's table may well name the site.
        dropped = (
            [*options.drop_columns, *filter(None, [options.client_column])]
            if options.label_column or options.time_column
            else []
        )
        task_ = (
            "classification" if options.positive_label and options.label_column else options.task
        )
        own = {name: value for name, value in own.items() if value}
        self._how: Reading = dataclasses.replace(
            task.reading(options, None),
            client_column=None,
            drop_columns=dropped,
            task=task_,
            **given,
            **own,
        )
        self.rows = self._read(SiteReading(preparing.is_ruled(options)))
        self.form = forms.of(self.rows, options.rarest_category or 1)

    @functools.cached_property
    def giveaways(self) -> list[str]:
        rows = self.rows
        return list(giveaways.find(rows, [np.flatnonzero(rows.split == 0)])) if rows.columns else []

    @functools.cached_property
    def digest(self) -> str:
        x = self.rows.x
        inputs = pd.util.hash_pandas_object(x).to_numpy() if self.rows.columns else x
        parts = (
            (inputs.astype(str) if inputs.dtype == object else inputs),
            self.rows.y,
            self.rows.split,
        )
        return trees.digest([*parts, *([] if self.rows.groups is None else [self.rows.groups])])

    def _read(self, how: SiteReading) -> Rows:
        rows = sources.read(*self._data, dataclasses.replace(self._how, site=how))
        rows = texts.prepared(rows) if texts.are_texts(rows.x) else rows
        if isinstance(rows.x, dict) or rows.is_language:
            raise InputError("A site needs examples of one feature, with labels. Give other data.")
        if not (rows.columns or texts.are_texts(rows.x)):
            check_numbers(rows.x, "the data")
        return dataclasses.replace(rows, clients=np.full(len(rows.y), self.name, object))

    def agreed(self, form: forms.Form) -> tuple[Rows, Deal]:
        """In the form of all sites, and split as a simulation would split them."""
        rows = self.rows
        if rows.columns:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # the first reading gave those
                rows = self._read(SiteReading(form["is_ruled"], forms.columns_of(form)))
        rows = dataclasses.replace(rows, roles=preparing.roles_of(self.options, form))
        if "dtype" in form:
            rows = dataclasses.replace(rows, x=rows.x.astype(form["dtype"], copy=False))
        if form["classes"]:
            rows = _of_classes(rows, form["classes"])
        assert rows.clients is not None
        shares = self.options.test_share, self.options.validation_share
        split = holding_out.split_within(rows, rows.clients, *shares, 0, apart=True)
        return rows, Deal(*holding_out.by_client(rows.clients, split))


def _of_classes(rows: Rows, classes: list[Any]) -> Rows:
    known, (own, at) = (
        {forms.key_of(one): i for i, one in enumerate(classes)},
        np.unique(rows.y, return_inverse=True),
    )
    numbers = np.array([known.get(forms.key_of(one), -1) for one in own])[at]
    if not (kept := numbers >= 0).all():
        warnings.warn(
            f"Left out {(~kept).sum():,} rows of classes that are rare at every site.", stacklevel=2
        )
        names = ("x", "split", "clients", "groups", "origin", "person_ids")
        rows = dataclasses.replace(
            rows, **{n: v[kept] for n in names if (v := getattr(rows, n)) is not None}
        )
    return dataclasses.replace(rows, y=np.array(classes)[numbers[kept]])


class Holding:
    """`file` gives the path of the server's file that has a role."""

    def __init__(self, source: Source, file: Callable[[str], Path]) -> None:
        self.source, self._file, self.name = source, file, source.name
        self.form = wire.loads(file("form").read_bytes())
        self.rows, self.deal = source.agreed(self.form)
        self._is_calibrated = False

    def part(self, name: str) -> np.ndarray:
        return task.all_of(getattr(self.deal, name))

    @property
    def seen(self) -> np.ndarray:
        """The rows whose statistics may leave. Under privacy no training row is among them."""
        return self.part("validation" if self.source.options.privacy else "train")

    @functools.cached_property
    def agreement(self) -> dict[str, Any]:
        return wire.loads(self._file("training").read_bytes())

    @functools.cached_property
    def _model(self) -> keras.Model:
        with keras.saving.custom_object_scope({"loss": survival.loss}):
            return loading.load_model(self._file("model"))

    @functools.cached_property
    def tokens(self) -> Any:
        numbers = self.rows.origin
        assert numbers is not None
        return preprocessing.text_tokenizer(self._model).tokens(
            self.rows.x, lambda at: f"row {numbers[at]}"
        )

    @functools.cached_property
    def setup(self) -> AgreedSetup:
        agreed, rows, whole = self.agreement, self.rows, self._model
        encoding, model, x = None, whole, rows.x
        if rows.columns:
            encoding = TableEncoding.from_config(agreed["encoding"])
            encoding.column_names, encoding.roles = rows.column_names, rows.roles
            x = encoding.apply(rows.x)
        elif "tokens" in agreed:  # all as long as in a simulation, where dropout goes by position
            padding, x = preprocessing.text_tokenizer(whole).padding, self.tokens[:]
            x = np.pad(x, [(0, 0), (0, agreed["tokens"] - x.shape[1])], constant_values=padding)
            rows = dataclasses.replace(rows, x=x)
        if agreed["compile"]:  # the backbone is frozen
            extractor, model = halves(whole)
            model.compile_from_config(agreed["compile"])
            x = passes.outputs(extractor, self.tokens if "tokens" in agreed else x)
        options = terms.settled(self.source.options, agreed["settled"])
        own = Learner(model, adapted=whole if agreed["is_adapted"] else None, **agreed["learner"])
        found = AgreedTask(options, rows, self.deal, self.form, agreed["counts"], encoding)
        return AgreedSetup(found, x, own, dict(agreed["class_weights"]))

    def calibrate(self) -> None:
        if not self._is_calibrated:
            report = calibration.Report(*wire.loads(self._file("calibration").read_bytes()))
            calibration.apply(self.setup.learner.model, report)
            self._is_calibrated = True

    def augmentation(self) -> keras.Layer | None:
        if self.agreement["fill"] is None:
            return None
        layer = tfgda.layers.MirrorAndShift(fill=self.agreement["fill"])
        layer.build((None, *self.setup.x.shape[1:]))
        return layer
