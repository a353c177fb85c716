"""A program for `test_devices.py`: OUTPUT [COORDINATOR PROCESS_ID]."""

import sys

import keras
import numpy as np

import federated
from helpers import classifier, flat, population
from tfgda import InputError


def main(output, coordinator=None, process_id="0"):
    is_lead = not coordinator or federated.join_cluster(coordinator, 2, int(process_id))
    clients, results = population(3, 17, 8, 11, 6, 9, 5), []
    # The first trains in blocks. The second has no room for that, and trains in chunks.
    for options in ({}, {"state_budget": federated.StateBudget(device_gb=0), "chunk_size": 3}):
        model = classifier(keras.layers.BatchNormalization(), keras.layers.Dropout(0.2))
        if not is_lead:
            model.set_weights([2 * weight for weight in model.get_weights()])
        simulation = federated.Simulation(
            model, federated.AdaBest(), clients, batch_size=4, **options
        )
        # The lead alone watches each round, and stops the run early.
        stop = [keras.callbacks.EarlyStopping("clients", patience=5, mode="max")] if is_lead else []
        held_out = {"validation_data": clients, "validation_freq": 3}
        history = simulation.fit(9, 5, **held_out, callbacks=stop, verbose=0)
        results += [model.get_weights(), simulation.client_state("b"), history.history["val_loss"]]
    if coordinator:
        try:
            simulation.fit(1, 3 + is_lead)
        except InputError as error:
            print(error)
    if is_lead:
        results.append(model.predict(clients["a"][0], verbose=0))
        np.savez(output, results=flat(results), devices=simulation.devices)


if __name__ == "__main__":
    main(*sys.argv[1:])
