"""A model's files, in a folder or on the Hugging Face Hub."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from tfgda import extras


class Source:
    def __init__(self, name: str) -> None:
        self.name = name

    def path(self, file: str) -> Path:
        if not self.name.startswith("hf://"):
            return Path(self.name, file)
        hub = extras.require("huggingface_hub", "hub", f"The preset {self.name}")
        return Path(hub.hf_hub_download(self.name.removeprefix("hf://"), file))

    def json(self, file: str) -> dict[str, Any]:
        return json.loads(self.path(file).read_bytes())

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """Empty for a preset that keras-hub knows by its name."""
        has_files = self.name.startswith("hf://") or Path(self.name, "config.json").exists()
        return self.json("config.json") if has_files else {}

    @functools.cached_property
    def _weights(self) -> dict[str, np.ndarray]:
        reader = extras.require("safetensors.numpy", "hub", f"The preset {self.name}")
        prefix = f"{self.config['model_type']}."
        renamed = {".gamma": ".weight", ".beta": ".bias"}  # as the first BERT files have them
        found = {}
        for name, value in reader.load_file(self.path("model.safetensors")).items():
            stem, dot, last = name.removeprefix(prefix).rpartition(".")
            found[stem + renamed.get(dot + last, dot + last)] = value
        return found

    def __contains__(self, name: str) -> bool:
        return name in self._weights

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise ValueError(f"its model.safetensors has no {name}")
        return self._weights[name].astype("float32", copy=False)

    def pair(self, name: str) -> list[np.ndarray]:
        """The weights of a Dense layer or of a normalization, as Keras holds them."""
        kernel, bias = self[f"{name}.weight"].T, f"{name}.bias"
        return [kernel, self[bias] if bias in self else np.zeros(kernel.shape[-1], "float32")]
