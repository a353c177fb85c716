"""What `tfgda-federate` makes of a few sites' table when nothing is said of the model."""

import functools

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import federated
import programs
import tfgda
from programs import assert_one_line, summary

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
SITES = np.array(["north", "south", "<b>west", "007"])


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    for name in ("learning_curves", "partition"):  # other tests draw them
        monkeypatch.setattr(f"tfgda.plots.{name}", lambda *_: None)


def patients(count, width=3):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(count, width))).add_prefix("x")
    return table.assign(site=SITES[np.arange(count) % 4]), rng


def run(tmp_path, table, **settings):
    settings = {"client_column": "site", "output_dir": tmp_path / "out", "verbose": 0} | settings
    results = federated.federate(table, **settings)
    return (
        results,
        summary(results.path),
        table.loc[np.load(results.path / "split.npz")["test_rows"]],
    )


def test_a_linear_model_is_the_pooled_one_and_small_sites_are_told_that_they_gain(tmp_path):
    table, rng = patients(1200, 120)
    x = table.filter(like="x")
    table["grade"] = np.digitize(x.sum(axis=1) / 4 + rng.logistic(size=1200) / 2, [0, 1])
    table["site"] = np.where(table.index < 10, "tiny", table["site"])
    results, found, test = run(
        tmp_path, table, label_column="grade", positive_label=">0", model="linear", test_share=0.5
    )
    train = table.drop(test.index)
    pooled = LogisticRegression().fit(train[x.columns], train["grade"] > 0)
    score = roc_auc_score(test["grade"] > 0, pooled.decision_function(test[x.columns]))
    assert score - 0.005 < found["test_auroc"] < score + 0.02
    assert found["all_rows"]["pooled linear"]["auroc"] == pytest.approx(
        found["test_auroc"], abs=1e-3
    )
    assert found["verdicts"] == dict.fromkeys(SITES, "gains") | {"tiny": "cannot tell"}
    assert "tiny: cannot tell, since its AUROC rests on only" in str(results).splitlines()[-1]
    assert tfgda.predict(results, test).attrs["scores"]["auroc"] == pytest.approx(
        found["test_auroc"]
    )
    page = (tfgda.report(results, output_dir=tmp_path / "r").path / "report.html").read_text()
    assert "&lt;b&gt;west gains by joining" in page and "<b>west" not in page

    new = test.head(4).assign(x0=[0, 570, np.nan, np.nan])
    new.loc[new.index[3], x.columns] = np.nan
    with pytest.warns(UserWarning, match="2 of 4 rows are unlike"):
        cautions = tfgda.predict(results, new)["caution"].tolist()
    assert cautions == ["", "x0=570 is far above the training range", "", "all inputs are missing"]


@pytest.mark.slow
@pytest.mark.parametrize("is_linear", [True, False])
def test_the_network_is_kept_only_where_the_data_is_not_linear(tmp_path, is_linear):
    table, rng = patients(1000)
    signal = table["x0"] + table["x1"] if is_linear else 3 * table["x0"] * table["x1"]
    table["y"] = signal + 3 * (np.arange(1000) % 4) + rng.normal(size=1000) / 2
    results, found, test = run(tmp_path, table, label_column="y", baselines=False, rounds=15)
    assert found["model"] == ("linear" if is_linear else "mlp")
    assert found["own_weights"] and found["test_mae"] < (0.45 if is_linear else 0.9)
    own_mean = test["site"].map(table.drop(test.index).groupby("site")["y"].mean())
    assert found["all_rows"]["own constant"]["mae"] == pytest.approx(
        (test["y"] - own_mean).abs().mean()
    )
    # One file serves all sites, and Keras alone runs it.
    path = results.path / "model.keras"
    outputs = keras.saving.load_model(path).predict_on_batch(tfgda.table_encoding(path)(test))
    assert np.abs(outputs[:, 0] - test["y"]).mean() == pytest.approx(found["test_mae"], 1e-4)
    with pytest.warns(UserWarning, match="unlike|site=7"):
        stranger = tfgda.predict(results, test.head(1).assign(site="7"))
    assert stranger["caution"].item() == "site is new, so the shared model is used"


