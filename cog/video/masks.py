"""Masks as data sets store them: label maps, in which each object has its own number, and COCO run lengths."""

import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco
from scipy.ndimage import find_objects

from cog.errors import UserError
from cog.video.boxes import Box
from cog.video.drawing import PALETTE
from cog.video.identity import file_state
from cog.video.images import MAX_FRAME_PIXELS, open_image

Rle = dict[str, Any]

MASK_FILES = "[!.]*.[pP][nN][gG]"
VOID, HALF = 255, 128
MIN_FLAT_SHARE = 0.4
"""Of a numbered object's pixels, at least this share equal their right and lower neighbours. A 3x3 square has 4/9."""


def read_label_map(path: Path) -> np.ndarray:
    """Object numbers, with 0 for the background. A black and white mask, with soft edges or hard, has one object."""
    mode, labels = _read_values(path)
    if mode not in ("P", "L"):
        raise UserError(f"{path} is in mode {mode}, which holds no object numbers: masks are palette or grey PNGs")
    if _is_soft(labels):
        return (labels >= HALF).view(np.uint8)
    if (is_full := labels == VOID).any():
        is_void = _has_numbers(labels) or (mode == "P" and _numbers_objects(path.parent))
        labels[is_full] = 0 if is_void else 1
    return labels


def read_binary_mask(path: Path) -> np.ndarray:
    """Whatever is not zero is the object, but a soft edge is cut at its middle."""
    mode, values = _read_values(path)
    return values >= HALF if mode in ("P", "L") and _is_soft(values) else values != 0


def _read_values(path: Path) -> tuple[str, np.ndarray]:
    """Indices under the mode P, and grey levels under L, however the file stores them."""
    with open_image(path) as image:
        if image.mode in ("L", "I;16") or (image.mode == "P" and not _shows_greys(image)):
            return image.mode, np.array(image)
        if image.mode in ("1", "P"):
            return "L", np.array(image.convert("L"))
        pixels = np.asarray(image.convert("RGBA"))
        colours, alpha = pixels[..., :3], pixels[..., 3]
        if alpha.min() < 255:  # a cut-out, which is one object only if it has one colour
            shown = colours[alpha >= HALF]
            return "L" if (shown == shown[:1]).all() else image.mode, alpha.copy()
        is_grey = (colours == colours[..., :1]).all()
        return "L" if is_grey else image.mode, np.array(image.convert("L"))


def _shows_greys(image: Image.Image) -> bool:
    """Tools that shrink a grey PNG give it a palette in an order of their own, so that its indices mean nothing."""
    palette = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
    if not palette.size or (palette != palette[:, :1]).any():
        return False
    return palette[0, 0] == 255 or _is_soft(np.asarray(image.convert("L")))


def _is_soft(values: np.ndarray) -> bool:
    """Whether the values say how much of each pixel is covered. Those lie on slopes; numbered objects are flat."""
    if not _within(values, 32, 254).any():
        return False
    if values.max() < 255 and np.count_nonzero(np.bincount(values.ravel())[1:]) < 3:
        return False
    # Near 0 and 255 a soft mask is flat too. JPEG's ripples may be all that lies between.
    between = middle if (middle := _within(values, 32, 223)).any() else _within(values, 224, 254)
    padded = np.pad(values, ((0, 1), (0, 1)), "edge")
    is_flat = (values == padded[1:, :-1]) & (values == padded[:-1, 1:])
    return bool(is_flat[between].mean() < MIN_FLAT_SHARE)


def _within(values: np.ndarray, low: int, high: int) -> np.ndarray:
    return (values >= low) & (values <= high)


def _has_numbers(labels: np.ndarray) -> bool:
    return bool(_within(labels, 1, VOID - 1).any())


def _numbers_objects(folder: Path) -> bool:
    """A palette mask of only 0 and 255 has one object, unless other frames number theirs: then it has only void."""
    return _any_frame_has_numbers(folder.absolute(), file_state(folder))


@lru_cache(maxsize=1024)
def _any_frame_has_numbers(folder: Path, state: int) -> bool:
    frames = map(_read_values, folder.glob(MASK_FILES))
    return any(mode == "P" and _has_numbers(values) and not _is_soft(values) for mode, values in frames)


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


def write_binary_mask(path: Path, mask: np.ndarray, benchmark: str | None = None) -> None:
    """In 0 and 255, as the benchmarks' servers take it. ReVOS's scorer adds up pixel values, so it gets 0 and 1."""
    value = 1 if benchmark == "revos" else 255
    Image.fromarray(mask.view(np.uint8) * np.uint8(value)).save(path, compress_level=1)
