"""The Python call of each command, and the run folders of `fit`."""

import ast
import functools
import os
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import federated
import tfgda
import tfgda_apps
import tfgda_settings
from federated.execution.federation import Federation
from helpers import assert_same, classifier, population
from programs import assert_same_run, call, ctrl_c, metrics, predictions, stopping, succeed, summary
from tfgda import InputError
from tfgda_settings import in_memory

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("no_pictures", "quick_lowering")]
SMALL = {"clients": 6, "clients_per_round": 2, "rounds": 3, "local_epochs": 1}
Y = np.arange(90) % 3
X = (3 * np.eye(3)[Y] + np.random.default_rng(0).normal(size=(90, 3))).astype("float32")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def network():
    return keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(3)]
    )


def scalars(folder, tag):
    events = EventAccumulator(str(folder)).Reload()
    return {one.step: one.value for one in events.Scalars(tag)}


def test_the_commands_use_exported_names_alone():
    """import-linter sees their imports, and not what they then take from a package."""
    used = set()
    for path in Path(tfgda_apps.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                used.add((node.value.id, node.attr))
    for package in (tfgda, federated, tfgda_settings):
        names = {name for owner, name in used if owner == package.__name__}
        assert names and names <= set(package.__all__)


@pytest.mark.slow
def test_a_call_and_its_command_are_one_run(tmp_path):
    results = federated.federate(algorithm=federated.AdaBest(beta=0.5), output_dir="call", **SMALL)
    flags = *as_flags(SMALL), "--algorithm=adabest(beta=0.5)"
    assert_same_run(tmp_path / "call", run := succeed("federate", tmp_path, *flags))
    assert (run / "flags.txt").read_text() == (results.path / "flags.txt").read_text()
    assert "done already" in call("federate", tmp_path, *flags, "--output_dir=call").stdout
    accuracies = [float(row["test_accuracy"]) for row in metrics(run)]
    assert results.curves["test_accuracy"].tolist() == accuracies
    assert (
        results.table["test_accuracy"].item()
        == results.runs["test_accuracy"].item()
        == accuracies[-1]
    )
    assert results.plot().axes[0].lines[0].get_ydata().tolist() == accuracies
    assert f"{accuracies[-1]:.1%}" in results._repr_html_()


def damped(factor):
    class Damped(federated.FedAvg):
        def __init__(self, share=1.0):
            self.share = share

        def gradient(self, client, step):
            return factor * self.share * step.gradient(step.weights)

    return Damped


@pytest.mark.slow
def test_a_notebooks_own_data_model_and_algorithm_run_and_are_told_from_edited_ones(capsys):
    model, common = network(), SMALL | {"weight_decay": 0, "global_clipnorm": 0}
    start = model.get_weights()
    own = {"data": (X, Y), "model": model, "algorithm": damped(1)(0.5), "output_dir": "own"}
    results = federated.federate(**own, **common)
    halved = federated.federate(
        (X, Y), model=model, algorithm="fedavg", learning_rate=0.05, **common
    )
    assert results.runs["algorithm"].item() == "Damped(share=0.5)"
    assert results.runs["test_loss"].item() == pytest.approx(halved.runs["test_loss"].item(), 1e-5)
    assert_same(model.get_weights(), start)
    federated.federate(**own | {"algorithm": damped(1)(0.5)}, **common)
    assert "done already" in capsys.readouterr().out
    for change, message in [
        ({"algorithm": damped(2)(0.5)}, "the code of Damped"),
        ({"data": (-X, Y)}, ": data was"),
        ({"model": network()}, "model was"),
    ]:
        with pytest.raises(InputError, match=message):
            federated.federate(**own | change, **common)


def test_a_digest_follows_what_decides_a_run():
    def seeded(activation):
        keras.utils.set_random_seed(0)
        return keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, activation)])

    def builder(source):
        names = {"__name__": "notebook"}
        exec(f"{source}\ndef build(): return layer(WIDTH)", names)
        return names["build"]

    first, same, *others = (
        in_memory.digest(builder(f"WIDTH = {width}\ndef layer(n): return {body}"))
        for width, body in [(8, "n"), (8, "n"), (9, "n"), (8, "2 * n")]
    )
    assert first == same and first not in others
    relu, again, tanh = (in_memory.digest(seeded(name)) for name in ("relu", "relu", "tanh"))
    assert relu == again != tanh

    def compiled(source):
        names = {"__name__": "notebook", "functools": functools}
        exec(f"{source}\ndef loss(y, p): return scale() * (y - p) ** 2", names)
        (model := seeded("relu")).compile("sgd", names["loss"])
        return in_memory.digest(model)

    form = "C = {{'a': [1, {}]}}\n@functools.cache\ndef scale(): return {} * C['a'][1]"
    assert len({compiled(form.format(*pair)) for pair in [(1, 1), (1, 1), (2, 1), (1, 2)]}) == 3


