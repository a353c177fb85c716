import keras
import numpy as np
import pytest

import federated
from federated import Conditions
from federated.execution.schedulers import choose
from federated.run import Run
from federated.scheduling.ledger import Ledger, Rules
from federated.scheduling.scheduler import Traffic
from helpers import assert_close, assert_same, classifier, flat, linear, population, quadratics
from tfgda import InputError

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
INSTANT = {"latency": 0, "upload_mbps": 1e9, "download_mbps": 1e9, "step_seconds": 1}


def plans(rounds, size, sizes, **conditions):
    """Of clients that take a step for each example."""
    ledger = Ledger(Rules(0, 1, 1, 1, True), dict(enumerate(sizes)))
    run = Run(federated.FedAvg(), conditions=Conditions(**INSTANT | conditions))
    scheduler = choose(run, ledger, list(ledger.sizes), Traffic(0, 0))
    scheduler.begin(size, rounds)
    return scheduler.draw(rounds, size)


def walking(*sizes, **conditions):
    """Each step lowers the one weight by 0.01."""
    model = linear(inputs=1)
    model.compile(keras.optimizers.SGD(0.01), "mae")
    clients = {n: (np.ones((n, 1)), np.full(n, -9.0)) for n in sizes}
    options = {"batch_size": 1, "conditions": Conditions(**INSTANT | conditions)}
    return federated.Simulation(model, federated.FedAvg(), clients, **options)


def test_a_clock_alone_changes_no_weight_and_adds_up_link_and_steps():
    clients, results = population(4, 12, 8), []
    conditions = Conditions(step_seconds=2, latency=0.5, download_mbps=0.01, upload_mbps=0.001)
    for own in (None, conditions):
        simulation = federated.Simulation(
            classifier(), federated.AdaBest(), clients, batch_size=4, conditions=own
        )
        simulation.fit(3, 2, verbose=0)
        results.append(simulation.get_weights())
    assert_same(*results)
    before, after = (simulation.run_round("ab")["simulated_seconds"] for _ in range(2))
    assert after - before == pytest.approx(1 + 3 * 2 + 43 * 32 * (1 / 10_000 + 1 / 1000))


@pytest.mark.parametrize(("partial", "steps"), [(False, [2]), (True, [2, 4])])
def test_a_late_client_is_left_out_or_sends_what_it_has(partial, steps):
    simulation = walking(2, 8, deadline=4.5, partial_work=partial)
    logs = simulation.run_round([2, 8])
    moved = 0.01 * np.average(steps, weights=[2, 8][: len(steps)])
    assert_close(simulation.get_weights(), 1 - moved)
    expected = {"clients": len(steps), "clients_late": 2 - len(steps), "clients_left_out": 0}
    expected |= {"bytes_down": 8, "bytes_up": 4 * len(steps)}
    assert {name: logs[name] for name in expected} == expected
    assert logs["simulated_seconds"] == pytest.approx(4 if partial else 4.5)


def test_rounds_in_which_all_drop_out_change_nothing_and_are_no_divergence():
    simulation = walking(1, dropout=0.95)
    history = simulation.fit(100, verbose=0).history
    assert not simulation.diverged
    assert 0 < sum(history["clients"]) == 100 - sum(history["clients_dropped"]) < 15
    assert_close(simulation.get_weights(), 1 - 0.01 * sum(history["clients"]))


def test_dropouts_work_and_speeds_follow_their_settings():
    drawn = plans(300, 10, [100] * 50, dropout=0.3, least_work=0.5)
    steps = [count for plan in drawn for count in plan.steps.values()]
    assert len(steps) / 3000 == pytest.approx(0.7, abs=0.03)
    assert np.quantile(steps, [0, 0.5, 1]) == pytest.approx([51, 75, 100], abs=2)
    clocks = [plan.clock.now for plan in plans(1000, 1, [1] * 5000, speed_sigma=0.7)]
    assert np.log(np.diff(clocks)).std() == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("buffer", [None, 1])
def test_a_client_starts_only_within_its_hours(buffer):
    hours = {}
    for plan in plans(600, 1, [1] * 3, availability=0.2, period=50, buffer=buffer):
        hours.setdefault(*plan.cohort, []).append((plan.clock.now - 1) % 50)
    for own in hours.values():
        longest_gap = np.diff([*sorted(own), min(own) + 50]).max()
        assert 40 - 1e-3 < longest_gap < 42
    assert len(hours) == 3


def test_fedbuff_discounts_updates_made_from_stale_models():
    (clients, a, c), conditions = quadratics(3), Conditions(buffer=2, speed_sigma=1)
    model = linear(inputs=1)
    simulation = federated.Simulation(model, federated.FedAvg(), clients, conditions=conditions)
    history = simulation.fit(12, verbose=0).history
    # The same devices, whose order of arrival no model changes.
    planned, w = plans(12, 3, [1] * 3, buffer=2, speed_sigma=1), [1.0]
    for plan in planned:
        pairs = plan.staleness.items()
        w.append(
            w[-1] - np.mean([0.05 * a[i] * (w[-1 - s] - c[i]) / (1 + s) ** 0.5 for i, s in pairs])
        )
    assert max(history["staleness"]) >= 1
    assert_close(flat(model.get_weights()), np.array(w[-1]))


def test_a_buffer_takes_the_earliest_reports_and_none_that_is_too_stale():
    drawn = plans(8, 2, [2, 7], buffer=1)
    assert [t.clock.now for t in drawn] == pytest.approx([2, 4, 6, 7, 8, 10, 12, 14])
    assert [dict(t.staleness) for t in drawn[2:5]] == [{0: 0}, {1: 3}, {0: 1}]
    strict = plans(8, 2, [2, 7], buffer=1, max_staleness=2)
    assert {id_ for plan in strict for id_ in plan.cohort} == {0}
    assert strict[3].clock.late == strict[3].clock.wasted_uploads == 1


def test_conditions_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="quickest needs 3 s"):
        plans(1, 1, [3, 5], deadline=2)
    with pytest.raises(InputError, match="smaller buffer"):
        plans(1, 2, [3, 5, 1], buffer=3)
    with pytest.raises(InputError, match="partial_work has no effect without a deadline"):
        Conditions(partial_work=True)
    with pytest.raises(InputError, match="as many local steps"):
        options = {"conditions": Conditions(least_work=0.5)}
        federated.Simulation(classifier(), federated.ScaffoldM(), population(4, 4), **options)
