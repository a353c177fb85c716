"""Predicts with a saved model, and scores that if the data has labels."""

import contextlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import keras
import numpy as np
import pandas as pd

from tfgda import footprint, keras_internals, loading, runs, saving
from tfgda.data.tables import cells, is_table
from tfgda.data.texts import Tokens
from tfgda.errors import InputError, check_count
from tfgda.outputs import probabilities, unweighted
from tfgda.predicting import hazards, inputs, labels, listed_inputs, several_labels, table_inputs
from tfgda.reports.figures import cell
from tfgda.reports.results import Results
from tfgda.runs import jobs
from tfgda.transfer import passes, preprocessing


def _load(path: Path) -> keras.Model:
    model = loading.load_model(path, compile=False)  # predicting needs no custom loss or metric
    model.loss = loading.stock_loss(path)
    ends = [getattr(model, name, None) or () for name in ("inputs", "outputs")]
    if list(map(len, ends)) != [1, 1] or len(model.outputs[0].shape) != 2:
        raise InputError(
            f"{path} must have one input, and one output with a row for each example. Load any "
            "other model with Keras, and call its predict."
        )
    return model


def _pixel_scale(model: keras.Model) -> str | None:
    """Of a model from elsewhere. Only its own rescaling of bytes, as by 1/255, gives it away."""
    layers = keras_internals.all_layers(model)
    factors = (one.scale for one in layers if isinstance(one, keras.layers.Rescaling))
    return "0 to 255" if 1 / 256 <= np.max(next(factors, 1)) <= 1 / 32 else None


def _inputs(
    model: keras.Model, path: Path, data: Any, batch_size: int, image_folder: Any, **of_tables: Any
) -> inputs.Inputs:
    takes, fitted = model.inputs[0].shape[1:], saving.table_encoding(path)
    if isinstance(data, str | os.PathLike) and data != "digits":
        if not (data := Path(data).expanduser()).exists():
            is_text = getattr(model, "tokenizer", None)
            kinds = (
                "a table, or a list of strings"
                if is_text
                else "images, a table, or an NPZ or NPY file"
            )
            raise InputError(f"There is no {data}. Give {kinds}.")
        data = data if data.is_file() and is_table(data) else str(data)
    roles = saving.roles(path)
    if tokenizer := getattr(model, "tokenizer", None):
        return listed_inputs.of_texts(data, tokenizer, roles, **of_tables)
    trained_on = saving.examples(path) or saving.Examples(takes, _pixel_scale(model))
    of_images = inputs.Images(trained_on, saving.pixel_range(path), preprocessing.squashes(model))
    if isinstance(data, Path | pd.DataFrame) and "image" in roles:
        return listed_inputs.of_images(data, of_images, roles, image_folder, **of_tables)
    if image_folder:
        raise InputError("--image_folder has no effect: no table lists images. Drop it.")
    if isinstance(data, Path | pd.DataFrame):
        return table_inputs.load(data, fitted, takes, **of_tables)
    if fitted is not None:
        raise InputError("The model was trained on a table. Give a CSV, Excel or Parquet file.")
    for name in filter(of_tables.get, of_tables):
        raise InputError(f"--{name} has no effect: the data is no table. Drop it.")
    found = inputs.load(data, of_images, takes)
    batch = min(batch_size, len(found.names)), *found.read(slice(1)).shape[1:]  # type: ignore[operator]
    footprint.check_batch(model, batch, training=False)
    return found


def _outputs(model: keras.Model, data: inputs.Inputs, batch_size: int) -> np.ndarray:
    if isinstance(data.read, Tokens):
        return passes.outputs(model, data.read, batch_size)
    batches = (
        data.read(slice(at, at + batch_size)) for at in range(0, len(data.names), batch_size)
    )
    dtype = model.inputs[0].dtype
    return np.concatenate([np.asarray(model.predict_on_batch(x.astype(dtype))) for x in batches])


def _listed(names: Sequence[str] | str) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _write(table: pd.DataFrame, output: Any) -> None:
    text = table.select_dtypes(exclude="number")
    safe = table.assign(**{name: column.map(cell) for name, column in text.items()})
    # A quantity may need all its digits, and a probability does not.
    exact = table.filter(regex="^(prediction|label$|time$)").select_dtypes("floating")
    safe = safe.assign(**{name: column.astype("str") for name, column in exact.items()})
    how: Any = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    is_path = isinstance(output, Path)
    with output.open("x", **how) if is_path else contextlib.nullcontext(output) as file:
        safe.rename(columns=cell).to_csv(
            file, index=False, float_format="%.6g", lineterminator="\n"
        )


