"""`fit(sampler=...)`."""

import pytest

import federated
from helpers import assert_same, classifier, population
from tfgda import InputError

pytestmark = pytest.mark.usefixtures("quick_lowering")
CLIENTS, MODEL_BYTES = population(5, 9, 7, 6), 4 * 43


def simulate(**options):
    return federated.Simulation(classifier(), federated.AdaBest(), CLIENTS, **options)


def test_a_sampler_can_ask_for_losses_which_count_as_traffic():
    def worst(draw):
        losses = draw.losses(draw.clients)
        return sorted(losses, key=losses.get)[-draw.size :]

    sampled, by_hand, judge = simulate(), simulate(), classifier()
    logs = sampled.fit(3, 2, sampler=worst, verbose=0).history
    for _ in range(3):
        judge.set_weights(by_hand.get_weights("cloud"))
        by_hand.run_round(
            sorted(CLIENTS, key=lambda id_: judge.test_on_batch(*CLIENTS[id_])[0])[2:]
        )
    assert_same(sampled.get_weights(), by_hand.get_weights())
    assert (logs["bytes_down"][0], logs["bytes_up"][0]) == (4 * MODEL_BYTES, 2 * MODEL_BYTES + 16)


@pytest.mark.once
def test_a_samplers_state_and_draws_resume(tmp_path):
    def never_twice(draw):
        others = [id_ for id_ in draw.clients if id_ not in draw.state.get("last", [])]
        draw.state["last"] = draw.rng.choice(others, draw.size, replace=False).tolist()
        return draw.state["last"]

    unbroken, resumed, options = simulate(), simulate(), {"sampler": never_twice, "verbose": 0}
    unbroken.fit(3, 1, checkpoint_dir=tmp_path, **options)
    unbroken.fit(5, 1, **options)
    with pytest.raises(InputError, match="sampler was never_twice"):
        resumed.fit(8, 1, checkpoint_dir=tmp_path)
    resumed.fit(8, 1, checkpoint_dir=tmp_path, **options)
    assert_same(resumed.get_weights(), unbroken.get_weights())


@pytest.mark.once
def test_a_bad_cohort_is_refused_and_so_is_any_under_privacy():
    simulation = simulate()
    for cohort in (["a", "a"], ["z"], [], None):
        with pytest.raises(InputError, match="must return one or more ids"):
            simulation.fit(1, sampler=lambda draw, own=cohort: own)
    privacy = federated.Privacy(noise_multiplier=1)
    private = federated.Simulation(classifier(), federated.FedAvg(), CLIENTS, privacy=privacy)
    with pytest.raises(InputError, match=r"(?i)privacy"):
        private.fit(1, sampler=lambda draw: ["a"])
