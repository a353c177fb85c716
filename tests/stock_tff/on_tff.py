"""Runs under stock TFF, in the folder that `test_stock_tff.py` has filled."""

import collections
import importlib
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

sys.path.insert(0, "")
stored = np.load("clients.npz")
arrays = {id_: collections.OrderedDict(x=stored[f"x{id_}"], y=stored[f"y{id_}"]) for id_ in "abcd"}
client_data = tff.simulation.datasets.TestClientData(arrays)

for manifest in sorted(Path().glob("*/manifest.json")):
    name = manifest.parent.name
    batched = client_data.preprocess(lambda dataset: dataset.batch(3))
    run = importlib.import_module(name).Run(batched if name == "layers" else client_data)
    assert type(run.process) is tff.templates.IterativeProcess
    losses = [logs["loss"] for logs in run.fit(4, 2)]
    states = [run.client_states.get(id_, {}).get("algorithm", ()) for id_ in "abcd"]
    np.savez(
        name,
        *run.get_weights(client="b"),
        *run.get_weights("cloud"),
        losses=losses,
        state_norms=[tf.linalg.global_norm(tf.nest.flatten(state)) for state in states],
    )


def network():
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.InputLayer((4,)), layers.Dense(5, "tanh"), layers.Dense(3)])
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return tff.learning.models.from_keras_model(model, loss, epochs[0].element_spec)


epochs = [client_data.create_tf_dataset_for_client(id_).batch(99).repeat(3) for id_ in "abcd"]
start = tff.learning.models.ModelWeights(list(np.load("start.npz").values()), [])
sgd, algorithms = tff.learning.optimizers.build_sgdm(0.1), tff.learning.algorithms
for name, process in {
    "fedavg": algorithms.build_weighted_fed_avg(network, sgd),
    "fedprox": algorithms.build_weighted_fed_prox(network, 0.5, sgd),
}.items():
    state = process.set_model_weights(process.initialize(), start)
    for _ in range(4):
        state = process.next(state, epochs).state
    np.savez(f"builder_{name}", *process.get_model_weights(state).trainable)


def features(id_):
    x, y = arrays[id_].values()
    pixels, notes = np.tile(x, 196).reshape(-1, 28, 28), [f"é{label}" for label in y]
    return tf.data.Dataset.from_tensor_slices({"pixels": pixels, "label": y, "v": x, "note": notes})


splits = dict(zip("abcd", ["all_train", "all_train", "all_test", "digits_train"], strict=True))
tff.simulation.datasets.save_to_sql_client_data(
    list("abcd"), features, "./data.sqlite", split_names_by_client_id=splits
)
