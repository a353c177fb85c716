import keras
import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import tfgda
from helpers import assert_close, assert_steps_as_keras, classifier, population
from tfgda import InputError, additive
from tfgda.layers import NeuralAdditive
from tfgda.losses import ApproxNDCG

pytestmark = pytest.mark.usefixtures("quick_lowering")

X = np.random.default_rng(0).normal(size=(400, 4)).astype("float32")


def bent(**settings):
    layers = (
        keras.layers.Rescaling(0.5, 1),
        NeuralAdditive(2, **settings),
        keras.layers.Rescaling(3, 7),
    )
    model, rng = keras.Sequential([keras.Input((4,)), *layers]), np.random.default_rng(1)
    model.set_weights([rng.normal(0, 0.3, w.shape) for w in model.weights])
    return model


@pytest.mark.once
@pytest.mark.slow
def test_contributions_are_shap_values():
    import shap  # slow to import

    model, background = bent(), X[:10]
    explainer = shap.KernelExplainer(lambda rows: np.asarray(model(rows)), background)
    ours = additive.explain(model, X[10:13], background)
    theirs = explainer.shap_values(X[10:13], l1_reg=False, silent=True)
    assert abs(theirs).max() > 0.1
    assert_close(ours, [theirs, explainer.expected_value], 1e-4)


def test_with_pairs_they_add_up_each_to_its_own_inputs_and_the_model_loads(tmp_path):
    bent(pairs=[(0, 3)]).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    contributions, base = additive.explain(model, X)
    assert_close(base + contributions.sum(axis=1), model(X), 1e-4)
    moved = additive.explain(model, X + np.eye(4)[3], X).contributions - contributions
    assert (abs(moved).max(axis=(0, 2)) > 1e-4).tolist() == [False, False, False, True, True]
    with pytest.raises(InputError, match="no longer add up"):
        additive.explain(
            keras.Sequential([keras.Input((4,)), NeuralAdditive(), keras.layers.Dense(1)]), X
        )
    with pytest.raises(InputError, match="the last is 3"):
        bent(pairs=[(0, 4)])


@pytest.mark.once
def test_it_learns_shapes_and_a_product_and_draws_them(tmp_path):
    model, shape = tfgda.models.nam((4,), pairs=[(1, 2)]), np.sin(2 * X[:, 0])
    model.compile(keras.optimizers.Adam(0.01), "mse", steps_per_execution=4)
    rows = np.tile(np.arange(400), 80)  # as one epoch, which Keras starts far sooner than 80
    model.fit(X[rows], (shape + X[:, 1] * X[:, 2])[rows], batch_size=100, verbose=0)
    contributions = additive.explain(model, X).contributions[..., 0]
    assert np.corrcoef(contributions[:, 0], shape)[0, 1] > 0.97
    assert contributions[:, 3].std() < 0.1 < 0.7 < contributions[:, 4].std()
    additive.plot_shapes(model, X, tmp_path / "shapes.png", ["a", "b", "$c_", "d"], most=2)
    assert (tmp_path / "shapes.png").read_bytes().startswith(b"\x89PNG")


def test_its_steps_in_a_federation_are_those_of_keras():
    assert_steps_as_keras(lambda: classifier(NeuralAdditive(4, (3,), [(0, 1)])), population(9)["a"])


def test_the_ranking_loss_becomes_one_minus_ndcg_and_ignores_padding():
    rng = np.random.default_rng(0)
    labels, scores = (
        rng.integers(1, 4, (5, 6)),
        rng.permuted(np.tile(np.arange(6.0), (5, 1)), axis=1),
    )
    expected = 1 - ndcg_score(2**labels - 1, scores)
    padded = (
        np.pad(labels, [(0, 0), (0, 2)], constant_values=-1),
        np.pad(scores, [(0, 0), (0, 2)], "edge"),
    )
    for pair in ((labels, scores), padded):
        assert float(ApproxNDCG(0.01)(*pair)) == pytest.approx(expected, abs=1e-5)
    assert float(ApproxNDCG()(0 * labels, scores)) == 0


def test_it_learns_to_rank_lists():
    x = X.reshape(50, 8, 4)
    relevance = np.digitize(-abs(x[..., 0]), [-1, -0.3])
    model = keras.Sequential([keras.Input((8, 4)), NeuralAdditive()])
    model.compile(keras.optimizers.Adam(0.01), ApproxNDCG())
    model.fit(x, relevance, batch_size=50, epochs=30, verbose=0)
    assert ndcg_score(relevance, np.asarray(model(x))[..., 0]) > 0.97
