"""`tfgda-continual`."""

import numpy as np
import pytest

from programs import assert_one_line, call, metrics, succeed, summary

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("no_grappler")]


@pytest.mark.slow
def test_episodes_learn_each_domain_and_choose_the_rate_by_validation(tmp_path):
    rates = "--learning_rate=1e-9", "--learning_rate=0.03"
    run = succeed("continual", tmp_path, "--head=xavier", "--normalize=off", "--episodes=3", *rates)
    result = summary(run)["methods"]["xavier"]
    assert result["learning_rate"] == 0.03
    rows = [row for row in metrics(run) if row["learning_rate"] == "0.03"]
    matrix = np.reshape([float(row["test_accuracy"]) for row in rows], (3, 3))
    np.testing.assert_allclose(result["matrix"], matrix)
    assert result["test_accuracy"] == pytest.approx(np.diag(matrix).mean())
    # The first domain is learned, and the others hold classes that it lacks.
    assert matrix[0, 0] > 0.8 > matrix[0, 1:].max()
    assert (run / "matrix.png").exists()


@pytest.mark.slow
def test_a_methods_result_does_not_depend_on_those_before_it(tmp_path):
    flags = "--study=similarity", "--alpha=0.1", "--alpha=10", "--learning_rate=0.01"
    flags += "--pretraining_epochs=1", "--normalize=on", "--batch_size=64"
    alone = succeed("continual", tmp_path, *flags, "--head=small", output="alone")
    both = succeed("continual", tmp_path, *flags, "--head=kaiming", "--head=small", output="both")
    results = summary(both)["methods"]
    assert (
        summary(alone)["methods"]["small + FN"] == results["small + FN"] != results["kaiming + FN"]
    )
    assert min(result["test_accuracy"] for result in results["small + FN"]) > 0.6
    assert (both / "similarity.png").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--study=similarity", "--episodes=3"], "has no effect"),
        (["--episodes=900"], "Lower --episodes"),
        (["--model=cnn"], "The CNN needs images"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(tmp_path, flags, message):
    assert_one_line(call("continual", tmp_path, *flags), message)
    assert not list(tmp_path.iterdir())
