"""`tfgda-federate` on data that has its own clients."""

import functools

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import programs
import tfgda
from helpers import assert_same
from programs import assert_one_line, metrics, predictions, summary

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
COLUMNS = "--data=visits.csv", "--client_column=site", "--label_column=outcome"
SITES = ["007", "=north", *(f"site {number}" for number in range(1, 7))]
federate = functools.partial(programs.call, "federate")
succeed = functools.partial(programs.succeed, "federate")


@pytest.fixture
def visits(tmp_path):
    """Indexed by each row's number in the file."""
    rng = np.random.default_rng(0)
    patient = rng.permutation(np.repeat(np.arange(400), 2))
    dose, ward = rng.normal(size=800), rng.choice(["a", "b", ""], 800)
    ill = dose + (ward == "a") + rng.normal(size=800) / 2 > 1
    table = pd.DataFrame(
        {
            "site": np.array(SITES)[patient % 8],
            "patient": patient,
            "dose": np.where(rng.random(800) < 0.05, np.nan, dose),
            "ward": ward,
            "cost": 5000 + 1000 * dose,
            "outcome": np.where(ill, "ill", "well"),
        },
        index=range(2, 802),
    )
    table.to_csv(tmp_path / "visits.csv", index=False)
    return table


@pytest.mark.slow
def test_the_job_of_eight_hospitals(tmp_path, visits, monkeypatch):
    monkeypatch.setattr("tfgda.plots.learning_curves", lambda *_: None)  # other tests draw them
    flags = *COLUMNS, "--group_column=patient", "--drop_columns=cost", "--class_weight=balanced"
    run = succeed(tmp_path, *flags, "--leave_out=007", "--rounds=6")
    assert {row["clients"] for row in metrics(run)} == {"8"}
    split = np.load(run / "split.npz")
    train, validation, test = (
        visits.loc[split[f"{n}_rows"]] for n in ("train", "validation", "test")
    )
    assert sum(part["patient"].nunique() for part in (train, validation, test)) == 400
    assert test.groupby("site").size().tolist() == [20] * 8

    def dose_mean(folder):
        return tfgda.table_encoding(folder / "model.keras").get_config()[0]["mean"]

    assert dose_mean(run) == pytest.approx(train["dose"].mean())
    without = run / "comparisons/without_007/adabest/seed_0"
    assert dose_mean(without) == pytest.approx(train.query("site != '007'")["dose"].mean())

    test.drop(columns=["outcome", "cost"]).to_parquet(tmp_path / "new.parquet")
    scores = pd.read_csv(run / "comparison.csv", dtype={"client": str}).set_index(
        ["training", "client"]
    )
    for training, site, model in [
        ("adabest", "=north", run),
        ("adabest, left out", "007", without),
        ("pooled", "site 1", run / "comparisons/pooled/seed_0"),
        ("alone", "site 2", run / "comparisons/alone/seed_0/clients/site_2.keras"),
    ]:
        rows = predictions(tmp_path, f"--run={model}", "--data=new.parquet")
        own = (test["site"] == site).to_numpy()
        pair = test["outcome"][own] == "ill", np.float64([r["probability_ill"] for r in rows])[own]
        reported = scores.loc[(training, site.replace("=", "'="))]
        assert reported["auroc"] == pytest.approx(roc_auc_score(*pair))
        assert reported["auprc"] == pytest.approx(average_precision_score(*pair))
    assert scores.loc["adabest", "auroc"].mean() > 0.8
    assert summary(run / "comparisons/alone/seed_0")["bytes_up"] == 0
    assert summary(run)["comparison"].keys() == {
        *("adabest", "adabest, left out", "alone", "pooled"),
        *("constant", "own constant", "pooled linear", "pooled trees"),
    }
    printed = federate(tmp_path, "--flagfile=out/flags.txt", "--output_dir=out").stdout
    assert printed.count("done already") == 4
    assert f"{summary(run / 'comparisons/pooled/seed_0')['test_accuracy']:.1%}" in printed


@pytest.mark.slow
def test_a_quantity_is_predicted_in_its_own_unit(tmp_path, visits):
    flags = "--label_column=cost", "--drop_columns=patient,outcome", "--nobaselines", "--rounds=5"
    run = succeed(tmp_path, *COLUMNS, *flags, "--algorithm=fedavg")
    rows = predictions(tmp_path, "--run=out", "--data=visits.csv")
    predicted = pd.Series({int(row["input"]): float(row["prediction"]) for row in rows})
    errors = (predicted - visits["cost"]).abs()[np.load(run / "split.npz")["test_rows"]]
    assert summary(run)["test_mae"] == pytest.approx(errors.mean(), 1e-3)
    assert errors.mean() < 200


@pytest.mark.slow
def test_dealt_clients_with_local_layers_are_scored_before_and_after_tuning(tmp_path):
    flags = "--normalization=batch", "--local_layers=BatchNormalization,head", "--tuning_epochs=3"
    run = succeed(tmp_path, *flags, "--clients=4", "--rounds=1", "--local_epochs=1")
    table = pd.read_csv(run / "clients.csv")
    assert table["tuned_accuracy"].mean() > table["accuracy"].mean() > 0.5
    pooled = np.average(table["accuracy"], weights=table["test_examples"])
    assert summary(run)["test_accuracy"] == pytest.approx(pooled)
    first, second = (keras.saving.load_model(run / f"clients/{n}.keras") for n in "01")
    assert_same(first.layers[3].get_weights(), second.layers[3].get_weights())
    assert not np.allclose(first.get_weights()[-1], second.get_weights()[-1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No client has")
def test_f13_a_tiny_table_with_a_user_of_one_row_trains(tmp_path):
    rows = [f"{user},{n},{n % 2}" for n, user in enumerate(["007"] * 5 + ["7"] * 3 + ["=1"])]
    (tmp_path / "visits.csv").write_text("\n".join(["site,x,outcome", *rows]))
    run = succeed(tmp_path, *COLUMNS, "--rounds=1", "--nobaselines")
    assert set(np.load(run / "split.npz")["train_clients"]) == {"007", "7", "=1"}


@pytest.mark.filterwarnings("ignore:The column")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--clients=5"], "--clients has no effect on data that has its own clients"),
        (["--clients_per_round=9"], "more than the data's 8 clients"),
        (["--leave_out=south"], "is no client. Use each or 007"),
        (["--class_weight=sick=2"], "names no class 'sick'. Use ill, well"),
        (["--class_weight=2"], "neither balanced nor like"),
        (["--drop_columns=dose,wart"], "has no column 'wart'"),
        (["--local_layers=tail"], "'tail' matches nothing"),
        (["--data=digits"], "client_column has no effect on arrays"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(tmp_path, visits, flags, message):
    assert_one_line(federate(tmp_path, *COLUMNS, *flags, "--output_dir=out"), message)
    assert not (tmp_path / "out").exists()
