import shutil
import zipfile

import dp_accounting
import federated_language as fl
import keras
import numpy as np
import pytest
from scipy import stats

import federated
from federated import Privacy
from federated.privacy.mechanism import COUNT_SHARE
from federated.privacy.poisson import PoissonScheduler
from federated.scheduling.ledger import Ledger, Rules
from federated.scheduling.scheduler import Traffic
from helpers import (
    COMPILED_LOWERINGS,
    assert_close,
    assert_same,
    classifier,
    flat,
    population,
    pulling,
)
from tfgda import InputError

pytestmark = pytest.mark.usefixtures("quick_lowering")
KEY = bytes(range(32))


def private(updates, sizes=None, seed=0, aggregator=None, **settings):
    model, clients = pulling(updates, sizes)
    options = {"privacy": Privacy(**{"key": KEY} | settings), "aggregator": aggregator}
    return federated.Simulation(model, federated.FedAvg(), clients, seed=seed, **options)


def steps_of(simulation, rounds, cohort=None):
    seen = [flat(simulation.get_weights())]
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(flat(simulation.get_weights()))
    )
    history = simulation.fit(rounds, cohort, callbacks=[watch], verbose=0).history
    return -np.diff(seen, axis=0), history


def test_the_noise_is_gaussian_fresh_and_of_the_stated_size_also_with_no_client():
    """A third of these cohorts are empty."""
    simulation = private(np.zeros((8, 4000)), noise_multiplier=1.5, clip=0.2)
    noise, _ = steps_of(simulation, 12, 1)
    assert noise.std(axis=1) == pytest.approx([0.3] * 12, rel=0.05)
    assert stats.kstest(noise.ravel() / 0.3, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(noise) - np.eye(12)).max() < 0.08


@pytest.mark.parametrize("aggregator", [None, federated.aggregators.SecureSum(8, 1.0)], ids=repr)
def test_no_client_moves_the_sum_by_more_than_the_clip(aggregator):
    updates = np.diag([0.1, 5, 1e6, 1e30, 0.3])
    updates[1, 0] = 5
    simulation = private(updates, [1, 2, 30, 1, 4], 0, aggregator, noise_multiplier=0, clip=0.5)
    (step,), history = steps_of(simulation, 1)
    # Each counts once, whatever its size. The fourth is not finite, and counts as zero.
    exact = np.array([0.1 + 0.5**1.5, 0.5**1.5, 0.5, 0, 0.3])
    assert_close(5 * step, exact, 2 * aggregator.step if aggregator else 1e-6)
    assert (5 * step <= exact + 1e-6).all()
    assert history["epsilon"] == [np.inf]


@pytest.mark.once
def test_cohorts_are_what_the_accountant_assumes():
    """Each client marks a coordinate, and the divisor is the expected cohort."""
    steps, _ = steps_of(private(np.eye(12), noise_multiplier=0), 300, 3)
    joined = np.round(3 * steps)
    assert_close(3 * steps, joined, 1e-3)
    assert joined.mean(axis=0) == pytest.approx([0.25] * 12, abs=0.09)
    assert joined.sum(axis=1).var() == pytest.approx(12 * 0.25 * 0.75, rel=0.25)
    assert abs(np.corrcoef(joined[1:].ravel(), joined[:-1].ravel())[0, 1]) < 0.06


@pytest.mark.once
def test_the_sizes_of_cohorts_are_binomial():
    ledger = Ledger(Rules(0, 1, 1, 1, False), dict.fromkeys(range(50), 1))
    scheduler = PoissonScheduler(ledger, range(50), Traffic(0, 0), Privacy(1, key=KEY))
    sizes = np.minimum([len(plan.cohort) for plan in scheduler.draw(4000, 5)], 10)
    expected = np.append(stats.binom.pmf(range(10), 50, 0.1), stats.binom.sf(9, 50, 0.1))
    assert stats.chisquare(np.bincount(sizes), 4000 * expected).pvalue > 1e-3


