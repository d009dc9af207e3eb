"""Builds small Keras models and records what Keras computes. Runs where Keras is installed.

    keras_models.py FOLDER [FILE...]

For each case this writes NAME.h5 or NAME.keras, and beside it NAME.*.in.npz and NAME.*.out.npz.
Each FILE is a model saved by others, of which only the two records are written.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

SAMPLES = 3
OPEN_SIZE = 13
TOKENS = 20
random = np.random.default_rng(0)


def convolutions(k, nn, form="channels_last"):
    last = form == "channels_last"
    x = k.Input((12, 11, 3) if last else (3, 12, 11))
    y = nn.Rescaling(0.5, offset=-1)(x)
    y = nn.ZeroPadding2D(((0, 1), (2, 1)), data_format=form)(y)
    y = nn.Conv2D(6, (3, 2), strides=2, padding="same", data_format=form, name="stem")(y)
    y = nn.BatchNormalization(axis=-1 if last else 1, scale=False)(y)
    y = nn.ReLU(6.0)(y)
    y = nn.Conv2D(6, 3, padding="same", dilation_rate=2, groups=2, data_format=form)(y)
    y = nn.UpSampling2D((2, 3), data_format=form)(y)
    y = nn.Cropping2D(((1, 0), (2, 3)), data_format=form)(y)
    return k.Model(x, nn.Dense(4)(nn.Flatten(data_format=form)(y)))


def channels_first(k, nn):
    return convolutions(k, nn, "channels_first")


def mobile(k, nn):
    x = k.Input((None, None, 3))
    y = nn.Normalization(mean=[0.1, 0.2, 0.3], variance=[1.0, 2.0, 3.0])(x)
    y = nn.SeparableConv2D(8, 3, strides=2, padding="same", depth_multiplier=2)(y)
    y = nn.DepthwiseConv2D(3, padding="same", depth_multiplier=2, activation="swish")(y)
    gate = nn.Dense(16, activation="hard_sigmoid")(nn.GlobalAveragePooling2D()(y))
    y = nn.Multiply()([y, nn.Reshape((1, 1, 16))(gate)])
    y = nn.Add()([y, gate])
    y = nn.Dense(8, activation="gelu")(nn.LayerNormalization()(y))
    y = nn.PReLU(shared_axes=[1, 2])(nn.GroupNormalization(groups=2)(y))
    pools = [nn.AveragePooling2D(3, 2, "same")(y), nn.MaxPooling2D(2, padding="same")(y)]
    y = nn.UpSampling2D(2, interpolation="bilinear")(nn.Concatenate()(pools))
    return k.Model(x, [nn.Softmax()(y), nn.GlobalMaxPooling2D(keepdims=True)(y)])


def transposed(k, nn):
    x = k.Input((5, 4, 2))
    shapes = [(3, 2, "same"), (2, 3, "same"), (4, 2, "same"), (2, 3, "valid"), (3, 1, "valid")]
    outputs = [nn.Conv2DTranspose(3, size, step, padding)(x) for size, step, padding in shapes]
    outputs += [nn.Resizing(7, 9, interpolation=way)(x) for way in ("nearest", "bilinear")]
    return k.Model(x, [*outputs, nn.CenterCrop(2, 3)(x)])


def sequence(k, nn):
    layers = [
        k.Input((16, 3)),
        nn.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="elu"),
        nn.SeparableConv1D(5, 2, strides=2, padding="same"),
        nn.DepthwiseConv1D(3),
        nn.ZeroPadding1D((1, 2)),
        nn.Conv1DTranspose(4, 3, strides=2, padding="same"),
        nn.MaxPooling1D(3, 2),
        nn.UpSampling1D(2),
        nn.Cropping1D((1, 2)),
        nn.AveragePooling1D(2, padding="same"),
        nn.SpatialDropout1D(0.5),
        nn.Flatten(),
        nn.BatchNormalization(),
        nn.Dense(6),
        nn.RepeatVector(3),
        nn.TimeDistributed(nn.Dense(4)),
        nn.BatchNormalization(center=False),
        nn.Permute((2, 1)),
        nn.UnitNormalization(),
        nn.GlobalMaxPooling1D(),
    ]
    return k.Sequential(layers)


def activations(k, nn):
    x = k.Input((7,))
    names = "relu relu6 elu selu gelu swish mish tanh sigmoid hard_sigmoid softplus softsign"
    names += " softmax log_softmax exponential leaky_relu linear"
    layers = [nn.Activation(getattr(tf.nn, n) if k is tf_keras and hasattr(tf.nn, n) else n)
              for n in names.split()]  # fmt: skip
    layers += [nn.LeakyReLU(0.1), nn.ELU(0.5), nn.ReLU(1.0, 0.2, 0.5), nn.ReLU(negative_slope=0.3)]
    layers += [nn.ReLU(threshold=0.4), nn.Dense(3, activation=nn.LeakyReLU(0.4))]
    return k.Model(x, [layer(x) for layer in layers])


def merges(k, nn):
    a, b, v = k.Input((4, 5), name="a"), k.Input((4, 5), name="b"), k.Input((5,), name="v")
    kinds = [nn.Add, nn.Subtract, nn.Multiply, nn.Average, nn.Maximum, nn.Minimum]
    outputs = [kind()([a, b]) for kind in kinds]
    outputs += [nn.Concatenate(axis=1)([nn.Conv1D(5, 2)(a), b]), nn.Dot(axes=1)([a, b])]
    outputs += [nn.Dot(axes=(2, 1))([a, v]), nn.Dot(axes=1, normalize=True)([v, nn.Dense(5)(v)])]
    return k.Model([a, b, v], [*outputs, nn.Attention(use_scale=True)([a, b])])


def nested(k, nn):
    i = k.Input((6,))
    frozen = nn.Dense(6, trainable=False)
    inner = k.Model(i, nn.Dense(6)(nn.BatchNormalization()(frozen(nn.Normalization()(i)))))
    stack = k.Sequential([k.Input((6,)), nn.BatchNormalization(), nn.Dense(6), nn.PReLU()])
    base = k.Sequential([k.Input((6,)), nn.BatchNormalization(), nn.Dense(6)])
    base.trainable = False
    outer = k.Sequential([k.Input((6,)), base, nn.Dense(6)])
    shared = nn.Dense(6, activation="tanh")
    x = k.Input((6,))
    first = inner(shared(x))
    second = stack(outer(first))
    return k.Model(x, [first, stack(inner(shared(second))), second])


def transformer(k, nn):
    ids = k.Input((None,), dtype="int32")
    x = nn.Embedding(TOKENS, 8)(ids)
    y = nn.MultiHeadAttention(2, 3, value_dim=5)(x, x, use_causal_mask=True)
    x = nn.LayerNormalization(epsilon=1e-6)(nn.Add()([x, y]))
    y = nn.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="de", activation="relu")(x)
    y = nn.EinsumDense("abcd,cde->abe", (None, 8))(y)
    y, scores = nn.MultiHeadAttention(2, 4, use_bias=False)(y, x, return_attention_scores=True)
    return k.Model(ids, [nn.Dense(3)(nn.GlobalAveragePooling1D()(y)), scores])


def masked(k, nn):
    ids = k.Input((9,), dtype="int32")
    x = nn.Embedding(TOKENS, 8, mask_zero=True)(ids)
    y = nn.MultiHeadAttention(2, 4)(x, x)
    both = nn.Add()([nn.Embedding(TOKENS, 8, mask_zero=True)(ids) for _ in range(2)])
    z = nn.MultiHeadAttention(2, 4, dropout=0.1)(both, both)
    pooled = nn.GlobalAveragePooling1D()(nn.Dense(4)(nn.LayerNormalization()(nn.Add()([x, y]))))
    return k.Model(ids, [pooled, y, z, nn.GlobalAveragePooling1D()(z)])


def masked_sequence(k, nn):
    embedding = nn.Embedding(TOKENS, 4, mask_zero=True)
    ids = k.Input((9,), dtype="int32")
    return k.Sequential([ids, embedding, nn.Dropout(0.1), nn.GlobalAveragePooling1D()])


def distributed(k, nn):
    frame = k.Sequential([k.Input((5, 5, 2)), nn.Conv2D(3, 2), nn.Flatten()])
    return k.Sequential([k.Input((4, 5, 5, 2)), nn.TimeDistributed(frame)])


def operators(k, nn):
    x = k.Input((6, 5, 3))
    y = nn.Conv2D(4, 1)(x)
    y = (2 - y * np.arange(4, dtype="float32")) / 3 + 1
    if k is keras:
        ops, mean, join = keras.ops, keras.ops.mean, keras.ops.concatenate
        rows = ops.reshape(y, (-1, 30, 4))
    else:
        ops, mean, join = tf, tf.reduce_mean, tf.concat
        rows = tf.reshape(y, (tf.shape(y)[0], 30, 4))
    left, right = ops.split(y, 2, axis=-1)
    outputs = [
        mean(ops.square(y), axis=(1, 2)),
        mean(y, axis=-1, keepdims=True),
        mean(y, axis=1),
        join([ops.sqrt(ops.abs(right)), ops.maximum(left, 0.5)], axis=3),
        y[:, 1:-1, ::2, ::-1],
        y[:, 2],
        ops.stack([x[:, :, :, i] for i in (2, 0)], axis=-1),
        ops.matmul(ops.transpose(rows, (0, 2, 1)), rows),
        ops.pad(y, ((0, 0), (1, 2), (0, 1), (0, 0)), mode="reflect"),
        ops.squeeze(
            ops.expand_dims(ops.where(y > 1, y, left[..., :1] if k is keras else 0.5), 1), 1
        ),
    ]
    return k.Model(x, outputs)


def application(k, _):
    return k.applications.MobileNetV3Small((32, 32, 3), 0.75, weights=None, classes=5)


def lambda_layer(k, nn):
    return k.Sequential([k.Input((4,)), nn.Lambda(lambda x: x * 2, name="doubler")])


def recurrent(k, nn):
    return k.Sequential([k.Input((4, 2)), nn.LSTM(2, name="memory")])


CASES = [convolutions, channels_first, mobile, transposed, sequence, activations, merges, nested]
CASES += [transformer, masked, masked_sequence, distributed, operators, application]
REFUSED = [lambda_layer, recurrent]


def randomize(model):
    """Fresh models have zero biases and unit statistics, which would hide mistakes."""
    for weight in model.weights:
        if "variance" in weight.name or "gamma" in weight.name:
            weight.assign(random.uniform(0.5, 1.5, weight.shape))
        elif len(weight.shape) and not np.any(weight.numpy()):
            weight.assign(random.normal(0, 0.3, weight.shape))
    for layer in model._flatten_layers():
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()


def record(model, path):
    inputs = {}
    for tensor in model.inputs:
        shape = (SAMPLES, *(size or OPEN_SIZE for size in tensor.shape[1:]))
        if "int" in str(tensor.dtype):
            values = random.integers(1, TOKENS, shape).astype("int32")
            values[1:, -3:] = 0
        else:
            values = random.normal(0, 1, shape).astype("float32")
        inputs[tensor._keras_history[0].name] = values
    values = list(inputs.values())
    outputs = model.predict_on_batch(values if len(values) > 1 else values[0])
    np.savez(f"{path}.in.npz", **inputs)
    np.savez(f"{path}.out.npz", *tf.nest.flatten(outputs))


def main():
    folder = Path(sys.argv[1])
    for k, version in ((tf_keras, 2), (keras, 3)):
        for case in CASES + REFUSED:
            k.utils.set_random_seed(1)
            model = case(k, k.layers)
            randomize(model)
            for container in ("h5", "keras"):
                path = folder / f"{case.__name__}{version}.{container}"
                model.save(path)
                if case in CASES:
                    record(model, path)
    for file in map(Path, sys.argv[2:]):
        k = keras if "keras3" in file.name else tf_keras
        record(k.models.load_model(file, compile=False), folder / file.name)


if __name__ == "__main__":
    main()
