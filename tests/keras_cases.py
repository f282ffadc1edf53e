"""Small models that between them use Keras's built-in layers, losses and common metrics.

Random layers are given ranges of one value, or rates so small that they change nothing.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

CLASSES = 4
FLAT, SERIES, IMAGE, VOLUME, TOKENS = (6,), (6, 3), (6, 6, 3), (4, 4, 4, 2), (5,)


@dataclasses.dataclass(frozen=True)
class Case:
    """Each function takes a Keras. `body` gives a list of layers, or a function of a tensor."""

    body: Callable = lambda k: []
    shape: tuple = FLAT
    labels: str = "sparse"
    loss: Callable = lambda k: k.losses.SparseCategoricalCrossentropy(from_logits=True)
    metrics: Callable = lambda k: [k.metrics.SparseCategoricalAccuracy()]
    activation: str | Callable | None = None
    by_step: bool = False
    tolerance: float = 2e-3

    def model(self, k):
        x = inputs = k.Input(self.shape, dtype="int32" if self.shape == TOKENS else "float32")
        body = self.body(k)
        for layer in body if isinstance(body, list) else [body]:
            x = layer(x)
        x = x if self.by_step else k.layers.Flatten()(x)
        return k.Model(inputs, k.layers.Dense(CLASSES, self.activation, dtype="float32")(x))

    def examples(self, size, rng):
        x = rng.uniform(-1, 1, (size, *self.shape)).astype("f")
        if self.shape == TOKENS:
            real = np.arange(TOKENS[0]) < rng.integers(1, TOKENS[0] + 1, (size, 1))
            x = (rng.integers(1, 9, x.shape) * real).astype("int32")
        classes = rng.integers(CLASSES, size=(size, *self.shape[: self.by_step]), dtype="int32")
        return x, {
            "sparse": classes,
            "one_hot": np.eye(CLASSES, dtype="f")[classes],
            "bits": rng.integers(2, size=(size, CLASSES)).astype("f"),
            "amounts": rng.uniform(0.1, 1, (size, CLASSES)).astype("f"),
        }[self.labels]


def layers(shape, *specs, **options):
    """Each spec is a layer's name, or that and its arguments, which may end with keywords."""

    def make(k, name, *arguments):
        keywords = arguments[-1] if arguments and isinstance(arguments[-1], dict) else {}
        if "dtype" in keywords:
            keywords = keywords | {"dtype": k.mixed_precision.Policy(keywords["dtype"])}
        return getattr(k.layers, name)(*arguments[: len(arguments) - bool(keywords)], **keywords)

    specs = [(spec,) if isinstance(spec, str) else spec for spec in specs]
    return Case(lambda k: [make(k, *spec) for spec in specs], shape, **options)


def objective(labels, activation, loss, *metrics, **loss_options):
    def made(k):
        return [getattr(k.metrics, m)() if isinstance(m, str) else m(k.metrics) for m in metrics]

    return Case(
        lambda k: [k.layers.Dense(5, "tanh")],
        labels=labels,
        activation=activation,
        loss=lambda k: getattr(k.losses, loss)(**loss_options),
        metrics=made,
    )


def spectrum(x):
    mirrored = tf.pad(x, [(0, 0), (2, 1), (0, 0)], "REFLECT")
    return tf.abs(tf.signal.rfft(tf.pad(mirrored, [(0, 0), (0, 0), (1, 2)], "SYMMETRIC"), [8]))


def merges(k):
    def body(x):
        pair = [k.layers.Dense(3)(x), k.layers.Dense(3)(x)]
        names = "Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum"
        merged = [getattr(k.layers, name)()(pair) for name in names]
        return k.layers.Concatenate()([*merged, k.layers.Dot(1, normalize=True)(pair)])

    return body


def attention(name, *arguments, **options):
    def body(k):
        layer = getattr(k.layers, name)(*arguments)

        def attend(x):
            x = k.layers.Dense(4)(x)
            return layer(x, x, **options) if arguments else layer([x, x], **options)

        return attend

    return Case(body, SERIES)


def adapted(k):
    """LoRA on each kind of kernel. The last one's final axis is not its result's."""
    stack, shape = [
        k.layers.Dense(5, "gelu"),
        k.layers.EinsumDense("abc,cde->abde", (6, 2, 3), "gelu", bias_axes="de"),
        k.layers.EinsumDense("abde,fde->abf", (6, 4)),
    ], (None, *SERIES)  # fmt: skip
    for layer in stack:
        layer.build(shape)
        layer.enable_lora(2, lora_alpha=3, b_initializer="glorot_uniform")
        shape = layer.compute_output_shape(shape)
    return stack


