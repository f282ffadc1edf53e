"""The sizes and generated data of eight ordinary models (NumPy only).

Each has a size that the backend was tuned on, NAME_tuned, and one that is reported, NAME.
"""

from dataclasses import dataclass

import numpy as np

CLASSES, FEWEST_TOKENS = 10, 4


@dataclass(frozen=True)
class Size:
    batch: int
    length: int
    """An image's side, or a sequence's steps."""
    width: int
    words: int = 0


SIZES = {
    "resnet": (Size(16, 32, 16), Size(20, 24, 24)),
    "depthwise": (Size(16, 32, 32), Size(24, 48, 24)),
    "lstm": (Size(16, 40, 128, 90), Size(10, 30, 200, 120)),
    "bigru": (Size(16, 40, 64, 5000), Size(24, 50, 96, 8000)),
    "transformer": (Size(16, 32, 64, 5000), Size(12, 48, 96, 8000)),
    "conv1d": (Size(16, 128, 64), Size(32, 200, 48)),
    "unet": (Size(8, 32, 16), Size(6, 48, 12)),
    "recommender": (Size(32, 1, 32, 20_000), Size(16, 1, 48, 50_000)),
}
SENSORS, HEADS, GROUPS = 9, 4, 4


def examples(kind, size, count, rng):
    """`(x, y)`, in NumPy's default integers, where `y` can be learned from `x`."""
    labels = rng.randint(CLASSES, size=count)

    def noisy(*shape):
        patterns = np.random.RandomState(3).rand(CLASSES, *shape)
        return (patterns[labels] + rng.rand(count, *shape) - 1).astype(np.float32)

    def words(*shape):
        return (size.words ** rng.rand(*shape)).astype(int)  # Zipf's law, from 1

    match kind:
        case "resnet" | "depthwise":
            return noisy(size.length, size.length, 3), labels
        case "conv1d":
            return noisy(size.length, SENSORS), labels
        case "unet":
            images = noisy(size.length, size.length, 1)
            return images, (images > 0).astype(np.float32)
        case "lstm":
            text = words(count, size.length + 1)
            return text[:, :-1].copy(), text[:, 1:].copy()
        case "recommender":
            pairs = np.stack([rng.randint(size.words, size=count), words(count)], 1)
            return pairs, (pairs[:, 1:] % 5).astype(np.float32)
    text = words(count, size.length)
    if kind == "bigru":
        text *= np.arange(size.length) < rng.randint(FEWEST_TOKENS, size.length + 1, (count, 1))
    return text, text[:, 0] % CLASSES


def kernels():
    """A function from a shape to the next initial kernel. Ask in the order of Keras's weights."""
    rng = np.random.RandomState(4)

    def draw(*shape):
        limit = np.sqrt(6 / (np.prod(shape[:-1]) + shape[-1]))
        return rng.uniform(-limit, limit, shape).astype(np.float32)

    return draw


def positions(size):
    angles = np.arange(size.length)[:, None] / 10_000 ** np.linspace(0, 1, size.width)
    return np.sin(angles).astype(np.float32)
