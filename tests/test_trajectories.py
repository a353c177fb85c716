import json
from pathlib import Path

import keras
import numpy as np
import pytest

import federated
import reference
from federated.runtime import backend
from helpers import (
    ALGORITHMS,
    COMPILED_LOWERINGS,
    RECENT,
    assert_close,
    classifier,
    flat,
    population,
)

FILES = sorted((Path(__file__).parent / "trajectories").glob("*.json"))
BY_NAME = ALGORITHMS | RECENT


def to_keras(theta):
    w1, b1, w2, b2 = np.split(np.array(theta), [20, 25, 40])
    return [w1.reshape(5, 4).T, b1, w2.reshape(3, 5).T, b2]


def cases():
    for path in FILES:
        # Eager steps are slow, and run the same code for every algorithm.
        for lowering in backend.lowerings if path == FILES[0] else COMPILED_LOWERINGS:
            marks = [] if lowering == "xla" else [pytest.mark.slow]
            yield pytest.param(path, lowering, id=f"{path.stem}-{lowering}", marks=marks)


def test_all_files_are_present():
    assert len(FILES) == 22


@pytest.mark.parametrize(("path", "lowering"), list(cases()))
def test_matches_other_programs(path, lowering):
    spec = json.loads(path.read_text())
    local = spec["local"]
    model = classifier(optimizer=keras.optimizers.SGD(local["learning_rate"]))
    model.set_weights(to_keras(spec["theta0"]))
    unequal = {"unequal": "rescale"} if "unbalanced" in path.stem else {}
    simulation = federated.Simulation(
        model,
        BY_NAME[spec["algorithm"]](**spec["algorithm_args"], **unequal),
        {index: (client["x"], client["y"]) for index, client in enumerate(spec["clients"])},
        local_epochs=local["epochs"],
        batch_size=local["batch_size"],
        keep_client_models=True,
        lowering=lowering,
    )
    for cohort, expected in zip(spec["schedule"], spec["rounds"], strict=True):
        simulation.run_round(cohort)
        for which, theta in expected.items():
            if which == "personal":
                own = [simulation.get_client_weights(id_) for id_ in range(len(theta))]
                assert_close(own, list(map(to_keras, theta)))
            elif which == "ema":
                assert_close(simulation.server_state.ema, to_keras(theta))
            else:
                assert_close(simulation.get_weights(which), to_keras(theta))
    assert simulation.lowering == lowering


@pytest.mark.parametrize("unequal", ["weight", pytest.param("rescale", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.usefixtures("quick_lowering")
def test_matches_the_rules_with_decays_and_clipping(name, unequal):
    clients = population(5, 9, 14, 7, 11)
    schedule = ["cab", "ed", "ace", "b", "dba", "abcde"]
    settings = {"fedprox": {"mu": 0.3}, "feddyn": {"mu": 0.3}, "adabest": {"mu": 0.3, "beta": 0.7}}
    model = classifier(optimizer=keras.optimizers.SGD(0.2, weight_decay=0.05, global_clipnorm=0.6))
    expected = reference.run(
        name,
        flat(model.get_weights()).astype("float64"),
        clients,
        schedule,
        unequal=unequal,
        mu=0.3,
        beta=0.7,
        rate=0.2,
        decay=0.9,
        weight_decay=0.05,
        clip=0.6,
        steps=3,
    )
    algorithm = ALGORITHMS[name](**settings.get(name, {}), unequal=unequal)
    simulation = federated.Simulation(
        model, algorithm, clients, local_epochs=3, batch_size=16, learning_rate_decay=0.9
    )
    for cohort, (cloud, aggregate) in zip(schedule, expected, strict=True):
        simulation.run_round(cohort)
        assert_close(simulation.get_weights("cloud"), cloud)
        assert_close(model.get_weights(), aggregate)
