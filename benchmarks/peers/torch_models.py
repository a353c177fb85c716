"""The networks in PyTorch, for pfl and Flower."""

import numpy as np
import torch
from torch import nn

from workloads import CLASSES, Workload


def _layers(name: str) -> list[nn.Module]:
    relu = nn.ReLU(inplace=True)
    if name == "cnn3x3":
        features = [nn.Conv2d(3, 32, 3), relu, nn.Conv2d(32, 64, 3), relu, nn.MaxPool2d(2)]
        head = [nn.Linear(12544, 128), relu, nn.Dropout(0.5), nn.Linear(128, CLASSES)]
        return [*features, nn.Dropout(0.25), nn.Flatten(), *head]
    features, widths = [], (784, 100, 100)
    if name == "cnn":
        for channels in (3, 64):
            features += [nn.Conv2d(channels, 64, 5), relu, nn.MaxPool2d(2)]
        features.append(nn.Flatten())
        widths = (1600, 384, 192)
    hidden = [nn.Linear(widths[0], widths[1]), relu, nn.Linear(widths[1], widths[2]), relu]
    return [*features, *hidden, nn.Linear(widths[2], CLASSES)]


class Network(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(*_layers(workload.name))
        # PyTorch's CPU convolutions and pooling are fastest with the channels last.
        self.to(memory_format=torch.channels_last)

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        x = x.permute(0, 3, 1, 2) if x.ndim == 4 else x
        return nn.functional.cross_entropy(self.layers(x), y.long())

    def metrics(self, x: torch.Tensor, y: torch.Tensor) -> dict[str, float]:
        """pfl asks for this method. The peers are spared all metrics."""
        return {}

    def score(self, x: np.ndarray, y: np.ndarray) -> float:
        device = next(self.eval().parameters()).device
        with torch.no_grad():
            return float(self.loss(torch.tensor(x).to(device), torch.tensor(y).to(device)))
