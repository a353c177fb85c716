"""Runs on separate machines beside their simulations. `make test` runs a few, and this script all.

PYTHONPATH=tests/transfer python tests/deployment/equality.py [CASE ...]
"""

import os
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from PIL import Image

import federated
import sites
import tiny_encoders
from federated.algorithms.base import Algorithm, gossips
from tfgda import runs
from tfgda_settings import Federate
from tfgda_settings.federate_checks import ALGORITHMS


def _with_outcomes(name, table):
    days = np.random.default_rng(len(table)).exponential(np.exp(7 - table["age"] / 20)).round(1)
    return table.assign(days=days + 1)


def table(folder):
    return sites.write_tables(folder / "data"), {"label_column": "ill", "rarest_category": 5}


def quantity(folder):
    return table(folder)[0], {"label_column": "dose", "rarest_category": 5}


def survival(folder):
    data = sites.write_tables(folder / "data", change=_with_outcomes)
    return data, {"time_column": "days", "event_column": "ill", "rarest_category": 5}


def images(folder):
    (data := folder / "data").mkdir()
    for seed, name in enumerate(sites.NAMES):
        y = np.arange(30 + 9 * seed) % 3
        noise = np.random.default_rng(seed).integers(200, size=(len(y), 16, 16, 3))
        x = (noise + 20 * np.eye(3)[y, None, None]).astype("uint8")
        np.savez(data / f"{name}.npz", x=x, y=y)
    return data, {}


def photos(folder):
    """Each site has a folder for each class."""
    data = images(folder)[0]
    for path in sorted(data.iterdir()):
        with np.load(path) as own:
            for at, (x, y) in enumerate(zip(own["x"], own["y"], strict=True)):
                (kind := data / path.stem / "abc"[y]).mkdir(parents=True, exist_ok=True)
                Image.fromarray(x).save(kind / f"{at:03}.png")
        path.unlink()
    return data, {"backbone": tiny_encoders.dinov2(folder / "dino")}


def features(folder):
    data, settings = images(folder)
    layers = keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(8, 3, activation="relu")
    ends = keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(5)
    keras.Sequential([keras.Input((16, 16, 3)), *layers, *ends]).save(folder / "backbone.keras")
    return data, settings | {"backbone": folder / "backbone.keras"}


def texts(folder):
    (data := folder / "data").mkdir()
    for seed, name in enumerate(sites.NAMES):
        rng = np.random.default_rng(seed)
        words = [rng.choice(tiny_encoders.WORDS, 5 + seed + at % 2) for at in range(40)]
        liked = [int(tiny_encoders.WORDS.index(own[0]) < 5) for own in words]
        frame = pd.DataFrame({"text": map(" ".join, words), "liked": liked})
        frame.to_csv(data / f"{name}.csv", index=False)
    backbone = tiny_encoders.bert(folder / "bert")
    return data, {"text_column": "text", "label_column": "liked", "backbone": backbone}


def _has_server(name):
    return not gossips(Federate.read({"algorithm": name}).algorithm[0].build(Algorithm))


# The rate is low so that the last round is the best, and is the one that is compared.
MLP = {"model": "mlp", "rounds": 4, "clients_per_round": 2, "learning_rate": 0.02}
_OF_ALL = MLP | {"clients_per_round": 3}
_LORA = {"lora": 2, "rounds": 3}
CASES = {
    **{
        name: (texts, _LORA | {"algorithm": name})
        if "lora" in name
        else (table, MLP | {"algorithm": name})
        for name in ALGORITHMS
        if _has_server(name)
    },
    "scaffold_m": (table, MLP | {"algorithm": "scaffold_m", "local_steps": 5}),
    "easgd": (table, _OF_ALL | {"algorithm": "easgd"}),
    "overlap_local_sgd": (table, _OF_ALL | {"algorithm": "overlap_local_sgd"}),
    "fedbn": (table, MLP | {"normalization": "batch", "local_layers": "BatchNormalization"}),
    "adam": (table, MLP | {"optimizer": "adam", "learning_rate": 1e-3}),
    "median": (table, _OF_ALL | {"aggregator": "median", "compression": "top_k(share=0.2)"}),
    "quantize": (table, MLP | {"aggregator": "norm_bound(norm=0.1)", "compression": "quantize"}),
    "secure sum": (table, MLP | {"algorithm": "scaffold", "aggregator": "secure_sum"}),
    "default": (table, {"rounds": 5}),
    "masked linear": (table, {"model": "auto", "rounds": 2, "aggregator": "secure_sum"}),
    "own rate": (images, {"rounds": 4}),
    "linear": (table, {"model": "linear"}),
    "quantity": (quantity, {"rounds": 5}),
    "survival": (survival, {"rounds": 5}),
    "cnn": (images, {"model": "cnn", "rounds": 2, "local_epochs": 1, "augmentation": True}),
    "frozen": (features, {"rounds": 3}),
    "entame": (features, {"rounds": 3, "method": "entame"}),
    "photos": (photos, {"rounds": 3}),
    "lora on photos": (photos, _LORA),
    "frozen on texts": (texts, {"rounds": 3}),
}


def run(case, pool, folder):
    """The run folders of the server and of the simulation."""
    make, own = CASES[case]
    data, settings = make(folder)
    settings |= own
    for future in pool.run(folder / "served", data, **settings)[1].values():
        future.result()
    federated.federate(
        data, output_dir=folder / "simulated", baselines=False, verbose=0, **settings
    )
    return folder / "served", folder / "simulated"


def main():
    pool, worst = sites.Sites(), 0.0
    with tempfile.TemporaryDirectory() as root:
        os.environ["XDG_STATE_HOME"] = root
        for case in sys.argv[1:] or CASES:
            (folder := Path(root, case)).mkdir()
            pair = run(case, pool, folder)
            worst = max(worst, distance := sites.distance(*pair))
            summaries = list(map(runs.read_summary, pair))
            losses = " and ".join(f"{one['test_loss']:.6f}" for one in summaries)
            round_ = summaries[0]["scored_round"]
            print(f"{case}: {distance:.1e} apart in round {round_}, test loss {losses}", flush=True)
        pool.close()
    sys.exit(int(worst > 1e-5))


if __name__ == "__main__":
    main()
