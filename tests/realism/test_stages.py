"""Chains of stages, a user's own stages, and diagnostics."""

import numpy as np
import pytest

import federated
from federated import aggregators, compression
from federated.uploads import Output, Stage
from helpers import assert_close, assert_same, flat, pulling
from tfgda import InputError

pytestmark = pytest.mark.usefixtures("quick_lowering")
UPDATES = np.array([[3.0, 4, 0, 0], [0, 0.3, 0.4, 0], [-1, 0, 0, 0]])


def simulate(**options):
    model, clients = pulling(UPDATES)
    return federated.Simulation(model, federated.FedAvg(), clients, **options)


def clipped(rows, norm):
    return rows * np.minimum(1, norm / np.linalg.norm(rows, axis=1, keepdims=True))


class CenteredClipping(Stage):
    needs_each_upload = counts_alike = True

    def initial_server_state(self, zeros):
        return zeros

    def apply(self, upload, sender):
        near = sender.broadcast + (upload.pseudo_gradient - sender.broadcast).clipped(0.7)
        return Output(upload._replace(pseudo_gradient=near), figures={"seen": 1})

    def finish(self, upload, receiver):
        return Output(upload, state=upload.pseudo_gradient, figures=receiver.figures)


def test_a_stage_keeps_state_at_the_server_and_resumes(tmp_path):
    center, total = np.zeros(4), 0
    for _ in range(4):
        center = center + clipped(UPDATES - center, 0.7).mean(axis=0)
        total -= center
    simulate(aggregator=CenteredClipping()).fit(2, verbose=0, checkpoint_dir=tmp_path)
    resumed = simulate(aggregator=CenteredClipping())
    logs = resumed.fit(4, verbose=0, checkpoint_dir=tmp_path).history
    assert_close(resumed.get_weights(), total)
    assert (logs["seen"][-1], logs["bytes_down"][-1]) == (3, 3 * 16)


@pytest.mark.once
def test_a_norm_bound_goes_under_a_secure_sum_and_before_a_median():
    for last, rule in ((aggregators.SecureSum(), np.mean), (aggregators.Median(), np.median)):
        simulation = simulate(aggregator=[aggregators.NormBound(0.8), last])
        simulation.run_round(range(3))
        assert_close(simulation.get_weights(), -rule(clipped(UPDATES, 0.8), axis=0))


@pytest.mark.once
def test_compression_a_norm_bound_a_secure_sum_and_privacy_combine():
    simulation = simulate(
        compression=compression.RandomK(0.5, error_feedback=False),
        aggregator=[aggregators.NormBound(3), aggregators.SecureSum()],
        privacy=federated.Privacy(noise_multiplier=0, clip=2),
    )
    simulation.fit(1, verbose=0)
    moved = -flat(simulation.get_weights())
    kept = np.abs(moved) > 1e-4
    assert 0 < kept.sum() <= 2
    assert_close(moved, clipped(2 * UPDATES * kept + 1e-12, 2).mean(axis=0), 1e-4)


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggregator": [CenteredClipping(), aggregators.SecureSum()]}, "a secure sum hides"),
        ({"aggregator": [aggregators.Median(), aggregators.NormBound()]}, "no stage can follow"),
        (
            {"aggregator": CenteredClipping(), "privacy": federated.Privacy(noise_multiplier=1)},
            "figures would reach the server",
        ),
        ({"diagnostics": len, "privacy": federated.Privacy(noise_multiplier=1)}, "no noise"),
        ({"diagnostics": len}, "must return a dict"),
        ({"diagnostics": lambda updates: {"loss": 0}}, "'loss', which the logs have"),
    ],
)
def test_what_is_unsound_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        simulate(**options).fit(1, verbose=0)


@pytest.mark.parametrize("lowering", ["auto", federated.runtime.backend.lowerings[1]])
def test_diagnostics_see_each_update_and_change_nothing(lowering):
    def norms(updates):
        return {f"norm_{id_}": update.norm() for id_, update in updates.items()}

    runs = simulate(diagnostics=norms, lowering=lowering), simulate(lowering=lowering)
    seen, plain = (one.fit(2, verbose=0).history for one in runs)
    assert_close([seen[f"norm_{id_}"][1] for id_ in range(3)], [5, 0.5, 1])
    assert (seen["bytes_up"], seen["bytes_down"]) == (plain["bytes_up"], plain["bytes_down"])
    assert_same(*(one.get_weights() for one in runs))
