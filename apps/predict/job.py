"""Scores the inputs and writes the table."""

import contextlib
import csv
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from scipy import special

import tfgda
from tfgda import InputError, runs, saving

from . import inputs
from .options import Options


def _model_file(run: Path) -> Path:
    if run.is_file() or (run / "model.keras").exists():
        return run if run.is_file() else run / "model.keras"
    try:
        best = runs.best_of(json.loads((run / "summary.json").read_bytes())["runs"])
    except (OSError, ValueError, KeyError) as error:
        inner = next(run.glob("*/seed_*/model.keras"), None)
        remedy = f"one of its runs, such as {inner.parent}" if inner else "a folder that has one"
        raise InputError(f"{run} has no model.keras. Give {remedy}.") from error
    reason = "the best by validation accuracy" if "val_accuracy" in best else "the first run"
    print(f"Using {best['folder']}, {reason}.", file=sys.stderr)
    return run / best["folder"] / "model.keras"


def _probabilities(model: keras.Model, outputs: np.ndarray) -> np.ndarray:
    outputs = outputs.astype("float64")
    logits = isinstance(model, tfgda.AdaptedModel) or getattr(model.loss, "from_logits", False)
    if logits or not saving.are_probabilities(outputs):
        single = outputs.shape[1] == 1
        outputs = special.expit(outputs) if single else special.softmax(outputs, axis=1)
    return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs


def _text(value: Any) -> str:
    """Marks what a spreadsheet would run as a formula."""
    text = str(value)
    return f"'{text}" if re.match(r"[=@\t\r]|[+-](?![\d.]*$)", text) else text


def _rows(
    model: keras.Model, names: list[str], data: inputs.Inputs, batch_size: int
) -> Iterator[list[str]]:
    yield ["input", "class", "probability", *(f"probability_{name}" for name in names)]
    for start in range(0, len(data.names), batch_size):
        rows = slice(start, start + batch_size)
        x = data.read(rows).astype(model.inputs[0].dtype)
        scores = _probabilities(model, np.asarray(model.predict_on_batch(x)))
        for name, row in zip(data.names[rows], scores, strict=True):
            numbers = (f"{value:.6g}" for value in (row.max(), *row))
            yield [_text(name), _text(names[row.argmax()]), *numbers]


def run(options: Options) -> None:
    path = _model_file(Path(options.run))
    model = saving.load_model(path)
    if (names := tfgda.class_names(path)) is None:
        raise InputError(f"{path} does not know its classes. Give the model.keras of a run folder.")
    takes = model.inputs[0].shape[1:]
    data = inputs.load(
        options.data, saving.examples(path) or saving.Examples(takes, "0 to 255"), takes
    )
    # Held back until it is whole, so that a damaged image leaves no half of a table.
    text: Any = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    with tempfile.TemporaryFile("w+", **text) as table:
        csv.writer(table, lineterminator="\n").writerows(
            _rows(model, names, data, options.batch_size)
        )
        table.seek(0)
        stdout = contextlib.nullcontext(sys.stdout)
        with options.output.open("x", **text) if options.output else stdout as file:
            shutil.copyfileobj(table, file)
    if options.output:
        print(f"Wrote {len(data.names):,} predictions to {options.output}")
