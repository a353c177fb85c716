"""A server and three sites, as processes on loopback."""

import contextlib
import functools
import itertools
import json
import os
import sys
import time
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest

import equality
import federated
import sites
from federated.deployment import terms
from federated.deployment.answering import Answers
from federated.deployment.flower.link import Link
from federated.deployment.holding import Source
from federated.deployment.invitations import Invitation
from federated.deployment.rounds import Rounds
from federated.deployment.site_rounds import SiteRounds
from programs import ctrl_c, stopping
from tfgda import InputError, runs

pytestmark = [pytest.mark.once, pytest.mark.slow, pytest.mark.usefixtures("no_pictures")]
MLP = {"label_column": "ill", "model": "mlp", "learning_rate": 0.02, "baselines": False}


@pytest.fixture(scope="module")
def pool():
    with contextlib.closing(sites.Sites()) as own:
        yield own


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """A server waits for a failed site for ever."""
    end, wait = time.monotonic() + 150, Link.wait

    def briefly(link):
        assert time.monotonic() < end
        wait(link)

    monkeypatch.setattr(Link, "wait", briefly)


def in_round(number, act):
    """Gives a context for a site, in which `act` may change what that round of it sends."""
    return {"before": functools.partial(_acting, number, act)}


def _acting(number, act):
    train = SiteRounds.train

    def changed(self, request):
        reply = train(self, request)
        return (request["round"] == number and act(*reply)) or reply

    return mock.patch.object(SiteRounds, "train", changed)


def die(*_):
    os._exit(1)


def dawdle(*_):
    time.sleep(5)


def not_finite(terms, own):
    return [one * np.nan if one.ndim == 2 else one for one in terms], own


def misshapen(terms, own):
    return [one[:1] if one.ndim == 2 else one for one in terms], own


@contextlib.contextmanager
def counting():
    """Notes the modules and the calls of layers so far, in each round. Tracing calls layers."""
    calls, counts, call, train = itertools.count(), [], keras.Layer.__call__, SiteRounds.train

    def called(*args, **kwargs):
        next(calls)
        return call(*args, **kwargs)

    def trained(*args):
        counts.append([len(sys.modules), next(calls) - len(counts)])
        return train(*args)

    with (
        mock.patch.object(keras.Layer, "__call__", called),
        mock.patch.object(SiteRounds, "train", trained),
    ):
        yield
    Path("counts.json").write_text(json.dumps(counts))


def cohorts(run):
    return pd.read_csv(run / "cohorts.csv").groupby("round")["client"].agg(sorted).to_dict()


def with_a_death_and_a_restart(pool, data, stop, settings):
    """East dies in round 2, and returns once the server has stopped after round `stop`."""
    run = settings["output_dir"]
    futures = [
        pool.join(n, run, data, **in_round(2, die) if n == "east" else {}) for n in sites.NAMES
    ]
    with stopping(Rounds, "run", stop, ctrl_c), pytest.raises(KeyboardInterrupt):
        federated.serve(sites.NAMES, deadline=4, **settings)
    futures[0] = pool.join("east", run, data)
    federated.serve(sites.NAMES, quorum=3, **settings)
    return futures


def assert_as_simulated(run, data, **settings):
    folder = run.with_name("simulated")
    settings |= {"cohorts": run / "cohorts.csv", "rarest_category": 5}
    federated.federate(data, output_dir=folder, verbose=0, **settings)
    assert sites.distance(run, folder) < 1e-5
    assert runs.read_summary(run)["scored_round"] == settings["rounds"]


@pytest.mark.parametrize("case", ["default", "fedbn", "ffa_lora", "frozen"])
def test_the_model_and_the_scores_are_those_of_the_simulation(case, pool, tmp_path):
    served, simulated = equality.run(case, pool, tmp_path)
    assert sites.distance(served, simulated) < 1e-5
    ours, theirs = map(runs.read_summary, (served, simulated))
    assert ours["test_loss"] == pytest.approx(theirs["test_loss"], abs=1e-5)
    for name in sites.NAMES:
        assert ours["by_client"][name] == pytest.approx(theirs["by_client"][name])
    assert (served / "model.keras").exists() == (case != "fedbn")  # whose layers stay at the sites
    if case == "frozen":
        summed = [
            one["to be summed"] for one in sites.sent(served, "east") if one["kind"] == "round"
        ]
        assert summed and "digest" not in str(summed)  # which stands for a large array in the log
        assert all(len(np.hstack(list(map(np.ravel, one)))) < 3 * 3 * 3 * 8 for one in summed)


def test_a_rare_category_stays_at_its_site_and_later_rounds_compile_nothing(pool, tmp_path):
    def with_rare(name, table):
        table.loc[: 1 if name == "east" else -1, "ward"] = "leprosy"
        return table

    data, run = sites.write_tables(tmp_path / "data", change=with_rare), tmp_path / "run"
    _, futures = pool.run(run, data, {"east": {"before": counting}}, rounds=4, **MLP)
    assert "east: cannot tell" in futures["east"].result()
    log = json.dumps(sites.sent(run, "east"))
    invitation = run / "invitations" / "east.json"
    preview = str(federated.join(invitation, data / "east.csv", preview=True))
    assert '"c"' in log and "a, b, c" in preview and "leprosy" not in log + preview
    assert not any(b"leprosy" in path.read_bytes() for path in run.rglob("*") if path.is_file())
    _, second, *later = json.loads((tmp_path / "counts.json").read_text())
    assert second[1] > 0 and later == [second, second]


