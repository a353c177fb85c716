"""The preset: eight tasks, as settings of `federated.federate`, each a few seconds on one core.

The data's folder holds `fashion_mnist.npz` and `cifar10.npz` (x_train, y_train, x_test, y_test),
`omniglot.npz` (x, alphabet, drawer), `fsdd.npz` (x as mel spectrograms, digit, speaker),
`shakespeare.csv` (role, text), `heart.csv` (UCI's four hospitals, with a column `hospital`), and
`flowers.csv` (path, label, photographer_id) beside the photos that it lists.
"""

import functools
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import layers
from PIL import Image

import tfgda
from tfgda.transfer.halves import halves

#: AdaStride's rules were chosen on these. All but the last were named beforehand.
DESIGN = ("fashion_1", "fashion_10", "cifar", "shakespeare", "flowers")
TITLES = {
    "fashion_1": "Fashion 1%",
    "fashion_10": "Fashion 10%",
    "cifar": "CIFAR-10",
    "shakespeare": "Shakespeare",
    "flowers": "flowers",
    "omniglot": "Omniglot",
    "spoken_digits": "spoken digits",
    "heart": "heart",
}
#: What each rival may try. The command's default is first.
RATES = dict.fromkeys(TITLES, (0.1, 0.3, 0.03, 1.0)) | {
    "shakespeare": (2.0, 6.0, 0.6, 20.0),
    "flowers": (0.1, 0.03, 0.01, 0.3),
    "heart": (0.1, 0.03, 0.01, 0.3),
}


def small_cnn(shape: tuple[int, ...], classes: int, mean: float, deviation: float) -> keras.Model:
    """Two convolutions of 32 maps, the first strided and the second pooled, and 128 units."""
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Rescaling(1 / deviation, -mean / deviation),
            layers.Reshape((*shape[:2], -1)),
            layers.Conv2D(32, 5, strides=3, activation="relu"),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dense(classes),
        ]
    )


def _by_client(x: np.ndarray, y: np.ndarray, owners: np.ndarray) -> dict[str, Any]:
    return {str(one): (x[owners == one], y[owners == one]) for one in np.unique(owners)}


def _images(path: Path, label: str, client: str) -> dict[str, Any]:
    with np.load(path) as arrays:
        x, y, owners = arrays["x"], arrays[label].astype("int32"), arrays[client]
    scale = round(float(x.mean())), round(float(x.std()))
    model = functools.partial(small_cnn, x.shape[1:], int(y.max()) + 1, *scale)
    return {"data": _by_client(x, y, owners), "model": model}


def _flowers(folder: Path) -> dict[str, Any]:
    """The frozen backbone's features, which are computed once and not in each run."""
    listed, kept = pd.read_csv(folder / "flowers.csv"), folder / "flowers_features.npy"
    if not kept.exists():
        photos = np.stack([Image.open(folder / p).resize((128, 128)) for p in listed["path"]])
        backbone = tfgda.load_pretrained("hf://timm/resnet18.a1_in1k", image_size=128)
        model = tfgda.adapt(backbone, num_classes=5)
        np.save(kept, halves(model)[0].predict(photos, verbose=0))
    y = pd.factorize(listed["label"], sort=True)[0].astype("int32")
    return _by_client(np.load(kept), y, listed["photographer_id"].to_numpy(str))


def settings(task: str, folder: Path) -> dict[str, Any]:
    """All that is left out has the command's default."""
    fashion = {"data": str(folder / "fashion_mnist.npz"), "alpha": 0.03}
    match task:
        case "fashion_1":
            own = fashion | {"clients_per_round": 1, "rounds": 400}
        case "fashion_10":
            own = fashion | {"local_epochs": 1, "rounds": 120}
        case "cifar":
            model = functools.partial(small_cnn, (32, 32, 3), 10, 121, 64)
            own = {"data": str(folder / "cifar10.npz"), "model": model}
            own |= {"local_epochs": 1, "rounds": 60}
        case "flowers":
            own = {"data": _flowers(folder), "model": "linear"}
            own |= {"clients_per_round": 20, "rounds": 100}
        case "omniglot":
            own = _images(folder / "omniglot.npz", "alphabet", "drawer")
            own |= {"clients_per_round": 5, "local_epochs": 1, "rounds": 40}
        case "spoken_digits":
            own = _images(folder / "fsdd.npz", "digit", "speaker")
            own |= {"local_epochs": 2, "rounds": 24}
        case "shakespeare":
            own = {"data": str(folder / "shakespeare.csv"), "client_column": "role"}
            own |= {"text_column": "text", "model": functools.partial(tfgda.models.gru, units=64)}
            own |= {"rounds": 80}
        case "heart":
            # Its best round by validation is kept, so each round is scored.
            own = {"data": str(folder / "heart.csv"), "client_column": "hospital", "model": "mlp"}
            own |= {"label_column": "num", "positive_label": ">0", "baselines": False}
            return own | {"categorical_columns": "cp,restecg", "rounds": 30}
    return own | {"validation_freq": own["rounds"] // 4}
