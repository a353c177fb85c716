"""Clients from folders, LEAF's JSON, tf.data, TFF's ClientData and keras.datasets."""

import collections
import json
from unittest import mock

import keras
import numpy as np
import pytest
from PIL import Image

import federated
import tfgda
from federated.data import sources
from federated.data.rows import Reading
from helpers import assert_same, classifier, population
from tfgda import InputError
from tfgda.data import keras_datasets
from tfgda_settings import values

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
pytestmark.append(pytest.mark.filterwarnings("ignore:The data's test split has no rows of b"))
ALL_TRAIN = {"test_share": 0, "validation_share": 0}


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow", reason="tf.data needs TensorFlow")


def images(root, *paths):
    for shade, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (9, 7), shade).save(root / path)


def test_a_folder_of_class_folders_for_each_client(tmp_path):
    names = "007/train/bus/1", "007/train/train/2", "007/test/bus/3", "b/Bus/4"
    images(tmp_path, *(f"unpacked/{name}.png" for name in names))
    data = federated.data.load(tmp_path, image_size=4, validation_share=0)
    assert data.class_names == ["bus", "train"]
    seen = [
        {i: (x[:, 0, 0, 0].tolist(), y.tolist()) for i, (x, y) in s.items()}
        for s in (data.train, data.test)
    ]
    assert seen == [{"007": ([0, 1], [0, 1]), "b": ([3], [0])}, {"007": ([2], [0])}]


def test_class_folders_have_no_clients_and_unclear_ones_are_refused(tmp_path):
    images(tmp_path, "flat/cat/1.png", "flat/dog/1.png", "deep/cat/a/1.png", "deep/dog/b/1.png")
    rows = sources.read(tmp_path / "flat", None, Reading())
    assert (rows.y.tolist(), rows.x.shape, rows.clients) == (["cat", "dog"], (2, 32, 32, 3), None)
    with pytest.raises(InputError, match="Set folders to clients or classes"):
        sources.read(tmp_path / "deep", None, Reading())
    for folders, labels in (("classes", ["cat", "dog"]), ("clients", ["a", "b"])):
        assert sources.read(tmp_path / "deep", None, Reading(folders=folders)).y.tolist() == labels


def test_an_npz_file_for_each_client(tmp_path):
    clients = population(9, 12)
    for id_, (x, y) in clients.items():
        np.savez(tmp_path / id_, x=x, y=y)
    assert_same(federated.data.load(tmp_path, **ALL_TRAIN).train, clients)


def test_leafs_folder_with_its_splits_and_its_raw_data(tmp_path):
    splits = {"train": population(9, 12), "test": population(3, 0), "all_data": population(5)}
    for split, clients in splits.items():
        (tmp_path / "data" / split).mkdir(parents=True)
        for id_, (x, y) in clients.items():
            content = {"users": [id_], "user_data": {id_: {"x": x.tolist(), "y": y.tolist()}}}
            (tmp_path / "data" / split / f"all_data_{id_}.json").write_text(json.dumps(content))
    data = federated.data.load(tmp_path, validation_share=0)
    assert_same([data.train, data.test], [splits["train"], {"a": splits["test"]["a"]}])
    (tmp_path / "bad.json").write_text('{"user_data": {"a": {"x": [[1], [2, 3]], "y": [0, 1]}}}')
    with pytest.raises(InputError, match="rows of one length"):
        federated.data.load(tmp_path / "bad.json")


class ClientData:
    """The part of TFF's class that readers use. TFF itself does not install beside Keras 3."""

    def __init__(self, datasets):
        self.client_ids, self.create_tf_dataset_for_client = list(datasets), datasets.get


def test_datasets_train_as_their_arrays_do(tf):
    clients, slices = population(5, 8, 6, 7), tf.data.Dataset.from_tensor_slices
    datasets = {
        "a": slices(clients["a"]),
        "b": slices(clients["b"]).batch(4, drop_remainder=True),
        "c": slices(collections.OrderedDict(zip("xy", clients["c"], strict=True))).batch(4),
        "d": slices(clients["d"]).filter(lambda *_: True),
    }
    results = []
    for given, held in ((clients, clients["a"]), (datasets, datasets["a"].batch(2))):
        simulation = federated.Simulation(classifier(), federated.FedAvg(), given, batch_size=4)
        history = simulation.fit(2, validation_data=held, verbose=0)
        results.append([simulation.get_weights(), history.history["val_loss"]])
    assert_same(*results)
    tff_like = ClientData({id_: datasets[id_] for id_ in "ac"})
    assert simulation.evaluate(tff_like) == simulation.evaluate({i: clients[i] for i in "ac"})
    with pytest.raises(InputError, match="never ends"):
        simulation.evaluate(datasets["a"].repeat())


def test_client_data_with_named_features(tf):
    clients = population(9, 12)
    named = {id_: {"v": x, "digit": y, "when": y} for id_, (x, y) in clients.items()}
    source = ClientData({id_: tf.data.Dataset.from_tensor_slices(f) for id_, f in named.items()})
    data = federated.data.load(source, label_column="digit", drop_columns=["when"], **ALL_TRAIN)
    assert_same(data.train, clients)
    with pytest.raises(InputError, match=r"no feature 'label'.*digit"):
        federated.data.load(source)


def test_a_damaged_sqlite_file_is_named(tmp_path):
    (tmp_path / "a.sqlite").write_text("not a database, though long enough to be one")
    with pytest.raises(InputError, match="cannot be read as a data set of TensorFlow Federated"):
        federated.data.load(tmp_path / "a.sqlite")


def test_every_name_of_keras_datasets_is_read_from_a_stand_in_for_its_download():
    assert set(keras_datasets.NAMES) == {n for n in vars(keras.datasets) if not n.startswith("_")}
    assert values.KERAS_DATASETS == keras_datasets.NAMES
    assert values.KERAS_IMAGES == keras_datasets.IMAGES

    def load(name, **behaviour):
        with mock.patch(f"keras.datasets.{name}.load_data", autospec=True, **behaviour):
            return tfgda.data.load(name)

    images = np.zeros((2, 32, 32, 3), "uint8"), np.array([[3], [5]], "uint8")
    assert load("cifar10", return_value=[images] * 2).test.y.tolist() == [3, 5]
    texts = np.array([[7], list(range(300))], object), np.array([0, 1])
    words = load("imdb", return_value=[texts] * 2).train.x
    assert words.tolist() == [[0] * 199 + [7], list(range(100, 300))]
    houses = np.ones((2, 13)), np.array([2.5, 3])
    assert load("boston_housing", return_value=[houses] * 2).train.y.tolist() == [2.5, 3]
    with pytest.raises(InputError, match="cannot fetch mnist: offline"):
        load("mnist", side_effect=Exception("offline"))
