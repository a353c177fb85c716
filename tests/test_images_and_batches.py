import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tfgda import InputError
from tfgda.data import StratifiedBatches, load_images

pytestmark = pytest.mark.once


def write(root, *names, colour="red", mode="RGB", size=(8, 8)):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new(mode, size, colour).save(root / name)


def test_images_as_users_have_them(tmp_path):
    write(tmp_path, "b/grey.PNG", colour=100, mode="L", size=(30, 9))
    write(tmp_path, "b/deep.tif", colour=100 * 257, mode="I;16")
    write(tmp_path, "b/more/clear.png", colour=(0, 0, 0, 155), mode="RGBA")
    write(tmp_path, "b/print.JPEG", colour=(155, 155, 155, 0), mode="CMYK", size=(99, 200))
    write(tmp_path, ".ipynb_checkpoints/old.png")
    upright = np.zeros((16, 16, 3), "uint8")
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned a quarter clockwise
    (tmp_path / "a").mkdir()
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a/phone.jpg", exif=exif, quality=100)
    for stray in ("a/.DS_Store", "a/._phone.jpg", "a/Thumbs.db", "a/notes.txt"):
        (tmp_path / stray).write_text("not an image")
    with pytest.warns(UserWarning, match=r"kind: \S*notes.txt\.$"):
        x, y = load_images(tmp_path, 16).train
    assert y.tolist() == ["a", "b", "b", "b", "b"]
    np.testing.assert_allclose(x[0].astype(int), upright, atol=3)
    np.testing.assert_allclose(x[1:].astype(int), np.full((4, 16, 16, 3), 100), atol=2)


def test_split_folders_are_told_from_classes_with_their_names(tmp_path):
    write(tmp_path, "splits/zip/Train/a/1.png", "splits/zip/VAL/a/1.png", "splits/zip/test/a/1.png")
    assert [split.y.tolist() for split in load_images(tmp_path / "splits", 4)] == [["a"]] * 3
    write(tmp_path, "kaggle/training_set/training_set/a/1.png", "kaggle/seg_test/b/1.png")
    data = load_images(tmp_path / "kaggle", 4)
    assert (data.train.y.tolist(), data.test.y.tolist()) == (["a"], ["b"])
    write(tmp_path, "flat/train/cat.1.png", "flat/test/1.png")
    with pytest.raises(InputError, match="no class folders"):
        load_images(tmp_path / "flat", 4)
    write(tmp_path, "vehicles/bus/1.png", "vehicles/train/1.png")
    assert load_images(tmp_path / "vehicles", 4).train.y.tolist() == ["bus", "train"]


def test_damaged_images_and_empty_classes_are_named(tmp_path):
    write(tmp_path, "a/fine.png", "a/cut.jpg", size=(300, 300))
    (tmp_path / "a/cut.jpg").write_bytes((tmp_path / "a/cut.jpg").read_bytes()[:900])
    (tmp_path / "a/page.png").write_text("<html>")
    x = load_images(tmp_path, 4).train.x
    for read in (x.check, lambda: x[:]):
        with pytest.raises(InputError, match=r"cut.jpg \(.*truncated.*page.png \(not an image"):
            read()
    (tmp_path / "b").mkdir()
    with pytest.raises(InputError, match=r"No images in \S*b, and a class"):
        load_images(tmp_path, 4)
    with pytest.raises(InputError, match="no class folders"):
        load_images(tmp_path / "a", 4)


SIZES = st.lists(st.integers(1, 40), min_size=1, max_size=5)


@given(SIZES, st.integers(1, 20))
def test_an_epoch_has_each_row_once_and_each_batch_has_its_shares(sizes, batch_size):
    y = np.repeat(np.arange(len(sizes)), sizes)
    batches = list(StratifiedBatches(np.arange(len(y)), y, batch_size))
    assert sorted(np.concatenate([rows for rows, _ in batches])) == list(range(len(y)))
    shares = np.array(sizes) / len(y)
    for rows, labels in batches:
        assert (y[rows] == labels).all()
        error = np.bincount(labels, minlength=len(sizes)) - shares * len(labels)
        assert (np.abs(error) <= 1 + shares * len(sizes)).all()


@given(SIZES)
def test_balanced_batches_hold_equally_many_of_each_class(sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    for _, labels in StratifiedBatches(y, y, 3 * len(sizes), balanced=True, steps=20):
        assert np.bincount(labels).tolist() == [3] * len(sizes)


def test_epochs_differ_and_steps_run_through_them():
    x, y = np.arange(30), np.eye(3)[np.arange(30) % 3]
    batches, epochs = StratifiedBatches(x, y, 7, seed=1), []
    for _ in range(2):
        epochs.append([row for rows, _ in batches for row in rows])
        batches.on_epoch_end()
    assert epochs[0] != epochs[1]
    stream = [row for rows, _ in StratifiedBatches(x, y, 12, steps=5, seed=1) for row in rows]
    assert stream == epochs[0] + epochs[1]
