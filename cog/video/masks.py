"""Label maps: PNGs in which each object has its own number."""

from pathlib import Path

import numpy as np
from scipy.ndimage import find_objects

from cog.errors import UserError
from cog.video.boxes import Box
from cog.video.decode import open_image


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


def object_boxes(labels: np.ndarray) -> dict[int, Box]:
    height, width = labels.shape
    return {
        number: Box.from_grid((found[1].start, found[0].start, found[1].stop, found[0].stop), (width, height))
        for number, found in enumerate(find_objects(labels), 1)
        if found
    }
