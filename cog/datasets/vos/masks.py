"""The three ways in which these sets store a video's masks. Nothing is read until it is asked for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from cog.errors import UserError, located
from cog.video.boxes import Box
from cog.video.masks import Rle, decode_rle, object_boxes, read_binary_mask, read_label_map, rle_box

Boxes = dict[str, dict[int, Box]]
"""For each object, its box at each position among the labelled frames where it shows."""


class Masks(Protocol):
    def boxes(self) -> Boxes: ...

    def files(self) -> Iterable[Path]:
        """The files and folders that must be there."""

    def union(self, objects: Sequence[str], position: int) -> np.ndarray | None:
        """Where any of the objects is. None if that frame is not labelled for them, and so is not scored."""


@dataclass(frozen=True)
class LabelMaps:
    """One PNG a frame, in which each object has its number."""

    folder: Path
    frames: Sequence[str]

    def boxes(self) -> Boxes:
        boxes: Boxes = defaultdict(dict)
        for position in range(len(self.frames)):
            for number, box in object_boxes(self.labels(position)).items():
                boxes[str(number)][position] = box
        return dict(sorted(boxes.items(), key=lambda item: int(item[0])))

    def files(self) -> Iterable[Path]:
        return (self.folder / f"{name}.png" for name in self.frames)

    def union(self, objects: Sequence[str], position: int) -> np.ndarray:
        return np.isin(self.labels(position), [int(number) for number in objects])

    def labels(self, position: int) -> np.ndarray:
        return read_label_map(self.folder / f"{self.frames[position]}.png")


@dataclass(frozen=True)
class BinaryFolders:
    """A folder of black and white PNGs for each object."""

    folders: Mapping[str, Path]
    frames: Sequence[str]

    def boxes(self) -> Boxes:
        masks = ((name, at, self.union([name], at)) for name in self.folders for at in range(len(self.frames)))
        boxes: Boxes = defaultdict(dict)
        for name, position, mask in masks:
            if mask is not None and mask.any():
                boxes[name][position] = object_boxes(mask.view(np.uint8))[1]
        return dict(boxes)

    def files(self) -> Iterable[Path]:
        return self.folders.values()

    def union(self, objects: Sequence[str], position: int) -> np.ndarray | None:
        [folder] = (self.folders[name] for name in objects)
        if not folder.is_dir():
            raise UserError(f"no folder of masks at {folder}")
        path = folder / f"{self.frames[position]}.png"
        return read_binary_mask(path) if path.exists() else None


@dataclass(frozen=True)
class RunLengths:
    """For each object, a COCO run-length mask or null in each frame."""

    path: Path
    read: Callable[[], Mapping[str, Sequence[Rle | None]]]
    shape: tuple[int, int] | None = None
    """Height and width, for a video in which no object has a mask."""

    @cached_property
    def rles(self) -> Mapping[str, Sequence[Rle | None]]:
        return self.read()

    def boxes(self) -> Boxes:
        rles = self.rles
        with located(self.path):
            found = {name: {at: rle and rle_box(rle) for at, rle in enumerate(row)} for name, row in rles.items()}
        return {name: shown for name, row in found.items() if (shown := {at: box for at, box in row.items() if box})}

    def files(self) -> Iterable[Path]:
        return [self.path]

    def union(self, objects: Sequence[str], position: int) -> np.ndarray:
        rles = self.rles
        with located(self.path):
            if masks := [decode_rle(rle) for name in objects if (rle := rles[name][position])]:
                return np.logical_or.reduce(masks)
            shape = self.shape or next((rle["size"] for row in rles.values() for rle in row if rle), (1, 1))
            return np.zeros([int(side) for side in shape], bool)
