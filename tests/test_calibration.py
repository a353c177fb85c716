"""`federated.calibrate`."""

import keras
import numpy as np
import pytest
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import federated
import tfgda
from helpers import assert_close, classifier, population
from tfgda.layers import FeatureNormalization


def test_the_statistics_are_those_of_the_pooled_features_and_training_keeps_them():
    clients = population(1, 0, 40, 7)
    model = tfgda.adapt(classifier(), 3, "entame")
    model.compile("sgd")
    features = np.asarray(model.backbone(np.concatenate([x for x, _ in clients.values()])))
    federated.calibrate(model, clients)
    federated.Simulation(model, federated.FedAvg(), clients).run_round(["c", "d"])
    assert_close(model.normalization.get_weights(), [features.mean(0), features.var(0), 48])
    assert model.head.kernel.numpy().any()


def test_a_large_mean_does_not_swamp_the_variance():
    model = keras.Sequential([keras.Input((4,)), FeatureNormalization()])
    clients = {id_: (x + 1e4, y) for id_, (x, y) in population(20, 30, 5).items()}
    federated.calibrate(model, clients)
    pooled = np.concatenate([x for x, _ in clients.values()], dtype="float64")
    np.testing.assert_allclose(model.layers[0].variance.numpy(), pooled.var(0), rtol=1e-2)


def test_the_head_picks_the_nearest_class_mean_as_scikit_learn_does():
    clients = population(*[3] * 40)
    x, y = (np.concatenate(part) for part in zip(*clients.values(), strict=True))
    model = keras.Sequential([keras.Input((4,)), FeatureNormalization(), keras.layers.Dense(3)])
    federated.calibrate(model, clients, set_head=True)
    nearest = make_pipeline(StandardScaler(), NearestCentroid()).fit(x, y)
    np.testing.assert_array_equal(np.argmax(model(x), axis=1), nearest.predict(x))


def test_a_model_without_the_layer_is_refused():
    with pytest.raises(tfgda.InputError, match="one FeatureNormalization"):
        federated.calibrate(classifier(), population(3))
