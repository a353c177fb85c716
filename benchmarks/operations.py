"""Where a compiled round's time goes, by kind of operation. For TensorFlow on a CPU."""

import argparse
import collections
import os
import re
import tempfile
from pathlib import Path

FOLDER = tempfile.TemporaryDirectory()
# A product that is spread over threads would be missing from the profile.
os.environ["XLA_FLAGS"] = f"--xla_dump_to={FOLDER.name} --xla_cpu_multi_thread_eigen=false"
os.environ["TFGDA_CACHE"] = "off"

import tensorflow as tf  # noqa: E402
from tensorflow.tsl.profiler.protobuf import xplane_pb2  # noqa: E402

import federated  # noqa: E402
from run_tfgda import simulate  # noqa: E402
from workloads import WORKLOADS  # noqa: E402


def kind_of(name: str, definition: str) -> str:
    if " dot(" in definition or ("ynn" in name and re.search("MatMul|Einsum", definition)):
        return "matrix products"
    moves = re.match("(wrapped_|bitcast_)?(copy|transpose|concat|slice|pad|gather|dynamic)", name)
    return "moving data" if moves else "other arithmetic"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=[name for name in WORKLOADS if name != "finetune"])
    work, folder = WORKLOADS[parser.parse_args().workload], Path(FOLDER.name)
    simulation = simulate(work, federated.FedAvg())
    simulation.fit(2, 4, verbose=0)
    with tf.profiler.experimental.Profile(FOLDER.name):
        simulation.fit(1, 4, verbose=0)
    program = max(folder.glob("*cpu_after_optimizations.txt"), key=os.path.getsize).read_text()
    definitions = dict(re.findall(r"%([\w.-]+) = (.*)", program))
    times = collections.Counter[str]()
    for plane in xplane_pb2.XSpace.FromString(
        next(folder.rglob("*.xplane.pb")).read_bytes()
    ).planes:
        for event in (event for line in plane.lines for event in line.events):
            name = plane.event_metadata[event.metadata_id].name
            if name in definitions and not re.match("while|call|cond", name):
                times[kind_of(name, definitions[name])] += event.duration_ps
    print(
        f"{work.title}:", ", ".join(f"{k} {t / times.total():.0%}" for k, t in times.most_common())
    )


if __name__ == "__main__":
    main()
