import csv

import keras
import numpy as np
import pytest
from keras.optimizers import SGD, Adam
from scipy.special import softmax
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfgda
from sources import Watch, blobs, source, values
from tfgda import InputError, callbacks
from tfgda.optimizers import FAST

pytestmark = pytest.mark.usefixtures("no_grappler")


def compiled(optimizer, *middle, **settings):
    model = tfgda.adapt(source(*middle), 3, "baseline", **settings)
    model.compile(optimizer(model))
    return model


def fit(model, *own, steps=6, epochs=1, **settings):
    x, y = blobs(4 * steps)
    return model.fit(x, y, 4, epochs, 0, list(own), shuffle=False, **settings)


def backbone(model):
    return values(model.backbone.weights)


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda model: FAST(model, Adam(0.1), Adam(0.01, weight_decay=0.1)),
        lambda _: keras.optimizers.LossScaleOptimizer(SGD(0.1, momentum=0.9, weight_decay=0.1)),
    ],
    ids=["FAST", "one optimizer"],
)
def test_t2_the_backbone_is_released_within_one_fit(optimizer):
    watch, head = Watch(backbone), Watch(lambda model: values(model.head.weights))
    fit(
        compiled(optimizer),
        callbacks.HeadWarmup(4),
        watch,
        head,
        steps=3,
        epochs=2,
        validation_data=blobs(),
    )
    assert np.diff(watch.seen, axis=0).any(axis=1).tolist() == [False] * 4 + [True] * 2
    assert np.diff(head.seen, axis=0).any(axis=1).all()


def test_after_a_warm_up_fast_starts_adam_afresh_for_the_backbone():
    watch = Watch(backbone)
    fit(compiled(lambda model: FAST(model, 0.1, 0.01)), callbacks.HeadWarmup(5), watch)
    assert np.median(np.abs(watch.seen[6] - watch.seen[5])) == pytest.approx(0.01, rel=1e-2)


def test_the_warm_up_ends_when_validation_stops_gaining():
    validation, watch = blobs(200, seed=9), Watch(backbone)
    warmup = callbacks.HeadWarmup(validation_data=validation, patience=2)
    accuracy = Watch(lambda model: np.mean(np.argmax(model(validation[0]), 1) == validation[1]))
    fit(compiled(lambda _: SGD(0.2)), warmup, watch, accuracy, steps=24)
    expected = 2 + 2 * np.argmax(np.diff(accuracy.seen[::2]) < 0.01)
    assert 2 < expected == warmup.released_at == np.argmax(np.diff(watch.seen, axis=0).any(axis=1))


def test_an_interrupted_warm_up_leaves_the_backbone_trainable():
    def interrupt(batch, logs):
        raise KeyboardInterrupt

    model = compiled(lambda _: SGD(0.1))
    with pytest.raises(KeyboardInterrupt):
        fit(
            model,
            callbacks.HeadWarmup(9),
            keras.callbacks.LambdaCallback(on_train_batch_end=interrupt),
        )
    before = backbone(model)
    fit(model)
    assert (backbone(model) != before).all()


def test_progressive_accuracy_is_the_test_accuracy_of_the_best_so_far():
    # Wrong validation labels, so that the best weights are early ones.
    (x, y), test = blobs(90, seed=3), blobs(90, seed=4)
    validation = x, np.where(y == 2, 0, y)

    def accuracies(model):
        return [np.mean(np.argmax(model(x), 1) == y) for x, y in (validation, test)]

    model, watch = compiled(lambda _: SGD(0.1), head="zeros"), Watch(accuracies)
    progressive = callbacks.ProgressiveAccuracy(
        validation, test, validation_freq=1, restore_best_weights=True
    )
    history = fit(model, watch, progressive, steps=9)
    seen = np.array(watch.seen)
    best = {step: step - np.argmax(seen[step::-1, 0]) for step in (0, 1, 2, 3, 5, 8, 9)}
    assert best[9] == progressive.best_step < 8
    expected = {step: seen[index, 1] for step, index in best.items()}
    assert history.steps["progressive_accuracy"] == pytest.approx(expected)
    assert accuracies(model) == seen[best[9]].tolist()


