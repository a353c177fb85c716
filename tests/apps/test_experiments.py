"""`tfgda-sweep`, `tfgda-report` and `tfgda-reproduce`."""

import csv
import html.parser
import json
import math
import shutil
import statistics
from unittest import mock

import keras
import numpy as np
import pytest

import federated
from federated.experiment.client_report import write_mixes
from federated.reproducing import plan as planning
from helpers import classifier, flat, population
from programs import assert_one_line, call, ctrl_c, metrics, stopping, succeed, summary
from tfgda.searches import axes, search
from tfgda.searches.experiment import Experiment
from tfgda_apps.reproduce.decaying import DecayingAdaBest
from tfgda_settings import Federate, Range, dotted, presets

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
SMALL = "--clients=6", "--clients_per_round=2", "--rounds=3", "--local_epochs=1"


@pytest.fixture(autouse=True)
def no_pictures_of_trials(monkeypatch):
    """They take longer than these runs do, and other tests cover them."""
    monkeypatch.setattr("tfgda.plots.learning_curves", lambda *_: None)


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_a_sweep_chooses_by_validation_and_resumes(tmp_path):
    # The test labels are shifted, so the better a point learns, the worse it tests.
    rng = np.random.default_rng(0)
    y = np.arange(600) % 3
    x = 3 * np.eye(3)[y] + rng.normal(size=(600, 3))
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_test=x, y_test=(y + 1) % 3)
    flags = "federate", "--data=d.npz", *SMALL, "--partition=iid", "--algorithm=fedavg"
    flags += "--algorithm=adabest(mu=0.01)", "--vary=learning_rate=1e-6,0.3"
    flags += "--vary=adabest.beta=0.1,0.2", "--output_dir=out"
    with stopping(Experiment, "run", 2, ctrl_c):
        stopped = call("sweep", tmp_path, *flags)
    assert (stopped.returncode, "--output_dir=out resumes" in stopped.stderr) == (130, True)
    (first,) = table(tmp_path / "out" / "points.csv")
    model = tmp_path / "out" / first["folder"] / "model.keras"
    written = model.stat().st_mtime_ns

    out = succeed("sweep", tmp_path, *flags[:-1])
    assert model.stat().st_mtime_ns == written
    points = table(out / "points.csv")
    assert [point["adabest.beta"] for point in points] == ["", "", "0.1", "0.2", "0.1", "0.2"]
    assert not any("test" in column for column in points[0])
    assert "mu=0.01, beta=0.2" in summary(out / points[-1]["folder"])["settings"]
    chosen = summary(out)["chosen"]["fedavg"]
    assert chosen["point"] == {"learning_rate": "0.3"}
    assert chosen["test_accuracy"] < summary(out / first["folder"])["test_accuracy"]

    again = succeed("federate", tmp_path, "--flagfile=out/best.flags", output="again")
    best = summary(out)["chosen"][summary(out)["best"]]
    assert metrics(again) == metrics(out / best["folder"])
    changed = call("sweep", tmp_path, "--flagfile=out/flags.txt", "--output_dir=out", "--seed=1")
    assert_one_line(changed, "--seed was unset and is now 1")
    np.savez(tmp_path / "d.npz", x_train=-x, y_train=y)
    other_data = call("sweep", tmp_path, *flags[:-3], "--vary=learning_rate=0.2,0.4", flags[-1])
    assert_one_line(other_data, "--data was")


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_a_sweep_probes_for_no_method_beside_another(tmp_path):
    flags = "finetune", "--steps=2", "--vary=method=fast,baseline"
    out = succeed("sweep", tmp_path, *flags)
    assert not list(out.glob("*/rates.png"))
    succeed("sweep", tmp_path, "--flagfile=out/flags.txt")
    assert len(table(out / "points.csv")) == 2


@pytest.mark.slow
def test_a_search_of_fine_tuning_survives_divergence(tmp_path):
    flags = "finetune", "--steps=3", "--method=fast", "--optimizer=sgd", "--trials=3"
    out = succeed("sweep", tmp_path, *flags, "--vary=fast.head_learning_rate=0.1,3e38")
    assert {row["diverged"] for row in table(out / "points.csv")} == {"True", "False"}
    assert summary(out)["chosen"]["fast"]["point"] == {"fast.head_learning_rate": "0.1"}


