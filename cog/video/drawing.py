"""Boxes and masks drawn on frames, for people and for teachers."""

from collections.abc import Iterable
from itertools import cycle

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from cog.video.boxes import Box

COLOURS = ("#ffd400", "#00e5ff", "#ff4fd8", "#7cff4f", "#ff8a00", "#b79cff")
PALETTE = np.array([(0, 0, 0), *(ImageColor.getrgb(COLOURS[at % len(COLOURS)]) for at in range(255))], np.uint8)
"""A colour for each label, with black for the background."""


def with_boxes(frame: Image.Image, labelled: Iterable[tuple[str, Box]]) -> Image.Image:
    """A copy of a frame, with each box outlined and its label at its top left corner."""
    image = frame.copy()
    pen, unit = ImageDraw.Draw(image), max(round(max(image.size) / 250), 1)
    font = ImageFont.load_default(max(7 * unit, 12))
    for (label, box), colour in zip(labelled, cycle(COLOURS), strict=False):
        left, top, right, bottom = box.to_grid(image.size)
        pen.rectangle((left, top, right - 1, bottom - 1), outline=colour, width=unit)
        # Above the box where there is room, so that a small object stays visible.
        _, _, width, height = pen.textbbox((0, 0), label, font)
        x, y = max(min(left, image.width - width - 2), 0), max(top - height - 2, 0)
        pen.rectangle((x, y, x + width + 2, y + height + 1), colour)
        pen.text((x + 1, y), label, "black", font)
    return image


def with_masks(frame: Image.Image, labels: np.ndarray) -> Image.Image:
    """A copy of a frame, with each instance tinted in its colour."""
    tint = Image.fromarray(labels)
    tint.putpalette(PALETTE.tobytes())
    opacity = Image.fromarray((labels > 0).view(np.uint8) * np.uint8(140))
    return Image.composite(tint.convert("RGB").resize(frame.size), frame, opacity.resize(frame.size))
