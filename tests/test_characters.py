"""Next-character prediction, from tables and from the text sets of LEAF and TFF."""

import json

import keras
import numpy as np
import pandas as pd
import pytest

import federated
from federated.data import named_features, rows, sources, texts
from programs import succeed, summary

pytestmark = pytest.mark.once
PLAY = "".join(f"line {number} of the play, naïvely; " for number in range(9))


def read_back(windows):
    x, y = texts.examples(windows)
    np.testing.assert_array_equal(x[:, 1:][y[:, 1:] > 0], y[:, :-1][y[:, 1:] > 0])
    assert ((x > 0) == (y > 0)).all()
    return bytes(y[y > 0].tolist()).decode()


def test_each_character_is_predicted_once_from_a_table_from_leaf_and_from_tff(tmp_path):
    table = pd.DataFrame({"role": ["a", "b", "a"], "text": [PLAY, "Hi", "Bye"]})
    found = texts.prepared(sources.read(table, None, rows.Reading("role", text_column="text")))
    assert read_back(found.x[found.clients == "a"]) == f"{PLAY}\nBye\n"
    assert read_back(found.x[found.clients == "b"]) == "Hi\n"

    rolled = {"x": [PLAY[at - 80 : at] for at in range(80, len(PLAY))], "y": list(PLAY[80:])}
    (tmp_path / "leaf.json").write_text(json.dumps({"user_data": {"a": rolled}}))
    found = texts.prepared(sources.read(tmp_path / "leaf.json", None, rows.Reading()))
    assert read_back(found.x) == f"{PLAY}\n"

    snippets = {"snippets": np.array([PLAY.encode(), b"Bye"], object)}
    piece = named_features._piece("train", "a", snippets, rows.Reading())
    assert read_back(texts.prepared(rows.join([piece], "TFF")).x) == f"{PLAY}\nBye\n"


def test_a_tweet_of_sent140_keeps_its_label(tmp_path):
    tweets = {"x": [["1", "Mon", "NO_QUERY", "ann", "good day", "training"]], "y": [1]}
    (tmp_path / "leaf.json").write_text(json.dumps({"user_data": {"ann": tweets}}))
    found = texts.prepared(sources.read(tmp_path / "leaf.json", None, rows.Reading()))
    assert (found.x.tolist(), found.y.tolist()) == (["good day"], [1])


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_the_command_learns_characters_and_scores_no_padding(tmp_path):
    lines = ["abcd" * count for count in (70, 95, 130, 155)]
    pd.DataFrame({"role": list("aabb"), "text": lines}).to_csv(tmp_path / "play.csv")
    flags = "--data=play.csv", "--client_column=role", "--text_column=text", "--rounds=10"
    run = succeed("federate", tmp_path, *flags)
    data = federated.data.load(tmp_path / "play.csv", client_column="role", text_column="text")
    x, y = map(np.concatenate, zip(*data.test.values(), strict=True))
    right = keras.saving.load_model(run / "model.keras").predict(x, verbose=0).argmax(-1) == y
    assert summary(run)["test_accuracy"] == pytest.approx(right[y > 0].mean())
    assert summary(run)["test_accuracy"] > 0.9
