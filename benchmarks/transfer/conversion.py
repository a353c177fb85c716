"""Each converted encoder's features beside those of its source, in the Transformers library.

python benchmarks/transfer/conversion.py PYTHON_WITH_TRANSFORMERS
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np

import tfgda
from tfgda.transfer.halves import halves

TEXTS = np.array(["My card hasn't arrived.", "Où est le café? It costs £3.50 😀, I think.", "Hi"])
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": None,
    "distilbert/distilbert-base-uncased": None,
    "google-bert/bert-base-uncased": None,
    "FacebookAI/roberta-base": None,
    "facebook/dinov2-small": 112,
    "google/vit-base-patch16-224": 160,
}


def main(python: str) -> None:
    peer = Path(__file__).parents[1] / "peers/run_transformers.py"
    for name, size in MODELS.items():
        pretrained = tfgda.load_pretrained(f"hf://{name}", size)
        model = tfgda.adapt(pretrained, 2)
        if size:
            x = np.random.default_rng(0).uniform(0, 255, (2, 200, 240, 3)).astype("float32")
            prepared = pretrained.get_layer("preset_rescaling").output
            theirs = np.asarray(keras.Model(pretrained.input, prepared)(x))
        else:
            x, theirs = model.tokenizer(TEXTS), TEXTS
        with tempfile.TemporaryDirectory() as folder:
            np.save(inputs := f"{folder}/x.npy", theirs)
            command = [python, peer, name, inputs, output := f"{folder}/y.npy"]
            subprocess.run(command, check=True, capture_output=True)
            expected = np.load(output)
        error = np.abs(np.asarray(halves(model)[0](x)) - expected).max() / np.abs(expected).max()
        print(f"{name}: off by {error:.1e} of the largest feature", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