@pytest.mark.once
def test_an_adaptive_clip_finds_its_quantile():
    simulation = private(np.diag(np.arange(1.0, 11)), noise_multiplier=0, clip=0.1, quantile=0.7)
    assert 6.9 < simulation.fit(250, verbose=0).history["clip"][-1] < 8


@pytest.mark.once
def test_the_noise_of_an_adaptive_clip_and_of_the_updates_share_the_multiplier():
    simulation = private(np.zeros((40, 300)) + 1e3, noise_multiplier=1, quantile=0.5, clip=1e-3)
    steps, history = steps_of(simulation, 60)
    clips = np.array(history["clip"])
    of_updates = (40 * steps / clips[:, None]).std(axis=1, ddof=1).mean()
    # No update is within the clip, so the noised share is cut off at 0 half of the time.
    within = 0.5 - np.diff(np.log(clips)) / 0.2
    of_votes = 2 * 40 * np.sqrt(2 * np.mean(within**2))
    assert of_updates == pytest.approx((1 - COUNT_SHARE) ** -0.5, rel=0.015)
    assert of_votes == pytest.approx(COUNT_SHARE**-0.5, rel=0.3)


@pytest.mark.once
def test_epsilon_is_the_accountants_and_a_target_is_met_and_kept():
    simulation = private(np.eye(20), epsilon=3, delta=1e-3, rounds=10)
    simulation.fit(4, 5, verbose=0)
    history = simulation.fit(6, 5, verbose=0).history
    noise = dp_accounting.GaussianDpEvent(simulation.privacy_spent["noise_multiplier"])
    event = dp_accounting.PoissonSampledDpEvent(0.25, noise)
    expected = dp_accounting.pld.PLDAccountant().compose(event, 10).get_epsilon(1e-3)
    assert 2.99 < expected <= history["epsilon"][-1] <= 3
    assert history["epsilon"][-2] < 2.9
    with pytest.raises(InputError, match="past the 3"):
        simulation.fit(1, 5)
    assert simulation.rounds == 10


def test_the_seed_decides_neither_noise_nor_cohorts():
    def end(**settings):
        simulation = private(np.eye(6), noise_multiplier=1, **settings)
        simulation.fit(3, 2, verbose=0)
        return flat(simulation.get_weights())

    assert_same(end(seed=1), end(seed=2))
    assert abs(end(key=None) - end(key=None)).min() > 0


@pytest.mark.once
def test_nothing_unnoised_reaches_the_server_or_the_logs_and_no_client_gets_the_key():
    simulation = private(np.eye(6), noise_multiplier=1)
    history = simulation.fit(8, 3, verbose=0).history
    varying = {name for name, values in history.items() if len(set(values)) > 1}
    assert varying == {"epsilon", "cloud_norm", "seconds"}
    assert not {"loss", "client_drift", "clients_left_out"} & history.keys()
    calls = []
    fl.framework.visit_preorder(simulation.process.next.to_building_block(), calls.append)
    crossing = [
        (node.uri, str(node.type_signature.parameter))
        for node in calls
        if getattr(node, "uri", "").endswith(("sum", "mean", "aggregate", "broadcast"))
    ]
    sent = [t for uri, t in crossing if "broadcast" not in uri and t != "{<<>>}@CLIENTS"]
    assert sent == ["{<float32[6,1]>}@CLIENTS"]
    assert not any("key" in type_ for _, type_ in crossing)
    with pytest.raises(InputError, match="no cohort can be chosen"):
        simulation.run_round([0])
    with pytest.raises(InputError, match="No client can join"):
        simulation.add_clients({"new": (np.ones((1, 6)), np.ones(1))})