def penalising(k):
    class Penalty(k.layers.Layer):
        def call(self, x):
            self.add_loss(0.3 * tf.reduce_mean(tf.square(x)))
            return x

    return [k.layers.Dense(5), Penalty()]


def activations(k):
    names = ["relu", "elu", "selu", "gelu", "swish", "softplus", "softsign", "hard_sigmoid", "mish"]
    names += ["sigmoid", "tanh", "exponential", "softmax"]
    return lambda x: k.layers.Concatenate()([k.layers.Dense(2, name)(x) for name in names])


def recurrences(k):
    """Masks have gaps and may begin a sequence. Widths are not whole vector registers."""

    def body(tokens):
        real, x = tokens % 3 > 0, k.layers.Embedding(9, 3)(tokens)
        start = [k.layers.Dense(19)(x[:, 0]) for _ in "hc"]
        lstm = k.layers.LSTM(19, return_state=True, go_backwards=True, **EACH_STEP)
        gru = k.layers.GRU(19, return_state=True, zero_output_for_mask=True)
        parts = [*lstm(x, start, mask=real), *gru(x, start[0], mask=real)]
        parts += [k.layers.LSTM(2)(x, mask=real), k.layers.GRU(5, **EACH_STEP)(x)]
        return k.layers.Concatenate()([k.layers.Flatten()(part) for part in parts])

    return body


def encoder_and_decoder(k):
    def body(tokens):
        x = k.layers.Embedding(9, 3, **MASKED)(tokens)
        _, *states = k.layers.Bidirectional(k.layers.LSTM(4, return_state=True))(x)
        return k.layers.Bidirectional(k.layers.LSTM(4, **EACH_STEP))(x, initial_state=states)

    return body


def normalisations(k):
    def body(images):
        x, twice = k.layers.Conv2D(18, 2, 2)(images), k.layers.LayerNormalization()
        parts = [twice(k.layers.Dense(18)(twice(x))), k.layers.GroupNormalization(2)(x)]
        return k.layers.BatchNormalization(momentum=0.8)(k.layers.Concatenate()(parts))

    return body