@pytest.mark.parametrize("model", ["linear", pytest.param("mlp", marks=pytest.mark.slow)])
def test_survival_ranks_as_the_true_risk_does(tmp_path, model):
    table, rng = patients(800)
    time, censoring = rng.exponential(np.exp(-table["x0"])), rng.exponential(2, 800)
    table = table.assign(
        days=np.minimum(time, censoring), state=np.where(time < censoring, "Dead", "Alive")
    )
    settings = {"time_column": "days", "event_column": "state", "baselines": False, "rounds": 3}
    results, found, test = run(tmp_path, table, model=model, **settings)
    days, predictions = test["days"].to_numpy(), tfgda.predict(results, test)
    comparable = (days[:, None] < days) & (test["state"] == "Dead").to_numpy()[:, None]

    def c_index(risk):
        return np.greater.outer(*[risk.to_numpy()] * 2)[comparable].mean()

    assert found["test_c_index"] == pytest.approx(c_index(predictions["risk"]), abs=1e-4)
    assert found["test_c_index"] == pytest.approx(c_index(test["x0"]), abs=0.025)
    assert found["all_rows"]["pooled linear"]["c_index"] == pytest.approx(
        c_index(test["x0"]), abs=0.02
    )
    curves = predictions.filter(like="survival_")
    ends = curves.columns.str.removeprefix("survival_").astype(float)
    assert np.abs(curves.to_numpy() - np.exp(-np.outer(np.exp(test["x0"]), ends))).mean() < 0.05


def test_folds_test_each_row_once_and_never_train_on_its_patient(tmp_path):
    table, rng = patients(240)
    table = table.assign(patient=np.arange(240) % 120, y=table["x0"] + rng.normal(size=240))
    settings = {"label_column": "y", "group_column": "patient", "model": "linear", "folds": 3}
    results, _, _ = run(tmp_path, table, baselines=False, **settings)
    errors = []
    for folder in (results.path, *results.path.glob("folds/*/*/seed_0")):
        test = table.loc[np.load(folder / "split.npz")["test_rows"]]
        assert not {*test["patient"]} & {*table.drop(test.index)["patient"]}
        errors.append(
            (tfgda.predict(folder, test)["prediction"] - test["y"].to_numpy()).set_axis(test.index)
        )
    errors = pd.concat(errors).abs()
    assert sorted(errors.index) == list(range(240))
    scores = results.intervals.set_index(["training", "client"])["score"]["adabest"]
    assert scores["all rows"] == pytest.approx(errors.mean(), 1e-4)
    assert scores["north"] == pytest.approx(errors[table["site"] == "north"].mean(), 1e-4)


def test_a_baseline_that_wins_and_a_column_that_tells_are_named(tmp_path):
    table, _ = patients(400)
    table["y"] = table["x0"].abs()
    results, _, _ = run(tmp_path, table, label_column="y", model="linear", baselines=False)
    assert '"pooled trees" does better than "federated"' in str(results)
    assert "The column 'x0' alone explains 9" in str(results)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--label_column=grade>0", "--label_column=grade --positive_label='>0'"),
        ("--label_column=grade --positive_label=>9", "holds for no row"),
        ("--label_column=grade --positive_label=1,7", "names no class '7'"),
        ("--time_column=x0", "needs both"),
        ("--time_column=x0 --event_column=grade", "as a number from 0"),
        ("--time_column=days --event_column=grade", "Write 1 for an event"),
        ("--label_column=grade --folds=1", "from 2 to 20"),
        ("--label_column=grade --split_column=days", "Write train, validation or test"),
        ("--label_column=grade --model=auto --aggregator=median", "does not apply to"),
        ("--label_column=grade --exact", "unless --model=linear"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(tmp_path, flags, message):
    table, _ = patients(40)
    table.assign(grade=table.index % 3, days=table.index).to_csv(tmp_path / "t.csv", index=False)
    federate = functools.partial(programs.call, "federate", tmp_path, "--data=t.csv")
    assert_one_line(federate("--client_column=site", *flags.split(), "--output_dir=out"), message)
    assert not (tmp_path / "out").exists()