def test_measurements_are_right_and_reach_history_csv_and_tensorboard(tmp_path):
    pretrained, (x, y) = source(), blobs()
    source_y = np.asarray(pretrained(x)).argmax(axis=1)

    def expected(model):
        (kernel, bias), head = model.backbone.get_weights(), model.head.get_weights()
        features, old = np.tanh(x @ kernel + bias), pretrained.get_weights()
        error = (softmax(features @ head[0] + head[1], axis=1) - np.eye(3)[y]) / len(y)
        return {
            "source_accuracy": np.mean(np.argmax(features @ old[2] + old[3], axis=1) == source_y),
            "distance": np.linalg.norm(backbone(model) - values(pretrained.weights[:2])),
            "head_norm": np.linalg.norm(head[0]),
            "gradient_norm": np.linalg.norm(error @ head[0].T),
        }

    watch = Watch(expected)
    history = fit(
        compiled(lambda _: SGD(2.0), head="zeros"),
        callbacks.StepLogger(tmp_path / "steps.csv", tmp_path),
        callbacks.Forgetting((x, source_y), every=2),
        callbacks.Distance(every=2),
        callbacks.Norms((x, y), every=2),
        watch,
        steps=3,
        epochs=2,
    )
    with (tmp_path / "steps.csv").open() as file:
        rows = list(csv.DictReader(file))
    events = EventAccumulator(str(tmp_path)).Reload()
    assert watch.seen[6]["source_accuracy"] < 1 == watch.seen[0]["source_accuracy"]
    for name in watch.seen[0]:
        right = pytest.approx({step: watch.seen[step][name] for step in (0, 2, 3, 4, 6)}, abs=1e-5)
        assert history.steps[name] == right
        assert {int(row["step"]): float(row[name]) for row in rows if row[name]} == right
        assert {event.step: event.value for event in events.Scalars(name)} == right
        assert history.history[name] == [history.steps[name][step] for step in (3, 6)]
    assert float(rows[1]["loss"]) == pytest.approx(np.log(3))


def test_measuring_changes_neither_the_training_nor_its_logs():
    results = []
    for own in ([], [callbacks.ProgressiveAccuracy(blobs(), blobs()), callbacks.Norms(blobs())]):
        keras.utils.set_random_seed(0)
        middle = (
            keras.layers.BatchNormalization(),
            keras.layers.Dropout(0.5, seed=1),
            keras.layers.Dense(8),
        )
        model = compiled(lambda _: Adam(0.1), *middle, normalize=True, batch_norm="train")
        results.append((fit(model, *own).history["loss"], values(model.weights).tolist()))
    assert results[0] == results[1]


def test_steps_go_on_through_a_second_fit_and_several_steps_to_an_execution():
    model, distance = tfgda.adapt(source(), 3), callbacks.Distance(every=3)
    model.compile(SGD(0.1), steps_per_execution=2)
    assert list(fit(model, distance).steps["distance"]) == [0, 4, 6]
    assert list(fit(model, distance).steps["distance"]) == [6, 10, 12]


def test_the_distance_counts_a_layer_unfrozen_within_a_frozen_backbone():
    model = tfgda.adapt(source(), 3, "baseline", freeze=True)
    model.backbone.layers[-1].trainable = True
    model.compile(SGD(0.1))
    before, distance = backbone(model), fit(model, callbacks.Distance()).history["distance"][0]
    assert 0 < distance == pytest.approx(np.linalg.norm(backbone(model) - before))


def test_misuse_is_named(tmp_path):
    plain = source()
    plain.compile("sgd", "sparse_categorical_crossentropy")
    with pytest.raises(InputError, match=r"tfgda\.adapt"):
        fit(plain, callbacks.HeadWarmup())
    with pytest.raises(InputError, match="Use val_loss, or compile"):
        fit(plain, callbacks.ProgressiveAccuracy(blobs()))
    with pytest.raises(InputError, match="frozen for good"):
        fit(compiled(lambda _: SGD(), freeze=True), callbacks.HeadWarmup())
    with pytest.raises(InputError, match="exists already"):
        callbacks.StepLogger(tmp_path)
