"""What each site says of its data's form, and the one form that the server makes of those."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from federated.data import texts
from federated.data.rows import Rows
from tfgda import survival
from tfgda.data.tables import cells
from tfgda.data.tables.columns import EMPTY, Column
from tfgda.errors import InputError, some
from tfgda.runs.folder import versions
from tfgda.transfer import preprocessing

Form = dict[str, Any]
_LABELS = {"f": "a quantity", "V": "survival"}


def of(rows: Rows, rarest: int) -> Form:
    """A site's. Of a table, it names no class that it has under `rarest` rows of."""
    form: Form = {
        "release": versions()["tfgda"],
        "labels": _LABELS.get(rows.y.dtype.kind, "classes"),
    }
    classes, counts = np.unique(
        rows.y[: None if form["labels"] == "classes" else 0], return_counts=True
    )
    form["classes"] = classes[counts >= (rarest if rows.columns else 1)].tolist()
    form |= {
        "columns": [dataclasses.asdict(one) for one in rows.columns],
        "useless": dict(rows.useless),
    }
    if rows.columns or texts.are_texts(rows.x):
        return form | {"examples": "a table" if rows.columns else "texts"}
    low, high = preprocessing.extremes(rows.x)
    # Rounded outward, so that they are no example's own values.
    span = [float(np.floor(low)), float(np.ceil(high))]
    shape, pixels = list(rows.x.shape[1:]), rows.pixel_range and list(rows.pixel_range)
    return form | {
        "examples": f"arrays of shape {shape}",
        "shape": shape,
        "dtype": rows.x.dtype.str,
        "span": span,
        "pixel_range": pixels,
    }


def sound(form: Form) -> Form:
    """Raises one of `wire.DAMAGE` for anything but what `of` gives."""
    names = [form["release"], form["labels"], form["examples"], *form["useless"]]
    names += [text for one in form["columns"] for text in (Column(**one).name, one["kind"])]
    if not all(isinstance(one, str) for one in names) or not all(
        isinstance(one, str | int) for one in form["classes"]
    ):
        raise TypeError("a name is no text")
    if "shape" in form:
        np.broadcast_to(np.array(form["span"]).astype(form["dtype"])[0] + 0, form["shape"])
    return form


def _sides(values: Mapping[str, Any]) -> str | None:
    """Who has what, unless all have the same."""
    having = collections.defaultdict(list)
    for site, value in values.items():
        having[str(value)].append(site)
    return (
        " but ".join(f"{v} at {some(sites)}" for v, sites in having.items())
        if len(having) > 1
        else None
    )


def _columns(forms: Mapping[str, Form]) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for site, form in forms.items():
        for one in (*form["columns"], *({"name": n, "why": w} for n, w in form["useless"].items())):
            found[cells.name_key(one["name"])][site] = one
    agreed, faults = [], []
    for _, by_site in sorted(found.items()):
        usable = {site: one for site, one in by_site.items() if "kind" in one}
        if not usable:
            continue
        first = next(iter(usable.values()))
        kinds = {
            site: f"a {one.get('kind', 'category')}"
            for site, one in by_site.items()
            if one.get("why") != EMPTY
        }
        units = {site: f"in {one['unit']}" for site, one in usable.items() if one["unit"]}
        if lacking := [site for site in forms if site not in by_site]:
            faults.append(f"{first['name']!r} is missing at {some(lacking)}")
        elif sides := _sides(kinds) or _sides(units):
            faults.append(f"{first['name']!r} is {sides}")
        agreed.append(
            first | {"unit": next((one["unit"] for one in usable.values() if one["unit"]), None)}
        )
    if faults:
        raise InputError(
            f"The sites' columns differ: {'; '.join(faults[:20])}. Have those sites mend their "
            "tables, or name the columns in --drop_columns or --categorical_columns."
        )
    return agreed


def key_of(label: Any) -> str:
    return str(label).casefold()


def agreed(forms: Mapping[str, Form], positive_label: str | None, *, is_ruled: bool) -> Form:
    """`is_ruled` says whether the sites have made two classes by the `positive_label` already."""
    for name, remedy in (
        ("release", "Install one release of tfgda everywhere"),
        ("examples", "Give all sites data of one form"),
        ("labels", "Give --task"),
        ("pixel_range", "Save all images with 8 bits"),
    ):
        own = {"the server": versions()["tfgda"]} if name == "release" else {}
        if sides := _sides(own | {site: form.get(name) for site, form in forms.items()}):
            raise InputError(f"The sites differ in their {name}: {sides}. {remedy}.")
    first = next(iter(forms.values()))
    spelled = {key_of(one): one for form in reversed([*forms.values()]) for one in form["classes"]}
    are_numbers = all(isinstance(one, int) for one in spelled.values())
    classes = sorted(one if are_numbers else str(one) for one in spelled.values())
    is_ruled |= bool(positive_label and first["columns"]) and not (
        len(classes) == 2 and key_of(positive_label) in spelled
    )
    form: Form = first | {"columns": _columns(forms), "is_ruled": is_ruled, "useless": {}}
    form["classes"] = [0, 1] if is_ruled and first["labels"] == "classes" else classes
    if first["labels"] == "classes" and len(form["classes"]) < 2:
        raise InputError(
            f"The sites name {len(classes)} classes, and none of which they have few rows. Give "
            "them more data, or lower --rarest_category."
        )
    if "shape" in first:
        spans = np.array([one["span"] for one in forms.values()])
        form["span"] = [spans.min().item(), spans.max().item()]
        form["dtype"] = np.result_type(*(one["dtype"] for one in forms.values())).str
    return form


def columns_of(form: Form) -> list[Column]:
    return [Column(**one) for one in form["columns"]]


def stand_in_labels(form: Form, counts: Sequence[int] | None = None) -> np.ndarray:
    """Of the agreed kind; of classes, so many of each."""
    if form["labels"] == "classes":
        return np.repeat(form["classes"], 1 if counts is None else np.maximum(counts, 1))
    return np.ones(2, survival.OUTCOME if form["labels"] == "survival" else float)
