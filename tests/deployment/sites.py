"""A server in this process, and sites in processes of their own, on loopback.

The sites' processes last from one run to the next, which saves importing Keras.
"""

import concurrent.futures
import contextlib
import json
import multiprocessing
import os
import socket
import time
import traceback

import keras
import numpy as np
import pandas as pd

import federated

NAMES = "east", "north", "south"
_PATIENCE = 120


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def write_tables(folder, sizes=(60, 90, 130), change=lambda name, table: table):
    folder.mkdir()
    for seed, (name, size) in enumerate(zip(NAMES, sizes, strict=True)):
        rng = np.random.default_rng(seed)
        age, dose = rng.normal(50 + 5 * seed, 9, size).round(), rng.gamma(2, 1, size).round(2)
        ward = rng.choice(["a", "b", "c"], size)
        ill = (age - 55) / 9 + dose - 2 + (ward == "a") + rng.logistic(size=size) > 0
        table = pd.DataFrame({"age": age, "dose": dose, "ward": ward, "ill": 1 * ill})
        change(name, table).to_csv(folder / f"{name}.csv", index=False)
    return folder


def _join(state, invitation, data, folder, before, settings):
    os.environ["XDG_STATE_HOME"] = state
    os.chdir(folder.parent)
    end = time.monotonic() + _PATIENCE
    while not invitation.exists() and time.monotonic() < end:
        time.sleep(0.05)
    with before():
        return str(federated.join(invitation, data, output_dir=folder, verbose=0, **settings))


class Sites:
    def __init__(self):
        self._pools = {}

    def join(self, name, run, data, before=contextlib.nullcontext, **settings):
        """`before` gives a context in which the site runs."""
        if name not in self._pools or self._pools[name]._broken:
            context = multiprocessing.get_context("spawn")
            self._pools[name] = concurrent.futures.ProcessPoolExecutor(1, context)
        (own,) = data.glob(f"{name}*")
        invitation, folder = run / "invitations" / f"{name}.json", folder_of(run, name)
        given = os.environ["XDG_STATE_HOME"], invitation, own, folder, before, settings
        return self._pools[name].submit(_join, *given)

    def run(self, run, data, at=None, **settings):
        """`at` has the settings of `join` for some sites. Also returns each site's future."""
        names = sorted(path.stem for path in data.iterdir())
        futures = {name: self.join(name, run, data, **(at or {}).get(name, {})) for name in names}
        for future in futures.values():
            future.add_done_callback(_show_failure)
        try:
            settings = {"address": free_address(), "deadline": _PATIENCE, "verbose": 0} | settings
            results = federated.serve(names, output_dir=run, **settings)
        finally:
            for name, future in futures.items():
                if concurrent.futures.wait([future], 10).not_done:
                    self.close(name)
        return results, futures

    def close(self, *names):
        for pool in map(self._pools.pop, names or list(self._pools)):
            for process in (pool._processes or {}).values():
                process.kill()
            pool.shutdown()


def _show_failure(future):
    """The server would wait for that site, and so never raise."""
    if error := future.exception():
        print("".join(traceback.format_exception(error)), flush=True)


def folder_of(run, name):
    return run.with_name(f"{run.name}-{name}")


def sent(run, name):
    return list(map(json.loads, (folder_of(run, name) / "sent.jsonl").read_text().splitlines()))


def distance(served, simulated):
    """The most that a weight of the server's or of a site's model is from the simulation's."""
    shared = simulated / "model.keras"
    pairs = [(path, shared) for path in served.glob("model.keras")]
    for name in NAMES:
        own = simulated / "clients" / f"{name}.keras"
        pairs.append((folder_of(served, name) / "model.keras", own if own.exists() else shared))
    weights = (
        [keras.saving.load_model(p, compile=False).get_weights() for p in two] for two in pairs
    )
    return max(np.abs(a - b).max() for two in weights for a, b in zip(*two, strict=True))