@pytest.mark.once
def test_a_run_resumes_with_a_key_that_its_folder_lacks(tmp_path, key_folder):
    def fit(simulation, rounds):
        return simulation.fit(rounds, 3, checkpoint_dir=tmp_path / "run", verbose=0).history

    first, second = (private(np.eye(6), epsilon=5, rounds=6, key=None) for _ in range(2))
    fit(first, 3)
    (file,) = key_folder.iterdir()
    key = file.read_bytes()
    assert file.stat().st_mode & 0o077 == 0
    for archive in map(zipfile.ZipFile, (tmp_path / "run").glob("*.zip")):
        content = b"".join(map(archive.read, archive.namelist()))
        assert key not in content and key.hex().encode() not in content
    file.unlink()
    with pytest.raises(InputError, match=f"copy {file}"):
        fit(second, 6)
    file.write_bytes(key)
    assert fit(second, 6)["epsilon"][3:] == first.fit(3, 3, verbose=0).history["epsilon"]
    assert_same(second.get_weights(), first.get_weights())


@pytest.mark.once
def test_runs_side_by_side_cannot_share_a_key():
    algorithms, privacy = [federated.FedAvg(), federated.FedProx()], Privacy(1, key=KEY)
    with pytest.raises(InputError, match="cancels"):
        federated.compare(classifier(), algorithms, population(4), 1, privacy=privacy)
    with pytest.raises(InputError, match="cancels"):
        federated.fit_together([private(np.eye(2), epsilon=1) for _ in algorithms], 1)


class Talking(federated.Algorithm):
    def update_client(self, client, training):
        return (), client.size


SCHEDULE = keras.optimizers.schedules.CosineDecay(0.1, 10)


@pytest.mark.once
@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("batch statistics", lambda: {"model": classifier(keras.layers.BatchNormalization())}),
        ("schedule", lambda: {"model": classifier(optimizer=keras.optimizers.SGD(SCHEDULE))}),
        ("its messages", lambda: {"algorithm": Talking()}),
        ("local layers", lambda: {"model": (m := classifier()), "local_layers": m.layers[0]}),
        ("own models", lambda: {"keep_client_models": True}),
        ("class weights", lambda: {"class_weight": "balanced"}),
        ("outright", lambda: {"privacy": Privacy(1, delta=0.6)}),
    ],
)
def test_what_the_noise_does_not_cover_is_refused(message, change):
    usual = {"model": classifier(), "algorithm": federated.FedAvg(), "privacy": Privacy(1)}
    with pytest.raises(InputError, match=message):
        federated.Simulation(clients=population(4, 5), **usual | change())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_clip_holds_for_weights_of_16_bits(dtype):
    dense = keras.layers.Dense(100, use_bias=False, kernel_initializer="zeros", dtype=dtype)
    model = keras.Sequential([keras.Input((200,)), dense])
    model.compile(keras.optimizers.SGD(5e-3), "mse")
    clients = dict.fromkeys(range(4), (np.ones((2, 200)), np.ones((2, 100))))
    privacy = Privacy(noise_multiplier=0, clip=1e-3)
    federated.Simulation(model, federated.FedAvg(), clients, privacy=privacy).fit(1, verbose=0)
    assert np.linalg.norm(model.get_weights()[0].astype(float)) == pytest.approx(1e-3, rel=0.01)


@pytest.mark.once
@pytest.mark.parametrize("settings", [{}, {"clip": 0.01, "quantile": 0.5}], ids=str)
def test_a_clip_that_is_not_fixed_keeps_the_runs_noise_in_each_weight_small(settings):
    """The updates are long, so a clip would grow freely. They move only the first weight."""
    simulation = private(np.tile(1e3 * np.eye(1, 2000), (10, 1)), epsilon=2, **settings)
    clips = simulation.fit(50, verbose=0).history["clip"]
    highest = 0.1 * 10 / simulation.privacy_spent["noise_multiplier"] / 50**0.5
    assert max(clips) == pytest.approx(highest)
    assert 0.05 < flat(simulation.get_weights())[1:].std() < 0.105


