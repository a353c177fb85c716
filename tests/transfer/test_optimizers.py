import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers
from keras.optimizers import SGD, Adam, schedules

import tfgda
from sources import LOGITS, Watch, blobs, source, values
from tfgda import InputError
from tfgda.optimizers import FAST, RAdam

KINDS = {
    "nesterov": lambda rate: SGD(rate, momentum=0.9, nesterov=True, weight_decay=0.1),
    "adam": Adam,
    "radam": RAdam,
}


def stepped(optimizer, variables, steps=7):
    rng = np.random.default_rng(0)
    for _ in range(steps):
        optimizer.apply(
            [keras.ops.array(rng.normal(size=v.shape), "float32") for v in variables], variables
        )
    return [variable.numpy() for variable in variables]


@pytest.mark.parametrize("kind", KINDS)
def test_each_part_moves_as_under_its_own_optimizer(kind):
    make, model = KINDS[kind], source()
    together = stepped(FAST(model, make(0.1), make(0.01)), model.trainable_variables)
    backbone, head = (stepped(make(rate), source().trainable_variables) for rate in (0.01, 0.1))
    for ours, theirs in zip(together, backbone[:2] + head[2:], strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_radam_follows_pytorch():
    # torch.optim.RAdam(lr=0.1, eps=1e-7) on w⁴/4 from w = 2, after these steps.
    expected = {1: 1.2, 5: 0.028193, 6: 0.027169, 7: 0.026035, 40: 0.004907}
    weight, optimizer = keras.Variable(2.0), RAdam(0.1)
    for step in range(1, max(expected) + 1):
        optimizer.apply([weight.value**3], [weight])
        if step in expected:
            assert float(weight.numpy()) == pytest.approx(expected[step], abs=1e-5)


def test_layer_decay_scales_each_layer_with_its_normalization():
    model = source(layers.LayerNormalization(), layers.Dense(8))
    optimizer = FAST(model, SGD(1.0), SGD(0.5), layer_decay=0.5)
    optimizer.learning_rate = 2.0
    before = model.get_weights()
    optimizer.apply([keras.ops.ones(v.shape) for v in model.weights], model.weights)
    moved = [float(np.mean(a - b)) for a, b in zip(before, model.get_weights(), strict=True)]
    assert moved == pytest.approx([0.5, 0.5, 0.5, 0.5, 1, 1, 2, 2])


@pytest.fixture(params=["float32", "mixed_float16"])
def policy(request):
    keras.config.set_dtype_policy(request.param)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("how", ["plateau", "scheduler", "schedule"])
def test_t4_the_rates_keep_their_ratio(policy, how):
    """Adam moves a weight by its rate if the gradient never changes, as for these biases."""
    model = keras.Sequential(
        [
            keras.Input((1,)),
            layers.Dense(1),
            layers.Dense(
                1, kernel_initializer="ones", kernel_constraint=keras.constraints.UnitNorm()
            ),
        ]
    )
    model.compile(
        FAST(model, Adam(1e-2), Adam(1e-3)),
        lambda _, out: 1e-2 * keras.ops.mean(keras.ops.cast(out, "float32")),
    )
    callbacks = {
        "plateau": [keras.callbacks.ReduceLROnPlateau("loss", 0.5, 0, min_delta=9)],
        "scheduler": [keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)],
        "schedule": [],
    }[how]
    if how == "schedule":
        model.optimizer.learning_rate = schedules.ExponentialDecay(1e-2, 1, 0.5)
    watch = Watch(lambda model: values([layer.bias for layer in model.layers]))
    model.fit(np.zeros((2, 1)), np.zeros(2), epochs=4, callbacks=[watch, *callbacks], verbose=0)
    backbone, head = -np.diff(watch.seen, axis=0).T
    np.testing.assert_allclose(head / backbone, 10, rtol=1e-2)
    assert head[-1] / head[-2] == pytest.approx(0.5, rel=1e-2)


@pytest.mark.slow
def test_t5_a_loaded_model_takes_the_next_step_of_the_unbroken_run(tmp_path):
    x, y = blobs()
    pretrained = source(layers.BatchNormalization(), layers.Dense(8, "tanh"))
    model = tfgda.adapt(pretrained, 3, head="same_rows", l2_sp=0.1, batch_norm="train")
    decay = schedules.CosineDecay(1e-2, 9)
    model.compile(FAST(model, SGD(0.1, momentum=0.9), RAdam(decay), layer_decay=0.5))
    model.fit(
        x, y, batch_size=4, shuffle=False, verbose=0, callbacks=[tfgda.callbacks.HeadWarmup()]
    )
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "data.npz", x=x, y=y)
    script = (
        "import keras, numpy, tfgda\n"
        "model, data = keras.saving.load_model('model.keras'), numpy.load('data.npz')\n"
        "model.train_on_batch(data['x'], data['y'])\n"
        "numpy.savez('after.npz', *model.get_weights(), model.source_model()(data['x']))\n"
    )
    command = [sys.executable, "-Werror::UserWarning", "-c", script]
    subprocess.run(command, cwd=tmp_path, env=os.environ, check=True)
    model.train_on_batch(x, y)
    expected = *model.get_weights(), model.source_model()(x)
    for loaded, unbroken in zip(np.load(tmp_path / "after.npz").values(), expected, strict=True):
        np.testing.assert_allclose(loaded, unbroken, atol=1e-7)


def test_a_saved_ratio_survives_a_rate_of_zero_and_a_head_by_name(tmp_path):
    model = source(layers.Dense(4, name="neck"))
    model.compile(FAST(model, SGD(1.0), SGD(0.25), head_layers=["neck", model.layers[-1]]), LOGITS)
    model.optimizer.build(model.trainable_variables)
    model.optimizer.learning_rate = 0.0
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.optimizer.learning_rate = 2.0
    before = model.get_weights()
    model.optimizer.apply([keras.ops.ones(v.shape) for v in model.weights])
    moved = [float(np.mean(a - b)) for a, b in zip(before, model.get_weights(), strict=True)]
    assert moved == pytest.approx([0.5, 0.5, 2, 2, 2, 2])


def test_t7_a_selector_that_matches_nothing_lists_the_layers():
    model = source(layers.Dense(4, name="neck"))
    with pytest.raises(InputError, match=r"'nek' matches no trainable variable.*, neck, "):
        FAST(model, head_layers="nek")


def test_misuse_is_named():
    model, shared = source(), Adam()
    with pytest.raises(InputError, match="Give each its own"):
        FAST(model, shared, shared)
    with pytest.raises(InputError, match="built model"):
        FAST(Adam(), Adam())
    with pytest.raises(InputError, match="another model"):
        FAST(model).build(source().trainable_variables)
    with pytest.raises(InputError, match="not both"):
        FAST(model, schedules.CosineDecay(0.1, 5)).learning_rate = 0.1
