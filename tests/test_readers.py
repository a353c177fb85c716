import gzip
import struct

import numpy as np
import pytest

from tfgda import InputError
from tfgda.data import load

pytestmark = pytest.mark.once
X = np.arange(6 * 2 * 3, dtype="uint8").reshape(6, 2, 3)
Y = np.array([0, 1, 2, 0, 1, 2], "uint8")


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def npz(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


@pytest.mark.parametrize(
    ("x", "y"),
    [("x", "y"), ("X_train", "Y_train"), ("train_images", "train_labels"), ("trainX", "trainY")],
)
def test_npz_names(tmp_path, x, y):
    data = load(npz(tmp_path, **{x: X, y: Y, "label_names": np.array(["a", "b", "c"])}))
    assert np.array_equal(data.train.x, X)
    assert data.train.y.tolist() == Y.tolist()
    assert data.test is data.validation is None


@pytest.mark.parametrize("labels", [Y[:, None], Y.astype(float), np.eye(3)[Y]])
def test_forms_of_labels(tmp_path, labels):
    data = load(npz(tmp_path, x_val=X, y_val=labels, x_test=X[:2], y_test=labels[:2]))
    assert data.validation.y.tolist() == Y.tolist()
    assert data.test.y.tolist() == [0, 1]


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}-{role}-idx{rank}-ubyte.gz",
        "{split}-{role}.idx{rank}-ubyte",
        "EMNIST-Letters-{split}-{role}-idx{rank}-ubyte.GZ",
    ],
)
def test_idx_folders(tmp_path, pattern):
    (tmp_path / "README").write_text("stray")
    for split, rows in (("train", 6), ("t10k", 2)):
        for role, array in (("images", X), ("labels", Y)):
            name, data = pattern.format(split=split, role=role, rank=array.ndim), idx(array[:rows])
            (tmp_path / name).write_bytes(
                gzip.compress(data) if name.lower().endswith("gz") else data
            )
            (tmp_path / f"._{name}").write_text("left by macOS")
    data = load(tmp_path)
    # EMNIST stores an image column by column.
    assert np.array_equal(data.train.x, X.swapaxes(1, 2) if "EMNIST" in pattern else X)
    assert data.test.y.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": X, "arr_1": Y}, "holds arr_0, arr_1, but"),
        ({"x": X, "y": Y, "x_test": X}, "each split needs inputs and labels"),
        ({"x": X, "images": X, "y": Y}, "both x and images"),
        ({"x": X, "y": Y[:4]}, "a row for each example"),
        ({"x": np.where(X == 13, np.nan, X), "y": Y}, "NaN or infinity in row 2"),
        ({"x": X, "y": Y / 2}, "holds 0.5"),
        ({"x": X, "y": Y.astype(object)}, "Python objects"),
    ],
)
def test_bad_npz(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(npz(tmp_path, **arrays))


def test_damaged_files_are_named(tmp_path):
    with pytest.raises(InputError, match="no IDX files"):
        load(tmp_path)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(Y))
    for content, message in [
        (idx(X)[:-1], "header promises 36 bytes"),
        (b"<html>", "does not start like one"),
        (struct.pack(">HBB2I", 0, 8, 2, 2**31, 2**31), "the limit is"),
    ]:
        (tmp_path / "train-images-idx3-ubyte").write_bytes(content)
        with pytest.raises(InputError, match=f"train-images-idx3-ubyte.*{message}"):
            load(tmp_path)
    path = npz(tmp_path, x=X, y=Y)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read as an NPZ file"):
        load(path)
