"""What each site says of its data's form, and the one form that the server makes of those."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from federated.data import texts
from federated.data.rows import Rows
from tfgda import survival
from tfgda.data.tables import cells
from tfgda.data.tables.columns import EMPTY, Column
from tfgda.errors import InputError, some
from tfgda.runs.folder import versions
from tfgda.transfer import preprocessing
from tfgda_settings import Federate

Form = dict[str, Any]
_FEW_CLASSES = 3
_LABELS = {"f": "a quantity", "V": "survival"}


def categories(cells: pd.DataFrame) -> dict[str, list[str]]:
    named = cells.select_dtypes("category").items()
    return {str(name): sorted(map(str, column.dropna().unique())) for name, column in named}


def of(rows: Rows, rarest: int) -> Form:
    """A site's. Of a table, it names no class that under `rarest` rows or groups have."""
    form: Form = {
        "release": versions()["tfgda"],
        "labels": _LABELS.get(rows.y.dtype.kind, "classes"),
    }
    form["classes"] = []
    if form["labels"] == "classes":
        counts = pd.Series(rows.persons).groupby(rows.y).nunique()
        form["classes"] = counts.index[counts >= (rarest if rows.columns else 1)].tolist()
    form |= {
        "columns": [dataclasses.asdict(one) for one in rows.columns],
        "useless": dict(rows.useless),
        "dropped": list(rows.dropped),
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
    names = [form["release"], form["labels"], form["examples"], *form["useless"], *form["dropped"]]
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
            "tables, or name the columns in --drop_columns."
        )
    return agreed


def key_of(label: Any) -> str:
    return str(label).casefold()


def _who_has(names: Mapping[str, Sequence[Any]]) -> str | None:
    return _sides({site: some(list(map(str, own)), 6) for site, own in names.items() if own})


def unshared(names: Mapping[str, Sequence[Any]], most: int) -> str | None:
    """Who has which names, if two sites have from two to `most` each, and none in common."""
    sets = [set(map(key_of, own)) - {""} for own in names.values()]
    pairs = itertools.combinations((own for own in sets if 2 <= len(own) <= most), 2)
    if all(first & second for first, second in pairs):
        return None
    return _who_has(names)


def _check_classes(forms: Mapping[str, Form]) -> None:
    """Sites that write one label in two ways would train on twice the classes."""
    named = {site: form["classes"] for site, form in forms.items() if form["classes"]}
    numbers, words = (
        {key_of(one) for own in named.values() for one in own if isinstance(one, kind)}
        for kind in (int, str)
    )
    if unshared(named, _FEW_CLASSES) or (numbers and words and not numbers & words):
        sides = _who_has(named)
        raise InputError(f"The sites' labels differ: {sides}. Have all sites write them alike.")


def _check_names(
    forms: Mapping[str, Form], options: Federate, classes: Sequence[Any], *, is_ruled: bool
) -> None:
    """A site cannot tell a mistyped name from one that only others have."""
    dropped = {cells.name_key(name) for form in forms.values() for name in form["dropped"]}
    for name in (one for one in options.drop_columns if cells.name_key(one) not in dropped):
        raise InputError(f"No site has a column {name!r}. Correct --drop_columns.")
    rule, known = options.positive_label, set(map(key_of, classes))
    if not rule or is_ruled or not classes:
        return
    words = {key_of(rule)} | {key_of(word.strip()) for word in rule.split(",")}
    if not known & words or known <= words:
        raise InputError(
            f"--positive_label={rule} does not part the sites' classes, which are "
            f"{some(list(map(str, classes)), 20)}. Give some of those."
        )


def agreed(forms: Mapping[str, Form], options: Federate, *, is_ruled: bool) -> Form:
    """`is_ruled` says whether the sites have made two classes by `positive_label` already."""
    positive_label = options.positive_label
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
    _check_classes(forms)
    _check_names(forms, options, classes, is_ruled=is_ruled)
    if first["labels"] == "classes" and len(classes) < 2:
        raise InputError(
            f"The sites report {len(classes)} of the two or more classes that training needs. A "
            "site leaves out those of under --rarest_category rows. Lower that, or check the label."
        )
    is_ruled |= bool(positive_label and first["columns"]) and not (
        len(classes) == 2 and key_of(positive_label) in spelled
    )
    form: Form = first | {
        "columns": _columns(forms),
        "is_ruled": is_ruled,
        "useless": {},
        "dropped": [],
    }
    form["classes"] = [0, 1] if is_ruled and first["labels"] == "classes" else classes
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
