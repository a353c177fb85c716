"""The running average of the aggregates, against its closed form."""

import keras
import numpy as np
import pytest

import federated
import tfgda
from helpers import assert_close, assert_same, classifier, flat, population

pytestmark = pytest.mark.usefixtures("quick_lowering")
CLIENTS = population(5, 8, 6)


def normalized():
    return classifier(keras.layers.BatchNormalization(momentum=0.5))


@pytest.mark.parametrize("algorithm", [federated.FedAvg, federated.FedSpeed])
def test_round_t_weighs_as_its_binomial_coefficient_in_weights_and_statistics(algorithm):
    simulation, aggregates = federated.Simulation(normalized(), algorithm(), CLIENTS), []
    for cohort in "abcabb":
        simulation.run_round([cohort])
        aggregates.append(flat(simulation.get_weights("aggregate")))
    expected = np.average(aggregates, axis=0, weights=[1, 9, 45, 165, 495, 1287])  # C(t + 7, 8)
    assert_close(simulation.get_weights("average"), expected)


def test_scoring_it_changes_no_training_and_it_resumes(tmp_path):
    def run(*totals, **settings):
        for total in totals:
            simulation = federated.Simulation(normalized(), federated.FedAvg(), CLIENTS, **settings)
            simulation.fit(total, 1, verbose=0, checkpoint_dir=tmp_path / str(len(totals)))
        return simulation

    plain, scored = run(5), run(3, 5, scored="average")
    assert_same(scored.get_weights("cloud"), plain.get_weights("cloud"))
    assert_same(scored.model.get_weights(), plain.get_weights("average"))
    assert scored.evaluate(CLIENTS) == plain.evaluate(CLIENTS, "average") != plain.evaluate(CLIENTS)
    scored.set_weights(start := normalized().get_weights())
    assert_same(scored.get_weights("average"), start)


def test_an_unknown_model_is_refused():
    with pytest.raises(tfgda.InputError, match="average"):
        federated.Simulation(classifier(), federated.FedAvg(), CLIENTS, scored="mean")
