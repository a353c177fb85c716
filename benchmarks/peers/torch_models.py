"""The two networks in PyTorch, for pfl and Flower."""

import numpy as np
import torch
from torch import nn

from workloads import CLASSES, Workload


class Network(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        torch.manual_seed(0)
        features: list[nn.Module] = []
        widths = (784, 100, 100)
        if workload.name == "cnn":
            for channels in (3, 64):
                features += [nn.Conv2d(channels, 64, 5), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
            features.append(nn.Flatten())
            widths = (1600, 384, 192)
        self.layers = nn.Sequential(
            *features,
            nn.Linear(widths[0], widths[1]),
            nn.ReLU(inplace=True),
            nn.Linear(widths[1], widths[2]),
            nn.ReLU(inplace=True),
            nn.Linear(widths[2], CLASSES),
        )
        # PyTorch's CPU convolutions and pooling are fastest with the channels last.
        self.to(memory_format=torch.channels_last)

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        x = x.permute(0, 3, 1, 2) if x.ndim == 4 else x
        return nn.functional.cross_entropy(self.layers(x), y.long())

    def metrics(self, x: torch.Tensor, y: torch.Tensor) -> dict[str, float]:
        """pfl asks for this method. The peers are spared all metrics."""
        return {}

    def score(self, x: np.ndarray, y: np.ndarray) -> float:
        with torch.no_grad():
            return float(self.loss(torch.from_numpy(x), torch.from_numpy(y)))
