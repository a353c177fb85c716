"""Kills a run at random moments, and compares its end, bit by bit, with an unbroken run's."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras

import tfgda
from tfgda import runs
from tfgda.checkpoints import archive
from tfgda.checkpoints.folder import CheckpointFolder

# A checkpoint at every step, so that many kills fall within a write.
FLAGS = {
    "federate": (
        "--algorithm=adabest",
        "--rounds=400",
        "--monitor=val_loss",
        "--normalization=batch",
    ),
    "finetune": ("--steps=1500", "--method=entame(warmup=300)", "--monitor=val_loss"),
}


def start(program: str, folder: Path) -> tuple[subprocess.Popen[bytes], float]:
    flags = *FLAGS[program], "--checkpoint_freq=1", f"--output_dir={folder}"
    command = [Path(sys.executable).with_name(f"tfgda-{program}"), *flags]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL), time.monotonic()


def wait_for_a_step(process: subprocess.Popen[bytes], folder: Path) -> float:
    """Until the run has written two checkpoints, since the first may precede compilation."""
    seen = set(folder.glob("checkpoint/state_*"))
    while len(set(folder.glob("checkpoint/state_*")) - seen) < 2 and process.poll() is None:
        time.sleep(0.01)
    return time.monotonic()


def ending(folder: Path) -> dict[str, object]:
    checkpoint, arrays = CheckpointFolder(folder / "checkpoint", "step").load(), []
    archive.encode(checkpoint.content.get("server") or checkpoint.content["variables"], arrays)
    model = keras.saving.load_model(folder / "model.keras")
    return {
        "model": [weight.tobytes() for weight in model.get_weights()],
        "last weights and server or optimizer state": [array.tobytes() for array in arrays],
        "client states": dict(checkpoint.records),
        "metrics": [row | {"seconds": 0} for row in runs.read_metrics(folder)],
        "summary": runs.read_summary(folder) | {"seconds": 0},
        "class names": tfgda.class_names(folder / "model.keras"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", choices=FLAGS)
    parser.add_argument("--kills", type=int, default=20)
    args, rng = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as root:
        unbroken, broken = Path(root, "unbroken"), Path(root, "broken")
        process, began = start(args.program, unbroken)
        training = wait_for_a_step(process, unbroken)
        process.wait()
        starting, running = training - began, time.monotonic() - training
        for kill in range(args.kills):
            process, _ = start(args.program, broken)
            if early := kill % 5 == 4:
                time.sleep(rng.uniform(0, starting))
            else:
                wait_for_a_step(process, broken)
                time.sleep(rng.uniform(0, 1.2 * running / args.kills))
            process.kill()
            if process.wait() >= 0:
                sys.exit(f"The run ended by itself before kill {kill + 1}.")
            writing = ", within a write" if not early and any(broken.rglob(".partial.*")) else ""
            step = CheckpointFolder(broken / "checkpoint", "step").load().step
            print(f"kill {kill + 1}: last checkpoint {step}{writing}", flush=True)
        start(args.program, broken)[0].wait()
        expected = ending(unbroken)
        same = {name: value == expected[name] for name, value in ending(broken).items()}
    print(same)
    sys.exit(not all(same.values()))


if __name__ == "__main__":
    main()
