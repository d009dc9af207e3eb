"""Keras models that are easy to misread, and what Keras computes. Runs where Keras is installed.

    keras_corners.py FOLDER

Writes NAME.h5 for Keras 2 and NAME.keras for Keras 3, each with its records as in keras_models.py,
and corners.json: {file: the words of its refusal, or null if it must give Keras's numbers}.
"""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from keras_models import TOKENS, randomize, record

# A name, a function of the model's inputs, and the refusal.
Corner = tuple[str, Callable[..., Any], str | None]
BATCH, MASKED, TRAINING = "across the batch", "masked", "training=True"


def swish(x: Any) -> Any:
    return x * keras.ops.sigmoid(1.702 * x)


def linear(x: Any) -> Any:
    return 2 * x


def arguments(k: Any) -> Iterator[Corner]:
    """Functions of floats of shape [batch, 3, 4, 3]."""
    nn = k.layers

    def inner(layer: Any) -> Any:
        return k.Sequential([k.Input((3, 4, 3)), layer])

    yield "nested_norm", lambda x: inner(nn.BatchNormalization())(x, training=True), TRAINING
    yield "nested_dropout", lambda x: inner(inner(nn.Dropout(0.5)))(x, training=True), TRAINING
    yield "nested_dense", lambda x: inner(nn.Dense(2))(x, training=True), None
    yield "frozen_norm", lambda x: nn.BatchNormalization(trainable=False)(x, training=True), None
    yield "steps", lambda x: nn.TimeDistributed(nn.Dropout(0.5))(x, training=True), TRAINING
    yield "batch_softmax", lambda x: nn.Softmax(axis=0)(x), BATCH
    yield "in_integers", nn.Rescaling(2.5, dtype="int32"), "'dtype'"
    yield "tf_function", lambda x: nn.Dense(2, activation=tf.nn.leaky_relu)(x), None
    noise = [nn.RandomFlip(), nn.RandomRotation(0.1), nn.RandomZoom(0.1), nn.RandomContrast(0.1)]
    noise += [nn.RandomTranslation(0.1, 0.1), nn.RandomBrightness(0.1), nn.GaussianNoise(1.0)]
    noise += [nn.SpatialDropout2D(0.1), nn.ActivityRegularization(0.1), nn.GaussianDropout(0.1)]
    yield "augmented", lambda x: k.Sequential([k.Input((3, 4, 3)), *noise])(x), None

    def attend(x: Any, training: bool | None = None, **options: Any) -> Any:
        rows = nn.Reshape((12, 3))(x)
        return nn.MultiHeadAttention(2, 2, **options)(rows, rows, training=training)

    yield "attention_axes", lambda x: attend(x, attention_axes=(1,), output_shape=(5,)), None
    yield "attention_dropout", lambda x: attend(x, True, dropout=0.5), TRAINING
    if k is tf_keras:
        bias = [1.0, 2.0, 3.0]
        yield "silu", lambda x: tf.nn.silu(x, beta=1.702), None
        yield "norm", lambda x: tf.math.l2_normalize(x, axis=1, epsilon=1e-12), None
        yield "norm_of_all", tf.math.l2_normalize, BATCH
        yield "norm_epsilon", lambda x: tf.math.l2_normalize(x, 1, epsilon=4.0), "'epsilon'"
        yield "bias", lambda x: tf.nn.bias_add(x, bias, data_format="NHWC"), None
        yield "bias_first", lambda x: tf.nn.bias_add(x, bias, data_format="NCHW"), "'data_format'"
        yield "mean", lambda x: tf.reduce_mean(tf.cast(x * 9, "int32"), axis=1), None
        yield "resize", lambda x: tf.image.resize(x, (5, 7), method="nearest"), None
        yield "resize_v1", lambda x: tf.compat.v1.image.resize(x, (5, 7)), "compat.v1"
        yield "pad", lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 0], [0, 2]], constant_values=3), None
        return
    ops = keras.ops

    def pixels(x: Any) -> Any:
        return ops.cast(ops.clip(x * 200, 0, 255), "uint8")

    yield "own_swish", lambda x: nn.Dense(2, activation=swish)(x), "custom activation 'swish'"
    yield "own_linear", lambda x: nn.Activation(linear)(x), "custom activation 'linear'"
    yield "gelu_op", lambda x: nn.Activation(ops.gelu)(x), None
    yield "celu", lambda x: ops.celu(x, alpha=0.3), None
    yield "initial", lambda x: ops.max(x, axis=1, initial=2.0), "'initial'"
    yield "softmax_of_all", lambda x: ops.softmax(x, axis=None), BATCH
    yield "int8", lambda x: ops.cast(ops.cast(x * 100, "int32"), "int8"), None
    yield "float_to_int8", lambda x: ops.cast(x * 100, "int8"), "clip it first"
    yield "narrow_sum", lambda x: pixels(x) - 128, "wrap around"
    yield "widened", lambda x: ops.cast(pixels(x), "int32") - 128, None
    yield "mean", lambda x: ops.mean(ops.cast(x * 9, "int32"), axis=1), None
    yield "where", lambda x: ops.where(np.array([True, False, True]), x, x * 2), None
    yield "pad", lambda x: ops.pad(x, [[0, 0], [1, 0], [0, 0], [0, 2]], constant_values=3), None
    yield "softmax_mask", lambda x: nn.Softmax()(x, x > 0), "position 2"