@pytest.mark.parametrize(
    ("name", "part", "text"),
    [
        ("algorithm", federated.AdaBest(beta=0.5), "adabest(beta=0.5)"),
        ("aggregator", federated.aggregators.Krum(keep=2), "krum(keep=2)"),
        ("conditions", federated.Conditions(dropout=0.1), "Conditions(dropout=0.1)"),
    ],
)
def test_a_stock_object_is_written_as_its_flag(name, part, text):
    (line,) = (
        one for one in tfgda_settings.Federate.read({name: part}).lines() if f"--{name}=" in one
    )
    assert line.endswith(text)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"round": 3}, "has no round. Is it rounds?"),
        ({"rounds": 2.5}, "^rounds must be a whole number"),
        ({"partition": "iid", "alpha": 1}, "^alpha has no effect with partition=iid"),
        ({"optimizer": keras.optimizers.SGD(0.01)}, "Give its class, or text"),
        ({"privacy": federated.Privacy(8, key=bytes(16))}, "cannot be made again"),
        ({"data": object()}, "cannot be a setting"),
        ({"data": (X, Y[1:])}, "a row for each example"),
        ({"adabest.mu": 0.1}, "has no effect"),
        ({"data": (X, Y), "clients": 4, "model": lambda: 5}, "Give a Keras model"),
        ({"backbone": "hf://a/b", "method": tfgda.Recipe(warmup=3)}, "warmup is no setting"),
    ],
)
def test_bad_keywords_are_refused_by_their_python_names(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        federated.federate(**settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_one_recipe_serves_both_halves():
    recipe, backbone = tfgda.Recipe("zeros", normalize=True, scale=2, freeze=True), network()
    alone = tfgda.finetune((X, Y), backbone=backbone, method=recipe, steps=30)
    shared = federated.federate((X, Y), backbone=backbone, method=recipe, partition="iid", **SMALL)
    for results in (alone, shared):
        model = results.load_model()
        assert model.normalization.scale == 2 and results.runs["test_accuracy"].item() > 0.6
        assert_same(model.backbone.get_weights(), backbone.get_weights()[:2])


@pytest.mark.slow
def test_a_fit_writes_a_folder_that_resumes_reports_and_predicts_raw_rows(tmp_path):
    table = pd.DataFrame(100 + 9 * X, columns=[*"abc"])
    table = table.assign(site=["p", "q"] * 45, visit_id=[f"00{n}" for n in range(90)])
    table.assign(kind=np.array(["ill", "=odd", "well"])[Y]).to_csv("visits.csv", index=False)
    data = federated.data.load(
        "visits.csv", client_column="site", label_column="kind", drop_columns="visit_id"
    )

    def fit(rounds, folder, seed=0):
        keras.utils.set_random_seed(seed)
        (model := network()).compile(
            "sgd", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"]
        )
        simulation = federated.Simulation(model, federated.FedAvg(), data.train, seed=seed)
        simulation.fit(rounds, test_data=data.test, verbose=0, output_dir=folder)
        return simulation

    with stopping(Federation, "commit", 2, ctrl_c), pytest.raises(KeyboardInterrupt):
        fit(4, "runs/a")
    with pytest.warns(UserWarning, match="not finished"), pytest.raises(InputError):
        tfgda.report("runs")
    simulation, _ = fit(4, "runs/a"), fit(4, "unbroken")
    assert_same_run(tmp_path / "runs/a", tmp_path / "unbroken")
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        fit(4, "runs/a", seed=1)
    assert "run of a `fit`" in call("federate", tmp_path, "--output_dir=runs/a").stderr
    with pytest.raises(InputError, match="other data"):
        fit(4, ".")
    scores = [one.evaluate(data.test)["accuracy"] for one in (simulation, fit(4, "runs/b", seed=1))]
    row = pd.read_csv(succeed("report", tmp_path, "runs") / "table.csv").iloc[0]
    assert (row["setting"], row["seeds"]) == ("fedavg", 2)
    assert row["test_accuracy"] == pytest.approx(np.mean(scores))

    result = call("predict", tmp_path, "--run=runs/a", "--data=visits.csv", "--output=p.csv")
    written = pd.read_csv("p.csv", dtype=str)
    chosen = np.argmax(simulation.model(data.table_encoding("visits.csv")), axis=1)
    assert written["class"].tolist() == np.array(["'=odd", "ill", "well"])[chosen].tolist()
    assert written[["site", "visit_id"]].equals(table[["site", "visit_id"]])
    assert f"accuracy {(written['class'] == written['label']).mean():.1%}" in result.stdout


@pytest.mark.slow
def test_an_adapted_models_fit_writes_a_folder_with_the_weights_that_it_ends_on(tmp_path):
    keras.utils.set_random_seed(7)
    (model := tfgda.adapt(network(), 3, "fast")).compile()
    with pytest.raises(ValueError, match="shape"):
        model.fit(X[:, :2], Y, output_dir="run")  # which must not spoil the folder
    model.compile()
    stop = keras.callbacks.EarlyStopping(patience=9, restore_best_weights=True)
    wrong = X, (Y + 1) % 3  # so that the first epoch is the best
    model.fit(X, Y, 30, 3, 0, [stop], validation_data=wrong, output_dir="run")
    assert (summary(tmp_path / "run")["scored_step"], len(metrics(tmp_path / "run"))) == (3, 9)
    row = tfgda.report(["run"]).runs.iloc[0]
    assert row["seed"] == 7
    assert row["val_loss"] == pytest.approx(model.evaluate(*wrong, verbose=0)[0], 1e-5)
    scores = tfgda.predict("run", (X, Y)).attrs["scores"]
    assert scores["accuracy"] == np.mean(np.argmax(model(X), axis=1) == Y)
    with pytest.raises(InputError, match="another run"):
        model.fit(X, Y, output_dir="run")


@pytest.mark.slow
def test_fits_with_a_custom_loss_and_unnamed_metrics_resume_report_and_predict():
    def own_loss(y, p):
        return keras.losses.binary_crossentropy(y, p)

    def fit(seed, rounds):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, "sigmoid")])
        model.compile("sgd", own_loss, metrics=[keras.metrics.AUC()])
        simulation = federated.Simulation(model, federated.FedAvg(), {0: data}, seed=seed)
        simulation.fit(rounds, test_data=data, verbose=0, output_dir=f"runs/{seed}")
        return model

    data = X, (Y == 0).astype("float32")
    *_, model = fit(0, 1), fit(0, 2), fit(1, 2)
    results = tfgda.report("runs")
    assert results.table["seeds"].item() == 2 and results.curves["test_auc"].notna().sum() == 4
    found = tfgda.predict("runs/1", X)["probability_1"]
    np.testing.assert_allclose(found, np.ravel(model(X)), rtol=1e-5)
    with pytest.raises(InputError, match="needs own_loss"):
        tfgda.loading.load_model("runs/1/model.keras")