class Scaling(federated.Algorithm):
    def update_server(self, server, cohort):
        factor = cohort.total_rate * cohort.share * cohort.clients
        return server.cloud + factor, server.state


@pytest.mark.once
def test_the_server_knows_what_is_public_and_cannot_read_the_rest():
    def simulation(**work):
        model, clients = pulling(np.zeros((8, 1)))
        privacy = Privacy(noise_multiplier=0)
        return federated.Simulation(model, Scaling(), clients, privacy=privacy, **work)

    known = simulation(local_steps=3)
    known.fit(1, 2, verbose=0)
    assert_close(known.get_weights("cloud"), 3 * 0.25 * 2)
    with pytest.raises(InputError, match=r"total_rate.*Give local_steps"):
        simulation()


@pytest.mark.once
def test_a_short_run_whose_every_step_is_discarded_has_diverged():
    class Failing(federated.Algorithm):
        def update_server(self, server, cohort):
            return server.cloud / 0.0, server.state

    model, clients = pulling(np.eye(6))
    simulation = federated.Simulation(model, Failing(), clients, privacy=Privacy(1))
    with pytest.warns(RuntimeWarning, match="diverged"):
        simulation.fit(3, verbose=0)
    assert simulation.diverged


@pytest.mark.once
def test_a_tiny_epsilon_is_met_and_reported():
    simulation = private(np.eye(4), epsilon=0.003)
    simulation.fit(2, verbose=0)
    assert 0.00299 < simulation.privacy_spent["epsilon"] <= 0.003
    with pytest.raises(InputError, match="from 0"):
        Privacy(epsilon=1e-5)


@pytest.mark.parametrize("lowering", COMPILED_LOWERINGS[-1:])
def test_rounds_that_are_run_again_keep_their_noise_only_if_unchanged(tmp_path, lowering):
    def fit(folder, rounds, rate=1.0):
        model, clients = pulling(np.tile(np.eye(1, 500), (4, 1)))
        privacy = Privacy(noise_multiplier=1, clip=2)
        run = federated.Simulation(
            model, federated.FedAvg(), clients, privacy=privacy, lowering=lowering
        )
        change = [keras.callbacks.LearningRateScheduler(lambda *_: rate)] * (rate != 1)
        run.fit(rounds, callbacks=change, checkpoint_dir=tmp_path / folder, verbose=0)
        return flat(run.get_weights())[1:], run.privacy_spent["epsilon"]

    start, _ = fit("first", 2)
    for name in ("same", "changed"):
        shutil.copytree(tmp_path / "first", tmp_path / name)
    noise, epsilon = fit("first", 5)
    assert_same(fit("same", 5), (noise, epsilon))
    with pytest.warns(UserWarning, match="Round 3 was run before.* the 3 dropped rounds"):
        other, total = fit("changed", 5, rate=0.5)
    assert abs(np.corrcoef(noise - start, other - start)[0, 1]) < 0.2
    eight = dp_accounting.pld.PLDAccountant().compose(dp_accounting.GaussianDpEvent(1), 8)
    assert total == pytest.approx(eight.get_epsilon(1e-5), 1e-3) == fit("changed", 5, rate=0.5)[1]


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:Round 1 was run before")
def test_dropped_rounds_count_at_their_own_noise(tmp_path):
    def fit(folder, rounds):
        simulation = private(np.eye(4), epsilon=1)
        simulation.fit(rounds, checkpoint_dir=tmp_path / folder, checkpoint_freq=100, verbose=0)
        return simulation.privacy_spent

    first = fit("run", 2)
    max((tmp_path / "run").glob("state_*")).unlink()  # as if it was killed just before the end
    second, accountant = fit("run", 8), dp_accounting.pld.PLDAccountant()
    for spent, rounds in ((first, 2), (second, 8)):
        accountant.compose(dp_accounting.GaussianDpEvent(spent["noise_multiplier"]), rounds)
    assert second["epsilon"] == pytest.approx(accountant.get_epsilon(1e-5), 1e-3)
