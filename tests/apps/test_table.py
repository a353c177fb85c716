"""`tfgda.table` and `tfgda-table`."""

import math
import statistics

import keras
import numpy as np
import optuna
import pandas as pd
import pytest
from scipy import stats

import federated
import tfgda
from federated.execution.federation import Federation
from programs import assert_one_line, call, ctrl_c, metrics, stopping, succeed, summary
from tfgda.searches import axes, pruning, search
from tfgda_settings import Federate

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("no_pictures", "quick_lowering")]
SMALL = {"clients": 6, "clients_per_round": 3, "rounds": 4, "local_epochs": 1}


@pytest.fixture(autouse=True)
def task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tfgda.reports.charts.all_of", lambda _: {})
    y = np.arange(600) % 3
    x = 2 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(600, 3))
    np.savez("d.npz", x=x, y=y)
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, kernel_initializer="zeros")]).save(
        "m.keras"
    )
    return SMALL | {"data": "d.npz", "model": "m.keras"}


@pytest.mark.slow
def test_a_table_has_the_figures_of_fresh_runs_and_its_command_makes_the_same(tmp_path, task):
    results = tfgda.table(
        federated.federate,
        algorithm=["fedavg", federated.FedProx(mu=1.0)],
        across={"split": {"skewed": {"alpha": 10}, "IID": {"partition": "iid"}}},
        vary={"learning_rate": [0.5, 40]},
        seeds=2,
        target=0.5,
        output_dir="out",
        **task,
    )
    out, table = tmp_path / "out", results.table.set_index(["split", "algorithm"])
    tuning = pd.read_csv(out / "tuning.csv")
    best = tuning.loc[tuning.groupby(["split", "algorithm"])["val_accuracy"].idxmax()]
    assert (
        best.set_index(["split", "algorithm"])["learning_rate"].to_dict()
        == table["learning_rate"].to_dict()
    )
    assert set(table["tried"]) == {2}
    for file in out.glob("tuning/*/*/*.*"):
        assert b"test_accuracy" not in file.read_bytes() and file.suffix != ".keras"
    assert set(tfgda.report("out").runs["seed"]) == {1, 2}

    def fresh(algorithm):
        rate = table.loc[("IID", algorithm), "learning_rate"]
        own = {"partition": "iid", "learning_rate": rate, "seed": 1, "seeds": 2}
        return federated.federate(algorithm=algorithm, **own, **task)

    base, own = fresh("fedavg"), fresh("fedprox(mu=1.0)")
    row, scores = table.loc["IID", "fedprox(mu=1.0)"], own.runs["test_accuracy"]
    assert row["test_accuracy"] == pytest.approx(scores.mean())
    assert row["test_accuracy_sd"] == pytest.approx(statistics.stdev(scores))
    interval = stats.ttest_rel(scores, base.runs["test_accuracy"]).confidence_interval()
    assert row["difference"] + row["difference_margin"] == pytest.approx(interval.high)
    reached = own.curves.query("test_accuracy >= 0.5").groupby("seed")["round"].min().mean()
    # Twelve weights go to three clients and back.
    assert (row["to_target"], row["mb_to_target"]) == pytest.approx((reached, reached * 288e-6))
    assert row["traffic_mb"] == pytest.approx(4 * 288e-6)
    mixes = [pd.read_csv(path)["accuracy"].min() for path in own.path.rglob("client_mixes.csv")]
    assert row["worst_tenth_accuracy"] == pytest.approx(np.mean(mixes))
    assert f"{scores.mean():.1%} ± {100 * statistics.stdev(scores):.1f}" in results.to_markdown()
    assert (out / "table.tex").read_text().isascii()

    written = {name: (out / name).read_text() for name in ("table.md", "table.csv")}
    models = {path: path.stat().st_mtime_ns for path in out.rglob("model.keras")}
    succeed("table", tmp_path, "--flagfile=out/flags.txt")
    assert written == {name: (out / name).read_text() for name in written}
    assert models == {path: path.stat().st_mtime_ns for path in out.rglob("model.keras")}


@pytest.mark.slow
def test_a_hopeless_setting_is_dropped_and_a_resumed_table_decides_alike(tmp_path, task):
    np.savez("d.npz", x=np.eye(3)[np.arange(600) % 3], y=np.arange(600) % 3)
    flags = "federate", *(f"--{name}={value}" for name, value in task.items()), "--seeds=1"
    flags += "--partition=iid", "--algorithm=fedavg", "--metric=val_loss"

    def lengths(out):
        folders = pd.read_csv(out / "tuning.csv")["folder"]
        return [len(metrics(out / folder / "seed_0")) for folder in folders]

    for commits in (6, 3):  # within the second setting, and then within the third
        with stopping(Federation, "commit", commits, ctrl_c):
            stopped = call(
                "table", tmp_path, *flags, "--vary=learning_rate=0.5,1,1e-6", "--output_dir=out"
            )
        assert stopped.returncode == 130
    out = succeed("table", tmp_path, *flags, "--vary=learning_rate=0.5,1,1e-6")
    assert lengths(out) == [4, 4, 2]
    assert pd.read_csv(out / "table.csv")[["learning_rate", "dropped"]].values.tolist() == [[1, 1]]
    # First in line, it has none to be judged by.
    assert lengths(succeed("table", tmp_path, *flags, "--vary=learning_rate=1e-6,1")) == [4, 4]