def test_a_plain_keras_file_predicts_and_is_scored(tmp_path):
    (model := keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])).compile("sgd", "mse")
    model.set_weights([np.ones((3, 1)), np.zeros(1)])
    model.save("sum.keras")
    table = pd.DataFrame(X).assign(id=range(90), total=X.sum(axis=1) + 2)
    with pytest.warns(UserWarning, match="as they are"):
        found = tfgda.predict("sum.keras", table, label_column="total")
    assert found.attrs["scores"] == pytest.approx({"examples": 90, "mae": 2, "rmse": 2}, 1e-5)
    assert list(found) == ["input", "prediction", "label", "id"]
    with pytest.raises(InputError, match="has 4 columns"):
        tfgda.predict("sum.keras", table)

    model = keras.Sequential([keras.Input((3,)), keras.layers.Softmax()])
    model.save("largest.keras")
    np.savez("d.npz", x_train=X, y_train=Y, x_test=np.eye(3), y_test=[0, 1, 1])
    rows = predictions(tmp_path, "--run=largest.keras", "--data=d.npz")
    assert [row["class"] + row["label"] for row in rows] == ["00", "11", "21"]
    assert tfgda.predict("largest.keras", "d.npz").attrs["scores"]["accuracy"] == 2 / 3


def test_a_plain_keras_file_takes_image_files_only_if_it_scales_them_itself():
    keras.utils.save_img("grey.png", np.full((8, 8, 3), 51), scale=False)
    pool = keras.layers.GlobalAveragePooling2D
    keras.Sequential([keras.Input((8, 8, 3)), pool()]).save("unknown.keras")
    with pytest.raises(InputError, match="how its pixels were scaled"):
        tfgda.predict("unknown.keras", "grey.png")
    layers = keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255), pool()
    keras.Sequential(list(layers)).save("scales.keras")
    found = tfgda.predict("scales.keras", "grey.png").select_dtypes("floating")
    np.testing.assert_allclose(found, [[0.2] * 3], rtol=1e-5)


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    import mlflow

    return mlflow


