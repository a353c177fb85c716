"""A process exported by tfgda, for `tensorflow-federated==0.87.0`. tfgda never imports this file.

import exported  # the folder's name

process = exported.load()  # a tff.templates.IterativeProcess
run = exported.Run(client_data)  # feeds it, and keeps the server's and the clients' state
history = run.fit(rounds=10, clients_per_round=4)
keras_model.set_weights(run.get_weights())
"""

import json
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
from tensorflow_federated.proto.v0 import computation_pb2

from .scheduling import ledger, sampling

__all__ = ["Run", "computation", "load"]

_FOLDER = Path(__file__).parent
_PARTS = ("x", "y", "sample_weight")
_ROWS_AT_ONCE = 4096


def computation(name: str) -> Any:
    """ "initialize", "next", "initial_client_state" or "frozen", as tfgda's runtime has it."""
    proto = computation_pb2.Computation.FromString((_FOLDER / f"{name}.pb").read_bytes())
    return tff.framework.deserialize_computation(proto)


def _row_specs(type_: Any) -> Any:
    """Nested `tf.TensorSpec`s for one row of the arrays in `type_`."""
    if isinstance(type_, tff.TensorType):
        return tf.TensorSpec(type_.shape[1:], type_.dtype)
    names = tff.structure.name_list(type_)
    specs = tuple(map(_row_specs, type_))
    return dict(zip(names, specs, strict=True)) if names else specs


def _element_spec(data_type: Any) -> tuple[Any, ...]:
    specs = (_row_specs(data_type[part]) for part in _PARTS)
    return tuple(spec for spec in specs if tf.nest.flatten(spec))


def _to_arrays(spec: tuple[Any, ...]) -> Any:
    @tff.tensorflow.computation(tff.SequenceType(tff.types.tensorflow_to_type(spec)))
    def to_arrays(dataset: tf.data.Dataset) -> Any:
        def extend(arrays: Any, batch: Any) -> Any:
            return tf.nest.map_structure(lambda *pair: tf.concat(pair, 0), arrays, batch)

        empty = tf.nest.map_structure(lambda s: tf.zeros((0, *s.shape), s.dtype), spec)
        arrays = dataset.batch(_ROWS_AT_ONCE).reduce(empty, extend)
        rows = tf.shape(tf.nest.flatten(arrays)[0])[0]
        return dict(zip(_PARTS, (*arrays, ()), strict=False), start=tf.constant(0), n=rows)

    return to_arrays


def load() -> tff.templates.IterativeProcess:
    """Its `next(state, settings, client_states, datasets, configs)` runs one round.

    That is the stored `next`, after a step in which each client turns its dataset into arrays.
    """
    next_round, frozen = computation("next"), computation("frozen")
    state, settings, _, client_states, data, configs = next_round.type_signature.parameter
    to_arrays = _to_arrays(_element_spec(data.member))
    datasets = tff.FederatedType(to_arrays.type_signature.parameter, tff.CLIENTS)

    @tff.federated_computation(state, settings, client_states, datasets, configs)
    def next_fn(state: Any, settings: Any, client_states: Any, datasets: Any, configs: Any) -> Any:
        constants = tff.federated_value(frozen(), tff.CLIENTS)
        arrays = tff.federated_map(to_arrays, datasets)
        return next_round(state, settings, constants, client_states, arrays, configs)

    return tff.templates.IterativeProcess(computation("initialize"), next_fn)


def _conformed(dataset: tf.data.Dataset, spec: tuple[Any, ...]) -> tf.data.Dataset:
    """Single examples, with the dtypes and shapes of `spec`."""
    if isinstance(dataset.element_spec, Mapping) and "x" in dataset.element_spec:
        dataset = dataset.map(lambda named: tuple(named[p] for p in _PARTS if p in named))
    given, wanted = tf.nest.flatten(dataset.element_spec), tf.nest.flatten(spec)
    if isinstance(dataset.element_spec, Mapping) or len(given) != len(wanted):
        raise ValueError(
            f"The process takes elements {_PARTS[: len(spec)]} like {spec}, but the data has "
            f"{dataset.element_spec}. Map it to those, as with client_data.preprocess."
        )
    if given[0].shape[:1].as_list() == [None] or given[0].shape[1:] == wanted[0].shape != []:
        dataset = dataset.unbatch()

    def conform(*element: Any) -> Any:
        pairs = zip(tf.nest.flatten(element), wanted, strict=True)
        tensors = [tf.reshape(tf.cast(tensor, like.dtype), like.shape) for tensor, like in pairs]
        return tf.nest.pack_sequence_as(spec, tensors)

    return dataset.map(conform)


def _local_layers(state: Any) -> list[np.ndarray]:
    return tf.nest.flatten(list(state["local"].values()))


