"""Scores the inputs and writes the table."""

import contextlib
import csv
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tfgda
from tfgda import InputError, loading, runs, saving
from tfgda.outputs import probabilities, unweighted

from .. import footprint
from ..reporting import cell
from . import inputs
from .options import Options


def _model_file(run: Path) -> Path:
    if run.is_file() or (run / "model.keras").exists():
        return run if run.is_file() else run / "model.keras"
    try:
        best = runs.best_of(json.loads((run / "summary.json").read_bytes())["runs"])
    except (OSError, ValueError, KeyError) as error:
        if (run / "checkpoint").exists():
            raise InputError(f"{run} is not finished. Repeat its command to resume it.") from error
        inner = next(run.glob("*/seed_*/model.keras"), None)
        remedy = f"one of its runs, such as {inner.parent}" if inner else "a folder that has one"
        raise InputError(f"{run} has no model.keras. Give {remedy}.") from error
    reason = "the best by validation" if "val_loss" in best else "the first run"
    print(f"Using {best['folder']}, {reason}.", file=sys.stderr)
    return run / best["folder"] / "model.keras"


def _rows(
    model: keras.Model, path: Path, data: inputs.Inputs, batch_size: int
) -> Iterator[list[str]]:
    names, weights = tfgda.class_names(path), saving.class_weights(path)
    if names:
        yield ["input", "class", "probability", *(f"probability_{name}" for name in names)]
    else:
        yield ["input", "prediction"]
    for start in range(0, len(data.names), batch_size):
        rows = slice(start, start + batch_size)
        outputs = np.asarray(model.predict_on_batch(data.read(rows).astype(model.inputs[0].dtype)))
        scores = probabilities(model, outputs) if names else outputs
        # The class is the one that the run was scored on, which any weights are meant to sway.
        chosen, scores = scores.argmax(axis=1), unweighted(scores, weights)
        for name, index, row in zip(data.names[rows], chosen, scores, strict=True):
            best = [cell(names[index]), f"{row[index]:.6g}"] if names else []
            yield [cell(name), *best, *(f"{value:.6g}" for value in row)]


def run(options: Options) -> None:
    path = _model_file(Path(options.run))
    model = loading.load_model(path)
    if tfgda.class_names(path) is None:
        raise InputError(f"{path} does not know its classes. Give the model.keras of a run folder.")
    takes = model.inputs[0].shape[1:]
    if (columns := tfgda.table_encoding(path)) is not None:
        columns.column_names = options.column_names or columns.column_names
        data = inputs.of_table(options.data, columns, options.encoding)
    elif options.encoding is not None or options.column_names:
        flag = "--column_names" if options.column_names else "--encoding"
        raise InputError(f"{flag} has no effect: the model was not trained on a table. Drop it.")
    else:
        trained_on = saving.examples(path) or saving.Examples(takes, "0 to 255")
        data = inputs.load(options.data, trained_on, takes, saving.pixel_range(path))
        batch = min(options.batch_size, len(data.names)), *data.read(slice(1)).shape[1:]
        footprint.check_batch(model, batch, training=False)
    # Held back until it is whole, so that a damaged image leaves no half of a table.
    text: Any = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    with tempfile.TemporaryFile("w+", **text) as table:
        csv.writer(table, lineterminator="\n").writerows(
            _rows(model, path, data, options.batch_size)
        )
        table.seek(0)
        stdout = contextlib.nullcontext(sys.stdout)
        with options.output.open("x", **text) if options.output else stdout as file:
            shutil.copyfileobj(table, file)
    if options.output:
        print(f"Wrote {len(data.names):,} predictions to {options.output}")
