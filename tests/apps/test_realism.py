import json
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest

from helpers import assert_same
from programs import assert_one_line, call, metrics, succeed, summary
from tfgda import plots

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
SMALL = ("--algorithm=fedavg", "--clients=10", "--local_steps=4")


@pytest.mark.slow
def test_the_median_withstands_what_the_mean_does_not_and_a_report_shows_the_clock(tmp_path):
    flags = *SMALL, "--partition=iid", "--rounds=25", "--attack=sign_flip", "--attackers=0.2"
    flags += "--validation_freq=25", "--learning_rate=0.3"
    mean = summary(succeed("federate", tmp_path, *flags, output="mean"))
    parts = "--aggregator=median", "--compression=quantize(bits=4)", "--conditions=synchronous"
    median = summary(succeed("federate", tmp_path, *flags, *parts, output="median"))
    assert mean["test_accuracy"] < 0.3 < 0.85 < median["test_accuracy"]
    assert len(mean["attackers"]) == 2
    assert median["bytes_down"] / median["bytes_up"] == pytest.approx(7.5, abs=0.15)
    link = (median["bytes_down"] / 20 + median["bytes_up"] / 5) / 125_000 / 10
    assert median["simulated_seconds"] == pytest.approx(25 * (0.1 + 0.4) + link)
    assert call("report", tmp_path, "mean", "median").returncode == 0
    assert "simulated seconds" in (tmp_path / "report" / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_rivals_of_a_personal_algorithm_share_its_test_rows_and_repeat_with_them(tmp_path):
    flags = *SMALL, "--algorithm=ditto", "--rounds=1", "--aggregator=norm_bound(norm=1e+0)+mean"
    run = succeed("federate", tmp_path, *flags)
    fedavg, ditto = (run / name / "seed_0" for name in ("fedavg", "ditto"))
    again = succeed("federate", tmp_path, f"--flagfile={fedavg / 'flags.txt'}", output="again")
    assert summary(again)["by_client"] == summary(fedavg)["by_client"]
    assert summary(ditto)["by_client"].keys() == summary(fedavg)["by_client"].keys()
    assert len(list((ditto / "clients").glob("*.keras"))) == 10


@pytest.mark.slow
def test_a_private_run_saves_nothing_of_its_clients_but_through_the_noise(tmp_path, key_folder):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": np.repeat(range(20), 10), "age": rng.normal(50, 9, 200)})
    table["ill"], table["town"] = table.age > 50, "town of " + table.user.astype(str)
    table.to_csv(tmp_path / "users.csv", index=False)
    flags = "--data=users.csv", "--client_column=user", "--label_column=ill", "--algorithm=fedavg"
    flags += "--privacy=adaptive(epsilon=4)", "--clients_per_round=6"
    result = call("federate", tmp_path, *flags, "--rounds=3", "--output_dir=run")
    assert "ε = 4 at δ = 1e-05" in result.stdout, result.stderr
    run = tmp_path / "run"
    with np.load(run / "split.npz") as split:
        public, protected = set(split["validation_clients"]), set(split["train_clients"])
    assert (len(public), len(protected), public & protected) == (2, 14, set())
    saved = json.loads(zipfile.ZipFile(run / "model.keras").read("tfgda.json"))
    towns = {user for user in public | protected if f'"town of {user}"' in json.dumps(saved)}
    assert towns == public
    assert not {"partition.png", "clients.csv", "comparison.csv"} & {p.name for p in run.iterdir()}
    assert "loss" not in metrics(run)[0] and 3.99 < summary(run)["epsilon"] <= 4
    assert list(map(str, key_folder.iterdir())) == [summary(run)["key_file"]]

    table.drop(table.index[table.user == int(min(protected))][:3]).to_csv(
        tmp_path / "users.csv", index=False
    )
    other = succeed("federate", tmp_path, *flags, "--rounds=1", output="neighbour")
    assert json.loads(zipfile.ZipFile(other / "model.keras").read("tfgda.json")) == saved
    with np.load(other / "split.npz") as split:
        owners, counts = np.unique(split["train_clients"], return_counts=True)
    assert (set(owners), sorted(counts)) == (protected, [7] + [10] * 13)
    table.to_csv(tmp_path / "users.csv", index=False)

    weights, flag_file = (
        keras.saving.load_model(run / "model.keras").get_weights(),
        run / "flags.txt",
    )
    longer = call("federate", tmp_path, f"--flagfile={flag_file}", "--rounds=9", "--output_dir=run")
    assert_one_line(longer, "rounds that ε is spread over was 3")
    assert "--rounds=3" in flag_file.read_text()
    assert_same(keras.saving.load_model(run / "model.keras").get_weights(), weights)


@pytest.mark.slow
def test_gossip_on_synthetic_data_repeats_from_its_flags(tmp_path):
    flags = "--data=synthetic(alpha=1,beta=1,clients=4)", "--algorithm=dmsgd(graph=ring)"
    first = succeed("federate", tmp_path, *flags, "--local_steps=1", "--rounds=2")
    again = succeed("federate", tmp_path, f"--flagfile={first}/flags.txt", output="again")
    assert metrics(first) == metrics(again)
    assert len(summary(first)["by_client"]) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--attackers=0.2"], "no effect without --attack"),
        (["--attack=sign_flip", "--attackers=20"], "Write 20% as 0.2"),
        (["--aggregator=mode"], "Use mean, median"),
        (["--aggregator=trimmed_mean(share=0.5)"], "below 0.5"),
        (["--local_epochs=2"], "no effect with --local_steps"),
        (["--privacy=fixed"], "either epsilon"),
        (["--privacy=fixed(epsilon=1,quantile=0.5)"], "Use adaptive"),
        (["--privacy=fixed(epsilon=1,key=b'0123456789abcdef')"], "saved in flags.txt"),
        (["--privacy=fixed(epsilon=1)", "--baselines"], "does not cover"),
        (["--privacy=fixed(epsilon=1)", "--validation_clients=0"], "held-out clients"),
        (["--privacy=fixed(epsilon=1)", "--algorithm=adabest"], "cannot go with AdaBest"),
        (["--conditions=synchronous(deadline=0.01)"], "No client can meet"),
        (["--algorithm=dmsgd", "--clients_per_round=5"], "needs all 10 clients"),
    ],
)
def test_bad_parts_get_one_line_and_leave_no_folder(tmp_path, flags, message):
    assert_one_line(call("federate", tmp_path, *SMALL, *flags, "--output_dir=out"), message)
    assert not (tmp_path / "out").exists()


def test_curves_leave_out_a_metric_for_the_runs_that_lack_it(tmp_path):
    runs = {
        "plain": [[{"round": 1, "loss": 2.0}]] * 2,
        "private": [[{"round": 1, "clip": 1.0}]] * 2,
    }
    plots.learning_curves(runs, tmp_path / "curves.png")
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