class Run:
    """The loop over rounds, with the cohorts, batches and rates of the exported simulation.

    Args:
        client_data: a `tff.simulation.datasets.ClientData`, or a dict of datasets. Elements are
            `(x, y)` or have those names. Leave out shuffling and repeats: the process does both.

    Attributes:
        process: what `load` returns.
        state: the server's.
        client_states: by id, for the clients that have trained.
    """

    def __init__(self, client_data: Any) -> None:
        self._manifest = json.loads((_FOLDER / "manifest.json").read_bytes())
        if not isinstance(client_data, Mapping):
            create = client_data.create_tf_dataset_for_client
            client_data = {id_: create(id_) for id_ in client_data.client_ids}
        self._spec = spec = _element_spec(computation("next").type_signature.parameter.data.member)
        self._datasets = {id_: _conformed(own, spec) for id_, own in client_data.items()}
        sizes = {id_: int(d.reduce(0, lambda n, _: n + 1)) for id_, d in self._datasets.items()}
        self._ledger = ledger.Ledger(ledger.Rules(**self._manifest["rules"]), sizes)
        self._initial = computation("initial_client_state")()
        self._local_mean = _local_layers(self._initial)
        self.process = load()
        self.state = self.process.initialize()
        self.client_states: dict[Hashable, Any] = {}

    def _told(self, cohort: Sequence[Hashable]) -> tuple[Any, dict[Hashable, Any]]:
        """The next round's settings, and each client's config."""
        settings = self._ledger.settings(np.array(self._manifest["learning_rates"]))
        return tf.nest.map_structure(np.float32, settings), {
            id_: ledger.ClientConfig(key, np.float32(size), np.zeros(0, np.int8))
            for id_, (key, size, *_) in self._ledger.configs(cohort).items()
        }

    def run_round(self, cohort: Sequence[Hashable]) -> dict[str, Any]:
        """Runs one round with these clients, and returns its metrics."""
        settings, configs = self._told(cohort)
        result = self.process.next(
            self.state,
            settings,
            [self.client_states.get(id_, self._initial) for id_ in configs],
            [self._datasets[id_] for id_ in configs],
            list(configs.values()),
        )
        self.state, states, reported, metrics, *_ = result.values()
        logs = {name: value.tolist() for name, value in metrics.items()}
        applied = logs.pop("applied")
        results = zip(configs, states, reported, strict=True)
        new = {id_: state for id_, state, good in results if good and applied}
        self.client_states.update(new)
        if new:
            shares = np.array([self._ledger.sizes[id_] for id_ in new])
            layers = zip(*map(_local_layers, new.values()), strict=True)
            self._local_mean = [np.average(own, 0, shares).astype(own[0].dtype) for own in layers]
        self._ledger.record(list(configs), new)
        return logs

    def fit(self, rounds: int, clients_per_round: int | None = None) -> list[dict[str, Any]]:
        """Runs so many more rounds, and returns the metrics of each."""
        ids, seed, done = list(self._datasets), self._ledger.rules.seed, self._ledger.counts.rounds
        return [
            self.run_round(sampling.draw_cohort(ids, clients_per_round or len(ids), seed, round_))
            for round_ in range(done + 1, done + rounds + 1)
        ]

    def get_weights(self, which: str | None = None, client: Hashable = None) -> list[np.ndarray]:
        """The "aggregate", "cloud" or "average" for Keras's `set_weights`; or the scored one.

        Any local layers are the `client`'s, or else the mean of the last cohort's.
        """
        manifest, own = self._manifest, self.client_states.get(client)
        personal = which is None and manifest["personalizes"] and client in self._datasets
        if personal or (which == "cloud" and manifest["algorithm_has_local_layers"]):
            own = own or self._initial
        name, state = which or manifest["scored"], self.state
        shared = state[name].values() if name == "average" else (state[name], state["statistics"])
        kinds = {
            **dict(zip(("trainable", "statistics"), shared, strict=True)),
            "local": self._local_mean if own is None else _local_layers(own),
            "frozen": computation("frozen")(),
        }
        if personal and (_FOLDER / "personal_model.pb").exists():
            settings, configs = self._told([client])
            data = _to_arrays(self._spec)(self._datasets[client])
            arguments = self.state, settings, kinds["frozen"], own, data, configs[client]
            model = computation("personal_model")(*arguments)
            kinds |= {"trainable": model["weights"], "statistics": model["statistics"]}
            kinds["local"] = _local_layers(model)
        weights: dict[int, np.ndarray] = {}
        for kind, positions in manifest["weights"].items():
            weights.update(zip(positions, tf.nest.flatten(kinds[kind]), strict=True))
        return [np.asarray(weights[position]) for position in sorted(weights)]
