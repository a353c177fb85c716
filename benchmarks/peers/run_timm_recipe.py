"""timm's ResNet-18 with AdamW, one cycle, mirroring and shifts, for a time that counts from import.

run_timm_recipe.py SPLIT.npz SIZE SECONDS RATE, with the split.npz of a run of tfgda-finetune
"""

import sys
import time
from pathlib import Path

BEGAN = time.monotonic()

import numpy as np  # noqa: E402
import timm  # noqa: E402
import torch  # noqa: E402
from PIL import Image, ImageOps  # noqa: E402

BATCH_SIZE = 32


def main(split_file: str, size: int, seconds: float, rate: float) -> None:
    torch.manual_seed(0)
    split = np.load(split_file)
    images = (ImageOps.fit(Image.open(f).convert("RGB"), (size, size)) for f in split["files"])
    x = torch.tensor(np.stack(list(images))).permute(0, 3, 1, 2)
    y = torch.tensor(
        np.unique([Path(f).parent.name for f in split["files"]], return_inverse=True)[1]
    )
    model = timm.create_model("resnet18.a1_in1k", True, num_classes=int(y.max()) + 1)
    model = model.to(memory_format=torch.channels_last)
    mean, std = (
        255 * torch.tensor(model.pretrained_cfg[n])[:, None, None] for n in ("mean", "std")
    )
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    train, rows, steps, pad = torch.tensor(split["train_rows"]), [], 0, size // 8
    began = time.monotonic()
    while (done := (time.monotonic() - began) / (BEGAN + seconds - 5 - began)) < 1:
        # OneCycleLR's shape, by the clock.
        rise, fall = (
            (1 - np.cos(np.pi * done / 0.3)) / 2,
            (1 + np.cos(np.pi * (done - 0.3) / 0.7)) / 2,
        )
        optimizer.param_groups[0]["lr"] = rate * (0.04 + 0.96 * rise if done < 0.3 else fall)
        rows = rows or list(train[torch.randperm(len(train))].split(BATCH_SIZE))[:-1]
        batch = rows.pop()
        padded = torch.nn.functional.pad((x[batch] - mean) / std, (pad,) * 4)
        corners = torch.randint(2 * pad + 1, (len(batch), 2))
        crops = [
            one[:, i : i + size, j : j + size] for one, (i, j) in zip(padded, corners, strict=True)
        ]
        inputs = torch.stack([one.flip(-1) if torch.rand(()) < 0.5 else one for one in crops])
        optimizer.zero_grad()
        logits = model(inputs.contiguous(memory_format=torch.channels_last))
        torch.nn.functional.cross_entropy(logits, y[batch]).backward()
        optimizer.step()
        steps += 1
    model.eval()
    for name in ("validation", "test"):
        own = torch.tensor(split[f"{name}_rows"])
        with torch.no_grad():
            found = torch.cat([model((x[part] - mean) / std).argmax(1) for part in own.split(64)])
        print(f"{name} {(found == y[own]).float().mean():.1%}", end=", ")
    print(f"{steps} steps, {time.monotonic() - BEGAN:.0f} s")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4]))