def test_late_and_unsound_replies_count_as_not_drawn(pool, tmp_path):
    data, run = sites.write_tables(tmp_path / "data"), tmp_path / "run"
    at = {
        "east": in_round(2, not_finite),
        "north": in_round(3, misshapen),
        "south": in_round(4, dawdle),
    }
    with pytest.warns(UserWarning, match="A reply of (east|north) is unsound"):
        results, _ = pool.run(run, data, at, rounds=4, validation_freq=4, deadline=4, **MLP)
    missing = [sorted({*sites.NAMES} - {*own}) for own in cohorts(run).values()]
    assert missing == [[], ["east"], ["north"], ["south"]]
    assert "Sites missed 3 of their rounds" in str(results)
    assert_as_simulated(run, data, rounds=4, validation_freq=4, **MLP)


def test_a_secure_sum_survives_a_dead_site_which_returns_to_a_resumed_server(pool, tmp_path):
    data, run = sites.write_tables(tmp_path / "data"), tmp_path / "run"
    settings = MLP | {
        "rounds": 5,
        "validation_freq": 5,
        "algorithm": "scaffold",
        "aggregator": "secure_sum",
    }
    own = {"output_dir": run, "address": sites.free_address(), "verbose": 0, **settings}
    futures = with_a_death_and_a_restart(pool, data, 3, own)
    assert [len(one) for one in cohorts(run).values()] == [3, 2, 2, 3, 3]
    assert all(future.result() for future in futures)
    assert_as_simulated(run, data, **settings)
    log = sites.sent(run, "north")
    assert not any("to be summed" in one or one["kind"] == "report" for one in log)


def test_a_run_resumes_without_a_revoked_site(pool, tmp_path):
    data, run = sites.write_tables(tmp_path / "data"), tmp_path / "run"
    own = MLP | {"output_dir": run, "address": sites.free_address(), "rounds": 3}
    revoked, *others = (pool.join(name, run, data) for name in sites.NAMES)
    with stopping(Rounds, "run", 1, ctrl_c), pytest.raises(KeyboardInterrupt):
        federated.serve(sites.NAMES, **own)
    federated.revoke("east", output_dir=run)
    with pytest.raises(InputError, match="Too few sites are left without east"):
        federated.serve(sites.NAMES, quorum=3, **own)
    federated.serve(sites.NAMES, **own)
    assert [len(one) for one in cohorts(run).values()] == [3, 2, 2]
    assert "revoked" in str(revoked.exception()) and all(one.result() for one in others)


def test_a_site_keeps_its_account_of_epsilon_through_a_restart(pool, tmp_path, key_folder):
    data, run = sites.write_tables(tmp_path / "data"), tmp_path / "run"
    own = {"label_column": "ill", "privacy": "rows(epsilon=2)", "rounds": 4, "verbose": 0}
    own |= {"output_dir": run, "address": sites.free_address()}
    futures = with_a_death_and_a_restart(pool, data, 2, own)
    assert all("ε = 2" in future.result() for future in futures)
    # It took part in three rounds, and paid for the fourth, whose reply was lost.
    assert sum("east" in one for one in cohorts(run).values()) == 3
    spent = runs.read_summary(run)["epsilon_by_client"]
    assert spent == pytest.approx(dict.fromkeys(sites.NAMES, 2), abs=0.01)
    changed = sites.write_tables(tmp_path / "changed", change=lambda _, table: table[1:])
    invitation = Invitation.read(run / "invitations" / "east.json")
    source = Source(invitation, terms.options_of(invitation.terms, ()), changed / "east.csv", None)
    answers = Answers(source, sites.folder_of(run, "east"), invitation.run, "", is_secure=False)
    with pytest.raises(InputError, match="has spent ε in this run on other rows"):
        answers._rounds.train({"state": None})
    assert len({path.read_bytes() for path in key_folder.glob("site-*")}) == 3


def test_what_is_wrong_before_training_is_named_to_all_and_can_be_mended(pool, tmp_path):
    def unlike(name, table):
        return table.drop(columns="dose") if name == "north" else table

    def renamed(name, table):
        return table.assign(ward="ward " + table["ward"]) if name == "north" else table

    run, own = tmp_path / "run", MLP | {"address": sites.free_address(), "rounds": 1}
    data = sites.write_tables(tmp_path / "unlike", change=unlike)
    mended = sites.write_tables(tmp_path / "mended", change=renamed)
    for folder, more, message in (
        (data, {}, "'dose' is missing at north"),
        (mended, {"monitor": "val_auc"}, "no metric val_auc"),
    ):
        futures = [pool.join(name, run, folder) for name in sites.NAMES]
        with pytest.raises(InputError, match=message):
            federated.serve(sites.NAMES, output_dir=run, **own, **more)
        assert all(message in str(one.exception()) for one in futures)
    results, _ = pool.run(run, mended, **own | {"learning_rate": 0.1})
    assert "'ward' has a, b, c at east, south but ward a" in str(results)
