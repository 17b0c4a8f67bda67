"""A report's pictures, as small JPEGs within one budget, so that the page opens at once however large the run."""

from collections import defaultdict
from collections.abc import Hashable

from tqdm import tqdm

from cog.errors import SampleError
from cog.system.concurrency import prefetch
from cog.video.decode import Video
from cog.video.pictures import Picture, base64_jpeg, render

FRAME_SIDE, CROP_SIDE = 144, 128
MAX_BYTES = 32_000_000


class Album:
    """Pictures are asked for first and made later, a video at a time in the order of asking."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._wanted: dict[Video, dict[Picture, int]] = defaultdict(dict)

    def number(self, picture: Picture) -> int:
        key = (picture.video.path, picture.index, picture.box)
        if key not in self._numbers:
            small = Picture(picture.video, picture.index, CROP_SIDE if picture.box else FRAME_SIDE, picture.box)
            self._numbers[key] = self._wanted[picture.video][small] = len(self._numbers)
        return self._numbers[key]

    def develop(self) -> dict[int, str]:
        """Each picture in base64, until the budget is spent. The page draws boxes on blank frames for the rest."""
        developed: dict[int, str] = {}
        size = 0
        for some in tqdm(
            prefetch(_develop, self._wanted.values(), 4, 4), "pictures", len(self._wanted), unit="video", delay=2
        ):
            size += sum(map(len, some.values()))
            if size > MAX_BYTES and developed:
                break
            developed |= some
        return developed

    def __len__(self) -> int:
        return len(self._numbers)


def _develop(numbers: dict[Picture, int]) -> dict[int, str]:
    try:
        return {
            numbers[picture]: base64_jpeg(image, 75) for picture, image in render({each: each.size for each in numbers})
        }
    except SampleError:  # the page says how many pictures it lacks
        return {}