def second_derivative(k):
    class Slope(k.layers.Layer):
        def __init__(self):
            super().__init__()
            self.norm = k.layers.LayerNormalization()

        def call(self, x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = self.norm(x)
                score = tf.reduce_sum(tf.sin(y))
            return y + tf.square(tape.gradient(score, x))

    return [k.layers.Dense(5), Slope()]


def nested_layers(k):
    """Stock layers in a loop, a mapping and a wrapper. The cell's is built by its first batch."""

    class Cell(k.layers.Layer):
        state_size = 3

        def __init__(self):
            super().__init__()
            self.norm = k.layers.LayerNormalization()

        def call(self, x, states):
            return (state := self.norm(x + states[0])), [state]

    class Mapped(Cell):
        def call(self, x):
            by_step = tf.vectorized_map(self.norm, tf.transpose(x * x, [1, 0, 2])[:, :, None])
            return self.norm(x) + tf.transpose(by_step[:, :, 0], [1, 0, 2])

    def body(x):
        x = k.layers.TimeDistributed(k.layers.GRU(3))(k.layers.Dense(3)(x))
        x = k.layers.TimeDistributed(k.layers.LayerNormalization())(x)
        return k.layers.RNN(Cell())(Mapped()(x))

    return body


def frames(k):
    """The second and third inner layers look at the batch, and so at one step at a time."""
    each = k.Sequential([k.layers.Conv2D(3, 2, activation="tanh"), k.layers.MaxPooling2D(2, 1)])
    centred = k.layers.Dense(3, lambda x: x - tf.reduce_mean(x, 0))
    return list(map(k.layers.TimeDistributed, (each, centred, k.layers.BatchNormalization())))


SAME, EACH_STEP, MASKED = {"padding": "same"}, {"return_sequences": True}, {"mask_zero": True}
MIX = "Dense", 3  # gives the layers after it a gradient to pass back
CASES = {
    "activations": Case(activations),
    "activation_layers": layers(FLAT, MIX, "PReLU", "LeakyReLU", "ELU", ("ReLU", 6.0), "Softmax"),
    "einsum_dense": layers(SERIES, ("EinsumDense", "abc,cd->abd", (6, 2), {"bias_axes": "d"})),
    "one_feature": layers((6, 1), ("Dense", 2)),
    "merges": Case(merges),
    "reshaping": layers(FLAT, MIX, ("RepeatVector", 4), ("Permute", (2, 1)), ("Reshape", (2, 6))),
    "identity": layers(FLAT, MIX, "Identity", ("Activation", "tanh"), ("Rescaling", 2.0, 0.5)),
    "lambda": layers(FLAT, MIX, ("Lambda", lambda x: tf.cumsum(x, 1) * tf.math.erf(x))),
    "spectra": layers(SERIES, MIX, ("Lambda", spectrum)),
    "sorting": layers(FLAT, MIX, ("Lambda", tf.sort, {"output_shape": lambda shape: shape})),
    "frozen": layers(FLAT, MIX, ("Dense", 4, {"trainable": False})),
    "regularisers": layers(FLAT, ("Dense", 3, {"kernel_regularizer": "l2"})),
    "activity_regulariser": layers(FLAT, ("Dense", 3, {"activity_regularizer": "l2"})),
    "activity_layer": layers(FLAT, MIX, ("ActivityRegularization", 0.01, 0.1)),
    "add_loss": Case(penalising),
    "constraints": layers(FLAT, ("Dense", 3, {"kernel_constraint": "non_neg"})),
    "unit_norm": layers(FLAT, ("Dense", 3, {"kernel_constraint": "unit_norm"})),
    "bfloat16": layers(FLAT, ("Dense", 5, {"dtype": "mixed_bfloat16"}), tolerance=0.05),
    "float16": layers(FLAT, ("Dense", 5, {"dtype": "mixed_float16"})),
    "float64": layers(FLAT, ("Dense", 5, {"dtype": "float64"})),
    "spectral_norm": Case(lambda k: [k.layers.SpectralNormalization(k.layers.Dense(3))]),
    "noise": layers(FLAT, MIX, ("Dropout", 1e-9), ("GaussianNoise", 1e-9)),
    "gaussian_dropout": layers(FLAT, MIX, ("GaussianDropout", 1e-14)),
    "spatial_dropout": layers(IMAGE, MIX, ("SpatialDropout2D", 1e-9), ("AlphaDropout", 1e-9)),
    "batch_norm": layers(FLAT, ("Dense", 4, "tanh"), "BatchNormalization"),
    "image_batch_norm": layers(IMAGE, ("Conv2D", 2, 3), "ReLU", "BatchNormalization"),
    "layer_norm": layers(SERIES, ("Dense", 4), "LayerNormalization", "UnitNormalization"),
    "group_norm": layers(IMAGE, ("Conv2D", 4, 3), ("GroupNormalization", 2)),
    "normalisations": Case(normalisations, IMAGE),
    "second_derivative": Case(second_derivative),
    "rms_norm": layers(SERIES, MIX, "RMSNormalization"),
    "normalization": layers(FLAT, MIX, ("Normalization", {"mean": 1.0, "variance": 4.0})),
    "conv_1d": layers(SERIES, MIX, ("Conv1D", 2, 2, {"padding": "causal"}), ("MaxPooling1D", 2)),
    "conv_2d": layers(IMAGE, MIX, ("Conv2D", 4, 3, 2, SAME), ("MaxPooling2D", 2, 1, SAME)),
    "conv_3d": layers(VOLUME, MIX, ("Conv3D", 2, 2, SAME), ("MaxPooling3D", 2)),
    "dilated_1d": layers(SERIES, MIX, ("Conv1D", 2, 2, {"dilation_rate": 2, "padding": "causal"})),
    "dilated_2d": layers(IMAGE, MIX, ("Conv2D", 2, 2, {"dilation_rate": 2})),
    "depthwise": layers(IMAGE, MIX, ("DepthwiseConv2D", 3, 2, {"depth_multiplier": 2})),
    "depthwise_1d": layers(SERIES, MIX, ("DepthwiseConv1D", 2), ("SeparableConv1D", 2, 2)),
    "separable": layers(IMAGE, MIX, ("SeparableConv2D", 2, 2, {"dilation_rate": 2})),
    "transposed_1d": layers(SERIES, MIX, ("Conv1DTranspose", 2, 3, 2)),
    "transposed_2d": layers(IMAGE, MIX, ("Conv2DTranspose", 2, 3, 2, SAME)),
    "transposed_3d": layers(VOLUME, MIX, ("Conv3DTranspose", 1, 2)),
    "pools_1d": layers(SERIES, MIX, ("AveragePooling1D", 2), "GlobalMaxPooling1D"),
    "pools_2d": layers(IMAGE, MIX, ("AveragePooling2D", 3, 2, SAME), "GlobalMaxPooling2D"),
    "pools_3d": layers(VOLUME, MIX, ("AveragePooling3D", 2), "GlobalAveragePooling3D"),
    "borders_1d": layers(SERIES, MIX, ("ZeroPadding1D", 2), ("Cropping1D", 1), "UpSampling1D"),
    "borders_2d": layers(IMAGE, MIX, ("ZeroPadding2D", 1), ("Cropping2D", 2), "UpSampling2D"),
    "borders_3d": layers(VOLUME, MIX, "ZeroPadding3D", "Cropping3D", "UpSampling3D"),
    "bilinear": layers(IMAGE, MIX, ("UpSampling2D", {"interpolation": "bilinear"})),
    "resizing": layers(IMAGE, MIX, ("Resizing", 4, 9), ("CenterCrop", 3, 5)),
    "nearest": layers(IMAGE, MIX, ("Resizing", 9, 4, "nearest")),
    "rotation": layers(IMAGE, ("RandomRotation", (0.1, 0.1)), MIX),
    "translation": layers(IMAGE, ("RandomTranslation", (0.3, 0.3), (-0.2, -0.2), "wrap"), MIX),
    "zoom": layers(IMAGE, ("RandomZoom", (0.4, 0.4), {"fill_mode": "constant"}), MIX),
    "crop": layers(IMAGE, ("RandomCrop", 6, 6), MIX),
    "contrast": layers(IMAGE, ("RandomContrast", 1e-7), ("RandomBrightness", 1e-9), MIX),
    "flip": layers(IMAGE, "RandomFlip", MIX, "GlobalAveragePooling2D"),
    # Large enough for the rewrites of the threads backend.
    "wide_dense": layers(FLAT, ("Dense", 208, "relu"), ("Dense", 4096), ("Dropout", 1e-9)),
    "wide_embedding": layers(TOKENS, ("Embedding", 40_000, 52)),
    "tiled_conv": layers(
        IMAGE, ("UpSampling2D", 2), ("Conv2D", 24, 1, {"activation": "swish"}),
        ("Conv2D", 24, 3, SAME), ("GroupNormalization", 2), ("Conv2D", 24, 3), "ReLU", "MaxPool2D",
    ),
    "bfloat16_conv": layers(IMAGE, ("Conv2D", 4, 3, {"dtype": "mixed_bfloat16"}), tolerance=0.05),
    "masked_simple_rnn": Case(
        lambda k: [
            k.layers.Embedding(9, 3, **MASKED),
            k.layers.Bidirectional(k.layers.SimpleRNN(9, **EACH_STEP)),
        ],
        TOKENS,
    ),
    "simple_rnn": layers(SERIES, MIX, ("SimpleRNN", 3)),
    "lstm": layers(SERIES, ("LSTM", 3, EACH_STEP), ("LSTM", 2, {"go_backwards": True})),
    "gru": layers(SERIES, MIX, ("GRU", 3)),
    "relu_recurrences": layers(
        SERIES, *((name, 9, "relu", EACH_STEP) for name in ("LSTM", "GRU", "SimpleRNN"))
    ),
    "recurrent_dropout": layers(
        TOKENS, ("Embedding", 9, 3, MASKED),
        *((name, 9, EACH_STEP | {"recurrent_dropout": 1e-9}) for name in ("LSTM", "GRU")),
    ),
    "bidirectional_states": Case(encoder_and_decoder, TOKENS),
    "recurrences": Case(recurrences, TOKENS),
    "nested_layers": Case(nested_layers, (3, 4, 2), metrics=lambda k: []),
    "cells": Case(lambda k: [k.layers.RNN([k.layers.GRUCell(3), k.layers.LSTMCell(2)])], SERIES),
    "conv_lstm": layers((3, 4, 2), ("ConvLSTM1D", 2, 2)),
    "time_distributed": Case(lambda k: [k.layers.TimeDistributed(k.layers.Dense(2))], SERIES),
    "frames": Case(frames, VOLUME),
    "masking": layers(SERIES, "Masking", MIX, "GlobalAveragePooling1D"),
    "embedding": layers(TOKENS, ("Embedding", 9, 3)),
    "masked_mean": layers(TOKENS, ("Embedding", 9, 3, MASKED), "GlobalAveragePooling1D"),
    "masked_gru": Case(
        lambda k: [k.layers.Embedding(9, 3, **MASKED), k.layers.Bidirectional(k.layers.GRU(2))],
        TOKENS,
    ),
    "masked_loss": layers(TOKENS, ("Embedding", 9, 3, MASKED), MIX, by_step=True),
    "multi_hot": layers(TOKENS, ("CategoryEncoding", 9, "multi_hot")),
    "counts": layers(TOKENS, ("CategoryEncoding", 9, "count")),
    "discretization": layers(FLAT, ("Discretization", [-0.5, 0.0, 0.5]), ("Embedding", 4, 2)),
    "adapters": Case(adapted, SERIES),
    "attention": attention("Attention"),
    "additive_attention": attention("AdditiveAttention"),
    "multi_head": attention("MultiHeadAttention", 2, 2, use_causal_mask=True),
    "grouped_query": attention("GroupQueryAttention", 2, 2, 1),
    "softmax_output": objective(
        "sparse", "softmax", "SparseCategoricalCrossentropy", "SparseCategoricalCrossentropy"
    ),
    "softmax_function": objective("sparse", tf.nn.softmax, "SparseCategoricalCrossentropy"),
    "top_k": objective(
        "sparse", None, "SparseCategoricalCrossentropy",
        lambda m: m.SparseTopKCategoricalAccuracy(2), from_logits=True,
    ),
    "ignore_class": objective(
        "sparse", None, "SparseCategoricalCrossentropy", from_logits=True, ignore_class=1
    ),
    "mean_iou": objective(
        "sparse", "softmax", "SparseCategoricalCrossentropy",
        lambda m: m.MeanIoU(CLASSES, sparse_y_pred=False),
    ),
    "smoothed": objective(
        "one_hot", "softmax", "CategoricalCrossentropy", "CategoricalAccuracy",
        lambda m: m.TopKCategoricalAccuracy(2), label_smoothing=0.1,
    ),
    "focal": objective("one_hot", "softmax", "CategoricalFocalCrossentropy", "F1Score"),
    "categorical_hinge": objective("one_hot", None, "CategoricalHinge", "CategoricalHinge"),
    "binary": objective("bits", "sigmoid", "BinaryCrossentropy", "BinaryAccuracy", "AUC"),
    "binary_focal": objective("bits", "sigmoid", "BinaryFocalCrossentropy", "Precision", "Recall"),
    "hinge": objective("bits", None, "Hinge", "Hinge"),
    "squared_hinge": objective("bits", None, "SquaredHinge", "SquaredHinge"),
    "dice": objective("bits", "sigmoid", "Dice", "TruePositives", "FalseNegatives"),
    "tversky": objective("bits", "sigmoid", "Tversky", "BinaryIoU"),
    "squared": objective("amounts", None, "MeanSquaredError", "RootMeanSquaredError", "R2Score"),
    "absolute": objective("amounts", None, "MeanAbsoluteError", "MeanAbsoluteError"),
    "percentage": objective("amounts", "sigmoid", "MeanAbsolutePercentageError"),
    "logarithmic": objective("amounts", "softplus", "MeanSquaredLogarithmicError"),
    "huber": objective("amounts", None, "Huber", "MeanSquaredError", reduction="sum"),
    "log_cosh": objective("amounts", None, "LogCosh", "LogCoshError"),
    "poisson": objective("amounts", "softplus", "Poisson", "Poisson"),
    "divergence": objective("amounts", "softmax", "KLDivergence", "KLDivergence"),
    "cosine": objective("amounts", None, "CosineSimilarity", "CosineSimilarity"),
}  # fmt: skip
KERAS_2 = [
    *("one_feature", "activity_regulariser", "add_loss", "constraints", "float16", "batch_norm"),
    *("image_batch_norm", "spectral_norm", "dilated_2d", "borders_2d", "rotation", "contrast"),
    *("gru", "lstm", "masked_loss", "multi_hot", "softmax_function", "top_k", "ignore_class"),
    *("mean_iou", "binary", "recurrences", "masked_simple_rnn", "relu_recurrences"),
    *("masked_gru", "normalisations", "tiled_conv", "recurrent_dropout", "cells", "conv_lstm"),
    *("activations", "bidirectional_states"),
]