def masks(k: Any) -> Iterator[Corner]:
    """Functions of a plain and a masked tensor of shape [batch, 9, 4], which are then averaged."""
    nn, old = k.layers, k is tf_keras

    def inner(*layers: Any) -> Any:
        return k.Sequential([k.Input((9, 4)), *layers])

    single = {
        "rescaling": nn.Rescaling(2.0),
        "identity": nn.Identity(),
        "normalization": nn.Normalization(mean=1.0, variance=2.0),
        "unit": nn.UnitNormalization(),
        "batch_norm": nn.BatchNormalization(),
        "distributed": nn.TimeDistributed(nn.Dense(4)),
        "distributed_norm": nn.TimeDistributed(nn.LayerNormalization()),
        "convolution": nn.Conv1D(4, 1),
        "einsum": nn.EinsumDense("abc,cd->abd", (9, 4)),
        "reshape": nn.Reshape((9, 4)),
        "dropout": nn.SpatialDropout1D(0.1),
        "prelu": nn.PReLU(),
        "nested": inner(nn.Dense(4)),
        "nested_pooling": inner(nn.GlobalAveragePooling1D(keepdims=True)),
    }
    for name, layer in single.items():
        yield name, lambda _, e, layer=layer: layer(e), None
    yield "operator", lambda v, e: e + v, None
    yield "cast", lambda _, e: (tf if old else keras.ops).cast(e, "float32"), None
    yield "given", lambda v, _: nn.GlobalAveragePooling1D(keepdims=True)(v, v[:, :, 0] > -1), None
    yield "along_steps", lambda _, e: nn.Concatenate(axis=1)([e, e]), MASKED
    merges = dict.fromkeys([nn.Add, nn.Subtract, nn.Concatenate])
    merges |= dict.fromkeys([nn.Multiply, nn.Maximum], None if old else MASKED)
    merges |= dict.fromkeys([nn.Average, nn.Attention], MASKED)
    for kind, refusal in merges.items():
        name = kind.__name__
        yield f"{name}_second", lambda v, e, kind=kind: kind()([v, e]), refusal
        yield f"{name}_both", lambda _, e, kind=kind: kind()([e, nn.Dense(4)(e)]), refusal


def models(k: Any) -> Iterator[tuple[str, Any, str | None]]:
    for name, build, refusal in arguments(k):
        x = k.Input((3, 4, 3))
        yield name, k.Model(x, build(x)), refusal
    for name, build, refusal in masks(k):
        ids, v = k.Input((9,), dtype="int32", name="ids"), k.Input((9, 4), name="v")
        y = build(v, k.layers.Embedding(TOKENS, 4, mask_zero=True)(ids))
        others = [k.layers.Flatten()(v), k.layers.Embedding(TOKENS, 1)(ids)]  # both inputs are used
        outputs = [k.layers.GlobalAveragePooling1D()(y), y, *others]
        yield f"mask_{name}", k.Model([ids, v], outputs), refusal


def main() -> None:
    folder, refusals = Path(sys.argv[1]), {}
    for k, container in ((tf_keras, "h5"), (keras, "keras")):
        k.utils.set_random_seed(1)
        for name, model, refusal in models(k):
            path = folder / f"{name}.{container}"
            randomize(model)
            model.save(path)
            refusals[path.name] = refusal
            if not refusal:
                record(model, path)
    (folder / "corners.json").write_text(json.dumps(refusals))


if __name__ == "__main__":
    main()
