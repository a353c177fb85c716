import csv
import importlib

import keras
import numpy as np
import pandas as pd
import pytest

import tfgda
from programs import assert_one_line, call, metrics, succeed, summary

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering", "no_pictures")]
FEW = "--algorithm=fedavg", "--clients=4", "--clients_per_round=2", "--local_steps=2"


@pytest.mark.slow
def test_a_federation_follows_its_schedule_to_the_end_and_is_not_extended(tmp_path):
    flags = *FEW, "--schedule=rex", "--optimizer=demon_sgd", "--learning_rate=0.2"
    flags += "--quantization=cyclic_precision(min_bits=8,cycles=1)", "--learning_rate_decay=1"
    run = succeed("federate", tmp_path, *flags, "--rounds=4")
    done = np.arange(4) / 4
    rates = [float(row["client_learning_rate"]) for row in metrics(run)]
    assert rates == pytest.approx(0.2 * (1 - done) / (1 - done / 2))
    assert summary(run)["bit_operations"] == pytest.approx(8 * 45 * 17_400 * 64, rel=1e-5)
    model = keras.saving.load_model(run / "model.keras")
    assert tfgda.bit_operations(model) == summary(run)["bit_operations"]
    longer = call("federate", tmp_path, *flags, "--rounds=5", "--output_dir=out")
    assert_one_line(longer, "the length that its schedules span was 4")


@pytest.mark.slow
def test_fine_tuning_takes_a_schedule_demon_and_a_quantized_backbone(tmp_path):
    hidden = keras.layers.Rescaling(1 / 16), keras.layers.Dense(32, "relu"), keras.layers.Dense(5)
    keras.Sequential([keras.Input((64,)), *hidden]).save(tmp_path / "source.keras")
    flags = "--backbone=source.keras", "--steps=40", "--learning_rate=1e-3", "--schedule=one_cycle"
    flags += "--optimizer=demon_adam", "--quantization=cyclic_precision(cycles=2)"
    run = succeed("finetune", tmp_path, *flags)
    assert summary(run)["test_accuracy"] > 0.7
    steps = summary(run)["scored_step"] * 32 * 64 * 32
    assert 9 * steps < summary(run)["bit_operations"] < 64 * steps
    assert call("predict", tmp_path, "--run=out", "--data=digits").returncode == 0


@pytest.mark.slow
def test_an_additive_model_of_a_table_explains_its_predictions(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": list("ab") * 150, "age": rng.uniform(0, 90, 300)})
    table["noise"], table["cost"] = rng.normal(size=300), abs(table.age - 40) * 10.5
    table.to_csv(tmp_path / "visits.csv", index=False)
    flags = "--data=visits.csv", "--client_column=site", "--label_column=cost", "--model=nam"
    run = succeed(
        "federate", tmp_path, *flags, "--algorithm=fedavg", "--rounds=15", "--nobaselines"
    )
    model, x = (
        keras.saving.load_model(run / "model.keras"),
        tfgda.table_encoding(run / "model.keras")(table),
    )
    contributions, base = tfgda.additive.explain(model, x)
    np.testing.assert_allclose(base + contributions.sum(axis=1), model(x), atol=0.01)
    assert np.corrcoef(contributions[:, 0, 0], table.cost)[0, 1] > 0.95


def test_double_descent_follows_the_formulas_and_ridge_has_no_peak(tmp_path):
    run = succeed("reproduce", tmp_path, "double_descent", "--seeds=12")
    with (run / "table.csv").open() as file:
        rows = {int(row["examples"]): row for row in csv.DictReader(file)}
    for row in (row for examples, row in rows.items() if abs(examples - 200) >= 50):
        assert float(row["minimum_norm"]) == pytest.approx(float(row["formula"]), rel=0.15)
    assert float(rows[200]["minimum_norm"]) > 10
    assert np.diff([float(row["ridge"]) for row in rows.values()]).max() < 0.01
    assert "data:image/png" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "smaller", "count"),
    [
        ("lottery", {"_EPOCHS": 1, "_LEVELS": {0.2: 1}}, 8),
        ("schedules", {"_STEPS": 32, "_BUDGETS": (1.0,), "_METHODS": ["cosine, 3 to 8 bits"]}, 1),
        ("additive", {"_EPOCHS": 2, "_TABLES": ["diabetes, RMSE"]}, 4),
    ],
)
def test_a_shrunken_study_fills_its_table(name, smaller, count, tmp_path, monkeypatch):
    study = importlib.import_module(f"federated.reproducing.studies.{name}")
    for constant, value in smaller.items():
        kept = (
            {key: getattr(study, constant)[key] for key in value} if type(value) is list else value
        )
        monkeypatch.setattr(study, constant, kept)
    monkeypatch.setattr("tfgda.pruning.ranking._SYNFLOW_ROUNDS", 2)
    monkeypatch.setattr("federated.reproducing.studies.images._STEPS_PER_CALL", 1)
    data = [] if name == "additive" else ["--data=digits"]
    run = succeed("reproduce", tmp_path, name, "--seeds=1", *data)
    scores = pd.read_csv(run / "table.csv").filter(regex="^(score|test_accuracy)$")
    assert scores.shape == (count, 1) and (scores > 0).all().all()


@pytest.mark.parametrize(
    ("program", "flags", "message"),
    [
        ("finetune", ["--schedule=rex(total_steps=5)"], "spans the run"),
        ("federate", ["--schedule=wave"], "Use rex, one_cycle"),
        (
            "federate",
            [*FEW, "--quantization=cyclic_precision(bits=3)"],
            "min_bits, max_bits, cycles",
        ),
        (
            "federate",
            [*FEW, "--quantization=cyclic_precision", "--rounds=2"],
            "too few for 32 cycles",
        ),
        ("reproduce", ["lottery", "--rounds=3"], "It takes --size"),
    ],
)
def test_bad_flags_get_one_line(program, flags, message, tmp_path):
    assert_one_line(call(program, tmp_path, *flags, "--output_dir=out"), message)
    assert not (tmp_path / "out").exists()
