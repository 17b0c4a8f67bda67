"""The one box convention: fractions of the upright frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

Size = tuple[int, int]
"""Width and height."""

THOUSANDTHS: Size = (1000, 1000)
MAX_ASPECT = 8


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def from_grid(cls, corners: Sequence[float], grid: Size) -> Self:
        """Read corners given on a grid (pixels, 0-100, 0-1000), clipped to the frame."""
        return cls(*(min(max(value / side, 0.0), 1.0) for value, side in zip(corners, grid * 2, strict=True)))

    def to_grid(self, grid: Size) -> tuple[int, int, int, int]:
        """The nearest whole corners on a grid, at least one cell wide and high."""
        width, height = grid
        left, top = min(round(self.left * width), width - 1), min(round(self.top * height), height - 1)
        return left, top, max(round(self.right * width), left + 1), max(round(self.bottom * height), top + 1)

    @property
    def area(self) -> float:
        return max(self.right - self.left, 0.0) * max(self.bottom - self.top, 0.0)

    def iou(self, other: "Box") -> float:
        overlap = Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:])).area
        return overlap / (self.area + other.area - overlap) if overlap else 0.0


def fit_area(size: Size, side: int, multiple: int = 1) -> Size:
    """Scale a shape to about `side` squared pixels. A sliver is widened, so that it cannot cost more than its share."""
    stretch = math.sqrt(min(max(size[0] / size[1], 1 / MAX_ASPECT), MAX_ASPECT))
    width, height = (max(round(length / multiple), 1) * multiple for length in (side * stretch, side / stretch))
    return width, height
