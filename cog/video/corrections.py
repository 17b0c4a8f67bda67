"""The ways in which a video can show otherwise than by plain decoding."""

from enum import StrEnum


class Correction(StrEnum):
    """A video's digest includes the values of those that apply to it.

    So when rendering changes, add a member or change a value: stored work is then done again for just those videos.
    """

    MIRROR = "mirror"
    TONE_MAP = "tone map"
    GAMUT = "gamut"
    ALPHA = "alpha"
    DEPTH = "depth"
    TILES = "tiles"
    RESTARTS = "restarts"