def test_optuna_finds_a_peak_and_replays_its_points():
    varied = [
        axes.axis_of(Federate, *pair)
        for pair in (("a.rate", Range(1e-4, 1, True)), ("a.n", Range(1, 9)))
    ]
    first, second = [], []

    def score(point):
        return -abs(math.log10(float(point["a.rate"])) + 3) - abs(int(point["a.n"]) - 7) / 9

    search.optimize(varied, lambda point, _: first.append(point) or score(point), 40, seed=0)
    search.optimize(varied, lambda point, _: second.append(point) or score(point), 10, seed=0)
    assert first[:10] == second
    assert max(map(score, first)) > -0.2


def test_a_setting_goes_into_its_own_part():
    flags = {
        "algorithm": ("AdaBest(beta=0.5, mu=0.1)", "fedavg", "mine:AdaBest"),
        "adabest.beta": 0.9,
    }
    assert dotted.lines(Federate, flags) == [
        "--algorithm=AdaBest(mu=0.1,beta=0.9)",
        "--algorithm=fedavg",
        "--algorithm=mine:AdaBest(beta=0.9)",
    ]


@pytest.mark.parametrize(
    ("program", "flags", "message"),
    [
        ("sweep", ["--vary=alpha=1,2"], "Name the program first"),
        ("sweep", ["federate"], "nothing to search"),
        ("sweep", ["federate", "--vary=beta=0.1,0.2"], "has no --beta to vary"),
        (
            "sweep",
            ["federate", "--algorithm=fedavg", "--vary=feddyn.mu=0.1,0.2"],
            "feddyn.mu has no effect",
        ),
        ("sweep", ["federate", "--vary=adabest.beta=0.5,2"], "beta must be"),
        ("sweep", ["federate", "--vary=rounds=5,many"], "many"),
        ("sweep", ["federate", "--vary=alpha=0:1:log"], "is no range"),
        ("sweep", ["federate", "--vary=seed=1,2"], "cannot vary"),
        ("sweep", ["federate", "--vary=alpha=1,2", "--alpha=3"], "given twice"),
        ("sweep", ["federate", "--vary=alpha=1,2", "--metric=test_accuracy"], "validation data"),
        ("report", [], "Name the run folders"),
        ("report", ["."], "no finished run"),
        ("report", [".", "--target=80"], "Write 80% as 0.8"),
        ("reproduce", ["table_9"], "There is no preset table_9"),
        ("reproduce", ["table_5_4"], "--path=Caltech-101=PATH"),
        ("reproduce", ["figure_d_4", "--algorithm=fedavg"], "decides what is compared"),
        ("reproduce", ["table_7_2", "--only=SVHN"], "has no SVHN"),
        ("reproduce", ["table_7_2", "--size=full", "--data=digits"], "could mean any of EMNIST"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, program, flags, message):
    assert_one_line(call(program, tmp_path, *flags), message)
    assert not list(tmp_path.iterdir())


class Tags(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_a_report_has_the_runs_figures_and_keeps_text_as_text(tmp_path):
    run = succeed("federate", tmp_path, *SMALL, "--seeds=2", "--algorithm=fedavg", output="runs/a")
    seeds = sorted(run.glob("fedavg/seed_*"))
    odd = shutil.copytree(seeds[0], tmp_path / "runs" / "odd")
    name = "=<script>|$x_1&"
    (odd / "summary.json").write_text(json.dumps(summary(odd) | {"algorithm": name}))
    curves = [[float(row["test_accuracy"]) for row in metrics(seed)] for seed in seeds]
    target = min(map(max, curves))
    out = succeed("report", tmp_path, "runs", "runs/a", f"--target={target}")

    row, other = table(out / "table.csv")
    finals = [curve[-1] for curve in curves]
    assert (row["setting"], row["seeds"], other["setting"]) == ("fedavg", "2", f"'{name}")
    assert float(row["test_accuracy"]) == pytest.approx(statistics.mean(finals))
    # Student's t for one degree of freedom.
    margin = 12.7062 * abs(finals[0] - finals[1]) / 2
    assert float(row["test_accuracy_margin"]) == pytest.approx(margin, 1e-4)
    reached = [1 + np.argmax(np.array(curve) >= target) for curve in curves]
    assert float(row["to_target"]) == np.mean(reached)

    page = Tags(out / "report.html")
    images = {own["alt"]: own["src"] for tag, own in page.tags if tag == "img"}
    assert len(images) == 4
    assert all(source.startswith("data:image/") for source in images.values())
    assert name in page.text
    assert not {"script", "link"} & {tag for tag, _ in page.tags}
    assert r"=\<script\>\|\$x\_1\&" in (out / "table.md").read_text()
    assert r"\$x\_1\&" in (out / "table.tex").read_text()

    assert (row["folder"], other["folder"]) == ("runs/a", "runs/odd")
    assert "different rows" not in page.text
    np.savez(odd / "split.npz", test_rows=[0])
    shutil.copytree(run, tmp_path / "again")
    with mock.patch("tfgda.reports.charts.all_of", return_value={}):
        assert "different rows" in call("report", tmp_path, "runs", "again").stdout
    settings = [one["setting"] for one in table(tmp_path / "report" / "table.csv")]
    assert settings[:2] == ["fedavg (in runs/a)", "fedavg (in again)"]

    (tmp_path / "table.csv").write_text("mine")
    assert_one_line(call("report", tmp_path, "runs", "--output_dir=."), "is no report's")
    (odd / "flags.txt").write_text((odd / "flags.txt").read_text().replace("rounds=3", "rounds=9"))
    with pytest.warns(UserWarning, match="odd is not finished"):
        succeed("report", tmp_path, "runs")
    assert len(table(out / "table.csv")) == 1
    (odd / "metrics.csv").write_text("")
    assert_one_line(call("report", tmp_path, "runs"), "missing or damaged")


@pytest.mark.parametrize("size", presets.SIZES)
@pytest.mark.parametrize("name", presets.names())
def test_every_cell_of_a_preset_has_valid_flags_and_meets_its_thesis_figure(name, size, tmp_path):
    preset = presets.read(name, size)
    inputs = [case for axis in ("data", "backbone") for case in preset.axes.get(axis, ())]
    plan = planning.of(preset, size, (), {case.name: tmp_path for case in inputs}, {})
    for cell in plan.cells:
        for part in getattr(plan.experiment.read(cell.settings), "algorithm", ()):
            part.build(federated.Algorithm)
    quoted = {
        (tuple(case.in_thesis for case in cell.cases), shown)
        for cell in plan.cells
        for shown in preset.shown
        if presets.in_thesis(preset, cell.cases, shown)
    }
    listed = [row for row in table(presets.FOLDER / "thesis.csv") if row["preset"] == name]
    assert len(quoted) == len(listed) if size == "full" else bool(quoted) == bool(listed)


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_a_preset_runs_and_prints_the_thesis_beside_its_own_figures(tmp_path):
    flags = "table_7_2", "--size=full", "--only=emnist", "--only=10%", "--only=0.3", "--seeds=1"
    flags += "--data=digits", *SMALL
    result = call("reproduce", tmp_path, *flags, "--only=AdaBest", "--output_dir=out")
    assert result.returncode == 0, result.stderr
    assert result.stdout.index("will train for about") < result.stdout.index("1/1")
    (run,) = (path for path in (tmp_path / "out").iterdir() if path.is_dir())
    assert "beta=0.96" in summary(run)["settings"]
    line = next(line for line in result.stdout.splitlines() if "94.64 ± 0.11" in line)
    assert f"{summary(run)['test_all_clients_accuracy']:.1%}" in line
    assert "94.64 ± 0.11" in Tags(tmp_path / "out" / "report.html").text
    out = succeed("reproduce", tmp_path, *flags, "--only=FedAvg")
    assert [row["algorithm"] for row in table(out / "table.csv")] == ["FedAvg", "AdaBest"]
    assert (out / "table.tex").read_text().isascii()


def test_a_client_without_test_rows_gets_the_accuracy_of_its_mix_of_classes(tmp_path):
    by_class = {0: {"accuracy": 1.0}, 2: {"accuracy": 0.2}}
    labels = {"mixed": np.array([0, 0, 0, 2, 1]), "untested": np.array([1, 3])}
    write_mixes(tmp_path / "mixes.csv", by_class, labels)
    mixed, untested = table(tmp_path / "mixes.csv")
    assert (float(mixed["accuracy"]), untested["accuracy"]) == (pytest.approx(0.8), "")


def test_beta_is_lowered_after_each_window_in_which_h_did_not_fall():
    # At so low a rate the gradient is constant, and momentum only lengthens the steps.
    model = classifier(optimizer=keras.optimizers.SGD(1e-3))
    algorithm = DecayingAdaBest(beta=0.8, factor=0.5, window=2)
    simulation, betas = federated.Simulation(model, algorithm, population(4, 4)), []
    for _ in range(5):
        before = flat(simulation.get_weights("aggregate"))
        logs = simulation.run_round("ab")
        step = before - flat(simulation.get_weights("aggregate"))
        betas.append(logs["h_norm"] / np.linalg.norm(step))
    assert betas == pytest.approx([0.8, 0.8, 0.8, 0.8, 0.4], rel=1e-3)