@pytest.mark.slow
def test_methods_of_fine_tuning_are_tuned_pruned_and_scored(tmp_path):
    pruner = optuna.pruners.ThresholdPruner(lower=-0.9, n_warmup_steps=50)
    results = tfgda.table(
        tfgda.finetune,
        data="d.npz",
        backbone=keras.Sequential(
            [keras.Input((3,)), keras.layers.Identity(), keras.layers.Dense(2)]
        ),
        method=tfgda.Recipe("zeros", freeze=True),
        steps=8,
        vary={"head_learning_rate": [1e-6, 0.2]},
        metric="val_loss",
        pruner=pruner,
        seeds=1,
    )
    row = results.table.iloc[0]
    assert (row["head_learning_rate"], row["dropped"]) == (0.2, 1) and row["test_accuracy"] > 0.7
    assert sorted(summary(run)["steps"] for run in results.path.glob("tuning/*/*"))[0] < 8


@pytest.mark.slow
def test_a_sweep_crosses_alpha_and_does_not_choose_the_easier(tmp_path, task):
    results = tfgda.sweep(federated.federate, vary={"alpha": [0.1, 10]}, **task)
    assert list(summary(results.path)["chosen"]) == ["adastride alpha=0.1", "adastride alpha=10.0"]
    assert results.table["alpha"].tolist() == [0.1, 10] and "crossed" in str(results)


@pytest.mark.parametrize("trials", [1, 5, 6, 9])
def test_a_budget_counts_distinct_settings(trials):
    varied = [axes.axis_of(Federate, *pair) for pair in (("a.b", [1, 2, 3]), ("a.c", ["x", "y"]))]
    tried = []
    search.optimize(
        varied, lambda point, _: tried.append(point) or math.sin(point["a.b"]), trials, 0
    )
    assert len(tried) == len({axes.label(point) for point in tried}) == min(trials, 6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algorithm=fedavg", "--algorithm=adabest", "--vary=adabest.mu=0,1"], "equal budgets"),
        (["--across=alpha=0.1:1"], "List its values"),
        (["--across=alfa=0.1,1"], "has no --alfa to cross"),
        (["--across=alpha=1,2", "--across=partition=iid,dirichlet"], "--alpha has no effect"),
        (["--across=alpha=1,1.0"], "a value twice"),
        (["--across=size=a(alpha=1),b(seed=2)"], "cannot set seed"),
        (["--pruner=mean"], "Unknown pruner"),
        (["--score=val_loss"], "of the test data"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, flags, message):
    assert_one_line(call("table", tmp_path, "federate", *flags, "--output_dir=out"), message)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_with_a_personal_rival_all_cells_and_seeds_are_tested_on_the_same_rows(task):
    common = task | {"rounds": 1, "output_dir": "out"}
    tfgda.table(federated.federate, algorithm="fedavg", seeds=1, **common)
    results = tfgda.table(federated.federate, algorithm=["fedavg", "ditto"], seeds=2, **common)
    splits = [np.load(f"{folder}/split.npz") for folder in results.runs["folder"]]
    assert len(splits) == 4 and len({frozenset(one["test_rows"]) for one in splits}) == 1
    assert all("test_clients" in one for one in splits)


@pytest.mark.slow
def test_a_table_of_auroc_is_tuned_by_auroc():
    dose = np.random.default_rng(0).normal(size=200)
    data = pd.DataFrame({"site": [*"ab"] * 100, "dose": dose, "ill": dose > 1})
    columns = {"client_column": "site", "label_column": "ill", "rounds": 2, "seeds": 1}
    vary = {"learning_rate": [0.1]}
    results = tfgda.table(federated.federate, data=data, vary=vary, score="test_auroc", **columns)
    assert pd.read_csv(results.path / "tuning.csv")["val_auroc"].item() > 0.9
    assert results.table["test_auroc"].item() > 0.9 and "val_auroc" in str(results)
    assert results.clients["client"].tolist() == ["a", "b"]


@pytest.mark.parametrize(("score", "is_dropped"), [(0.79, False), (0.7, True)])
def test_a_setting_just_below_the_median_is_not_hopeless(score, is_dropped):
    study = optuna.create_study(direction="maximize", pruner=pruning.pruner_of("hopeless"))
    for earlier in (0.8, 0.82):
        (trial := study.ask()).report(earlier, 50)
        study.tell(trial, earlier)
    (trial := study.ask()).report(score, 50)
    assert trial.should_prune() == is_dropped


@pytest.mark.parametrize(("start", "is_dropped"), [(0.3, False), (0.55, True), (-math.inf, True)])
def test_a_slow_starter_goes_on_while_its_pace_would_catch_up(start, is_dropped):
    study = optuna.create_study(direction="maximize", pruner=pruning.pruner_of("hopeless"))
    for earlier in (0.8, 0.82):
        (trial := study.ask()).report(earlier, 50)
        study.tell(trial, earlier)
    (trial := study.ask()).report(start, 25)
    trial.report(0.6, 50)
    assert trial.should_prune() == is_dropped