@pytest.mark.slow
def test_runs_reach_tensorboard_and_mlflow_also_across_an_interruption(tmp_path, mlflow):
    settings = SMALL | {"log_to": ["tensorboard", "mlflow"], "output_dir": "out"}
    with stopping(Federation, "commit", 2, ctrl_c), pytest.raises(KeyboardInterrupt):
        federated.federate(**settings)
    curves = federated.federate(**settings).curves
    expected = dict(zip(curves["round"], curves["test_accuracy"], strict=True))
    assert scalars("out/tensorboard", "test_accuracy") == pytest.approx(expected)
    tuned = tfgda.finetune((X, Y), backbone=network(), steps=2, log_to="mlflow")
    client = mlflow.MlflowClient()
    second, first = client.search_runs([client.get_experiment_by_name("tfgda").experiment_id])
    logged = client.get_metric_history(first.info.run_id, "test_accuracy")
    assert [(one.step, one.value) for one in logged] == list(expected.items())
    assert (first.info.status, first.data.params["algorithm"]) == ("FINISHED", "adastride")
    assert second.data.metrics["final_test_accuracy"] == tuned.runs["test_accuracy"].item()

    simulation = federated.Simulation(classifier(), federated.FedAvg(), population(5, 8))
    with mlflow.start_run() as run:
        theirs = [mlflow.keras.MlflowCallback(), keras.callbacks.TensorBoard("board")]
        losses = simulation.fit(3, callbacks=theirs, verbose=0).history["loss"]
    logged = client.get_metric_history(run.info.run_id, "loss")
    assert [one.value for one in logged] == pytest.approx(losses)
    assert len(EventAccumulator("board/train").Reload().Tensors("epoch_loss")) == 3


def megabytes(folder):
    return sum(map(os.path.getsize, Path(folder).iterdir())) / 1e6


@pytest.mark.slow
def test_checkpoints_hold_frozen_weights_once():
    def adapted(seed):
        keras.utils.set_random_seed(seed)
        stack = [keras.layers.Dense(1000, trainable=False), keras.layers.Dense(1000)]
        model = keras.Sequential([keras.Input((3,)), *stack, keras.layers.Dense(3)])
        stack[1].enable_lora(2)
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True))
        return federated.Simulation(model, federated.FedAvg(), {"a": (X, Y)})

    def fit(simulation, rounds, folder):
        best = keras.callbacks.EarlyStopping("loss", patience=9, restore_best_weights=True)
        simulation.fit(
            rounds, callbacks=[best], checkpoint_dir=folder, checkpoint_freq=1, verbose=0
        )
        return simulation.get_weights()

    fit(adapted(0), 2, "saved")
    assert_same(fit(adapted(1), 4, "saved"), fit(adapted(0), 4, "unbroken"))
    assert 4 < megabytes("saved") < 5

    backbone = keras.Sequential([keras.Input((3,)), *map(keras.layers.Dense, (1000, 1000, 3))])
    common = {"backbone": backbone, "method": "frozen", "checkpoint_freq": 1}
    for steps, folder in ((2, "out"), (4, "out"), (4, "whole")):
        tfgda.finetune((X, Y), steps=steps, output_dir=folder, **common)
    assert_same(
        *(keras.saving.load_model(f"{n}/model.keras").get_weights() for n in ("out", "whole"))
    )
    assert 4 < megabytes("out/checkpoint") < 5
