"""Folders of images: `client/label/file` or `label/file`, perhaps under `train` and `test`."""

import concurrent.futures
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tff_fedopt.data import examples, folders
from tff_fedopt.errors import InputError

_GREY_MODES = ("1", "L", "LA")
_NOTES = (".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml")
_BACKGROUND = (128, 128, 128)  # on which both black and white ink show


def read(root: Path, size: int) -> examples.Examples:
    """Images cropped to squares of `size` pixels, from 0 to 255; grey if all of them are."""
    found = folders.files_under(root) if root.is_dir() else []
    # In a class's folder, all but notes must be images: one of an unknown type is then refused.
    places = [
        path.relative_to(root)
        for path in found
        if path.suffix.lower() in Image.registered_extensions()
        or not (path.parent == root or path.suffix.lower() in _NOTES)
    ]
    if not places:
        raise InputError(f"{root} is not a folder with images in it.")
    examples.check_size(len(places) * size * size * 3, root)
    parents, splits = [place.parts[:-1] for place in places], None
    if all(names and names[0].lower() in examples.SPLIT_NAMES for names in parents):
        splits = np.array([examples.SPLIT_NAMES[names[0].lower()] for names in parents])
        parents = [names[1:] for names in parents]
    depth = 2 if any(len(names) > 1 for names in parents) else 1
    for place, names in zip(places, parents, strict=True):
        if len(names) != depth:
            layout = "client/label/file" if depth == 2 else "label/file"
            raise InputError(f"{root / place} does not fit the layout {layout}.")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        images = list(pool.map(lambda place: _pixels(root / place, size), places))
    shape = (size, size, max(image.shape[2] for image in images))
    examples.check_size(len(images) * math.prod(shape) * max(i.itemsize for i in images), root)
    return examples.Examples(
        np.stack([np.broadcast_to(image, shape) for image in images]),
        np.array([names[-1].casefold() for names in parents]),
        np.array([names[0] for names in parents]) if depth == 2 else None,
        splits,
    )


def _pixels(path: Path, size: int) -> np.ndarray:
    try:
        with Image.open(path) as stored:
            frames = 1 if stored.format == "MPO" else getattr(stored, "n_frames", 1)  # a photo
            image = ImageOps.exif_transpose(stored)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from None
    if frames > 1:
        raise InputError(f"{path} has {frames} frames. Save the one that is meant by itself.")
    if image.mode in ("I", "F"):
        raise InputError(f"{path} has 32-bit pixels, whose range is unknown. Save it with 8 or 16.")
    if image.mode.startswith("I;16"):  # in floats, since a sensor may use only the lowest bits
        image = Image.fromarray(np.asarray(image).astype(np.float32) / 257)
    else:
        mode = "L" if image.mode in _GREY_MODES else "RGB"
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, _BACKGROUND)
            image = Image.alpha_composite(background, image.convert("RGBA"))
        image = image.convert(mode)
    return np.atleast_3d(np.asarray(ImageOps.fit(image, (size, size))))
