"""Folders of images: `client/label/file` or `label/file`, perhaps under `train` and `test`."""

import concurrent.futures
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tff_fedopt.data import examples
from tff_fedopt.errors import InputError

_GREY_MODES = ("1", "L", "LA", "I;16")


def read(root: Path, size: int) -> examples.Examples:
    """Images cropped to squares of `size` pixels; grey if all of them are."""
    places = sorted(path.relative_to(root) for path in root.rglob("*") if path.is_file())
    places = [
        place
        for place in places
        if place.suffix.lower() in Image.registered_extensions()
        and not any(part.startswith((".", "__MACOSX")) for part in place.parts)
    ]
    if not places:
        raise InputError(f"{root} is not a folder with images in it.")
    examples.check_size(len(places) * size * size * 3, root)
    folders, splits = [place.parts[:-1] for place in places], None
    if all(names and names[0].lower() in examples.SPLIT_NAMES for names in folders):
        splits = np.array([examples.SPLIT_NAMES[names[0].lower()] for names in folders])
        folders = [names[1:] for names in folders]
    depth = 2 if any(len(names) > 1 for names in folders) else 1
    for place, names in zip(places, folders, strict=True):
        if len(names) != depth:
            layout = "client/label/file" if depth == 2 else "label/file"
            raise InputError(f"{root / place} does not fit the layout {layout}.")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        images = list(pool.map(lambda place: _pixels(root / place, size), places))
    shape = (size, size, max(image.shape[2] for image in images))
    return examples.Examples(
        np.stack([np.broadcast_to(image, shape) for image in images]),
        np.array([names[-1].casefold() for names in folders]),
        np.array([names[0] for names in folders]) if depth == 2 else None,
        splits,
    )


def _pixels(path: Path, size: int) -> np.ndarray:
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from None
    if image.mode in ("I", "F"):
        raise InputError(f"{path} has 32-bit pixels, whose range is unknown. Save it with 8 or 16.")
    if image.mode == "I;16":  # `convert` would clip it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("L" if image.mode in _GREY_MODES else "RGB")
    return np.atleast_3d(np.asarray(ImageOps.fit(image, (size, size))))
