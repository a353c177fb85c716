"""The networks in PyTorch, for pfl, Flower and the bare loop."""

import numpy as np
import torch
from torch import nn

from workloads import CLASSES, DISTILBERT, LORA_RANK, RESNET_BLOCKS, Workload


def _unit(channels: int, filters: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(2, filters))


class _Block(nn.Module):
    def __init__(self, filters: int, stride: int) -> None:
        super().__init__()
        channels = filters // stride
        self.first, self.second = _unit(channels, filters, 3, stride), _unit(filters, filters, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else _unit(channels, filters, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


class _Recurrent(nn.Module):
    def __init__(self, layer: nn.RNNBase, *, sequences: bool) -> None:
        super().__init__()
        self.embedding, self.layer = nn.Embedding(80, layer.input_size), layer
        self.positions = slice(None) if sequences else -1

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(self.embedding(x))[0][:, self.positions]


class _LoRA(nn.Module):
    def __init__(self) -> None:
        import peft
        import transformers

        super().__init__()
        config = peft.LoraConfig(r=LORA_RANK, target_modules=["q_lin", "v_lin"])
        encoder = transformers.AutoModel.from_pretrained(DISTILBERT).train()
        self.encoder = peft.get_peft_model(encoder, config)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.encoder(input_ids=x, attention_mask=x > 0).last_hidden_state[:, 0]


def _layers(name: str) -> list[nn.Module]:
    relu = nn.ReLU(inplace=True)
    if name == "resnet":
        stem = _unit(3, 64, 7, 2), relu, nn.MaxPool2d(3, 2, 1)
        blocks = (_Block(*block) for block in RESNET_BLOCKS)
        return [*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, CLASSES)]
    if name == "lstm":
        lstm = nn.LSTM(8, 256, num_layers=2, batch_first=True)
        return [_Recurrent(lstm, sequences=False), nn.Linear(256, CLASSES)]
    if name == "gru":
        gru = nn.GRU(32, 128, batch_first=True)
        return [_Recurrent(gru, sequences=True), nn.Linear(128, CLASSES)]
    if name == "lora":
        return [_LoRA(), nn.Linear(768, CLASSES)]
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
    def __init__(self, workload: Workload, precision: str | None = None) -> None:
        super().__init__()
        self.precision = precision
        torch.manual_seed(0)
        self.layers = nn.Sequential(*_layers(workload.name))
        # PyTorch's CPU convolutions and pooling are fastest with the channels last.
        self.to(memory_format=torch.channels_last)

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        x = x.permute(0, 3, 1, 2) if x.ndim == 4 else x
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.precision is not None):
            logits = self.layers(x).float()
        if y.ndim == 2:  # a label for each token but the padding
            logits, y = logits.flatten(0, 1), y.where(x > 0, -100).flatten()
        return nn.functional.cross_entropy(logits, y.long())

    def metrics(self, x: torch.Tensor, y: torch.Tensor) -> dict[str, float]:
        """pfl asks for this method. The peers are spared all metrics."""
        return {}

    def score(self, x: np.ndarray, y: np.ndarray) -> float:
        device = next(self.eval().parameters()).device
        with torch.no_grad():
            return float(self.loss(torch.tensor(x).to(device), torch.tensor(y).to(device)))
