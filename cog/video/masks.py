"""Masks as data sets store them: label maps, in which each object has its own number, and COCO run lengths."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco
from scipy.ndimage import find_objects

from cog.errors import UserError
from cog.video.boxes import Box
from cog.video.decode import MAX_FRAME_PIXELS, open_image
from cog.video.drawing import PALETTE

Rle = dict[str, Any]


def read_label_map(path: Path) -> np.ndarray:
    """Object numbers, with 0 for the background."""
    with open_image(path) as image:
        mode, labels = image.mode, np.array(image, dtype=np.uint8)
    if mode not in ("P", "L", "1"):
        raise UserError(f"{path} is in mode {mode}, which holds no object numbers: masks are palette or grey PNGs")
    # In a palette, or beside other numbers, 255 is "void". In a black and white mask it is the one object.
    is_binary = mode != "P" and np.isin(labels, (0, 255)).all()
    labels[labels == 255] = 1 if is_binary else 0
    return labels


def read_binary_mask(path: Path) -> np.ndarray:
    """Whatever is not zero is the object."""
    with open_image(path) as image:
        return np.asarray(image if image.mode in ("P", "L", "1", "I;16") else image.convert("L")) != 0


def object_boxes(labels: np.ndarray) -> dict[int, Box]:
    height, width = labels.shape
    return {
        number: Box.from_grid((found[1].start, found[0].start, found[1].stop, found[0].stop), (width, height))
        for number, found in enumerate(find_objects(labels), 1)
        if found
    }


def decode_rle(rle: Rle) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools's own, on NumPy 2
            return np.ascontiguousarray(coco.decode(_checked(rle)), dtype=bool)
    except ValueError as error:
        raise UserError(f"a run-length mask is damaged: {error}") from error


def encode_rle(mask: np.ndarray) -> Rle:
    rle = coco.encode(np.asfortranarray(mask, dtype=np.uint8))
    return {"size": list(mask.shape), "counts": rle["counts"].decode()}


def rle_box(rle: Rle) -> Box | None:
    """Read off the runs, without decoding them."""
    rle = _checked(rle)
    left, top, width, height = coco.toBbox(rle).tolist()
    return Box.from_grid((left, top, left + width, top + height), rle["size"][::-1]) if width and height else None


def _checked(rle: Rle) -> Any:
    """The C code takes these on trust."""
    match rle:
        case {"size": [int() | float() as height, int() | float() as width], "counts": str(counts)} if (
            height >= 1 and width >= 1 and height * width <= MAX_FRAME_PIXELS
        ):
            return {"size": [int(height), int(width)], "counts": counts}
    raise UserError(f"not a compressed COCO run-length mask: {rle!s:.80}")


def write_label_map(path: Path, labels: np.ndarray) -> None:
    image = Image.fromarray(labels.astype(np.uint8, copy=False))
    image.putpalette(PALETTE.tobytes())
    image.save(path, compress_level=1)


def write_binary_mask(path: Path, mask: np.ndarray) -> None:
    """In 0 and 255, as the benchmarks' servers take it."""
    Image.fromarray(mask.view(np.uint8) * np.uint8(255)).save(path, compress_level=1)