def predict(
    run: Any,
    data: Any,
    output: str | os.PathLike[str] | IO[str] | None = None,
    *,
    label_column: str | None = None,
    id_columns: Sequence[str] | str = (),
    column_names: Sequence[str] | str = (),
    encoding: str | None = None,
    image_folder: str | os.PathLike[str] | None = None,
    batch_size: int = 64,
) -> pd.DataFrame:
    """Classes and probabilities, quantities or survival curves for new inputs: `tfgda-predict`.

    ```python
    predictions = tfgda.predict("runs/photos", "new_photos")
    ```

    Args:
        run: a run folder, the `Results` of one, or a `.keras` file. Of a job's several runs, it
            takes the best by validation.
        data: an image, a folder of images, a table, an NPZ or NPY file; or a DataFrame, `x` or
            `(x, y)`. For a text model, `x` is strings.
        output: a new CSV file to write, or an open one.
        label_column: of a table. By default the one that the model learned to predict.
        id_columns: those of a table to copy into the result. By default the client's, the
            group's, and any other that is no input and looks like an id.
        column_names: for a table without a header. By default those that the run was given.
        encoding: of a text table. By default UTF-8.
        image_folder: where the paths in a table start. By default beside the table.
        batch_size: how many inputs are read and scored at once.

    Returns:
        A row for each input. If the data has labels, it has a `label` column, and its
            `attrs["scores"]` are the accuracy and AUROC, the MAE and RMSE, or the C-index.
    """
    check_count("--batch_size", batch_size)
    if isinstance(output, str | os.PathLike):
        if (output := Path(output).expanduser()).exists():
            raise InputError(f"{output} exists already. Choose a new --output.")
        if not output.parent.is_dir():
            raise InputError(f"There is no folder {output.parent}. Create it, or change --output.")
    if not isinstance(run := run.path if isinstance(run, Results) else run, str | os.PathLike):
        raise InputError(f"Give a run folder or a .keras file, not a {type(run).__name__}.")
    path = runs.model_file(Path(run).expanduser())
    model, classes = _load(path), saving.class_names(path)
    if classes is None:
        classes = labels.classes_of(model)
    named = {"id_columns": _listed(id_columns), "column_names": _listed(column_names)}
    found = _inputs(
        model,
        path,
        data,
        batch_size,
        image_folder,
        label_column=label_column,
        encoding=encoding,
        **named,
    )
    with jobs.quietly(1):
        outputs = _outputs(model, found, batch_size)
    if getattr(model, "task", None) == "multilabel" and classes:
        table = several_labels.table(found, outputs, classes)
    elif ends := saving.interval_ends(path):
        table = hazards.table(found, outputs, ends)
    else:
        table = _scored(model, found, outputs, classes, saving.class_weights(path))
    for name, values in found.carried.items():
        table[f"input_{name}" if name in table else name] = values
    if found.cautions is not None:
        table["caution"] = found.cautions
        if marked := np.count_nonzero(found.cautions):
            warnings.warn(
                f"{marked:,} of {len(table):,} rows are unlike the training rows. The column "
                "'caution' says how.",
                stacklevel=2,
            )
    if output is not None:
        _write(table, output)
    return table


def _scored(
    model: keras.Model,
    data: inputs.Inputs,
    outputs: np.ndarray,
    classes: Sequence[str],
    weights: Sequence[float] | None,
) -> pd.DataFrame:
    table, outputs, chosen = _table(model, data, outputs, classes, weights)
    given = data.labels
    if given is None and classes and isinstance(data.names, list):
        given = labels.of_folders(data.names, classes)
    if given is not None:
        given = labels.as_column(given, len(table), classes)
        table["label"] = cells.as_written(given) if classes else cells.numbers(given)
        table.attrs["scores"] = labels.score(given, classes, outputs, chosen)
    return table


def _table(
    model: keras.Model,
    data: inputs.Inputs,
    outputs: np.ndarray,
    classes: Sequence[str],
    weights: Sequence[float] | None,
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """With the probabilities or quantities, and the number of each row's class."""
    columns: dict[str, Any] = {"input": list(data.names)}
    if not classes:
        names = [f"prediction_{at}" for at in range(outputs.shape[1])]
        columns |= dict(zip(names if names[1:] else ["prediction"], outputs.T, strict=True))
        return pd.DataFrame(columns), outputs, np.zeros(0, int)
    outputs = probabilities(model, outputs)
    # The class is the one that the run was scored on, which any weights are meant to sway.
    chosen, outputs = outputs.argmax(axis=1), unweighted(outputs, weights)
    classes = [*classes, *map(str, range(len(classes), outputs.shape[1]))]
    columns["class"] = np.array(classes)[chosen]
    columns["probability"] = outputs[np.arange(len(chosen)), chosen]
    columns |= {f"probability_{name}": own for name, own in zip(classes, outputs.T, strict=True)}
    return pd.DataFrame(columns), outputs, chosen
