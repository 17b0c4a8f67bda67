"""Which videos are held out."""

from collections.abc import Iterable

from cog.system.files import digest


def held_out(videos: Iterable[str], share: float, seed: int = 0) -> set[str]:
    """Each video's own hash decides, so others may come and go. Of two or more, some fall on each side."""
    draws = {video: int(digest([seed, video])[:12], 16) / 16**12 for video in videos}
    if len(draws) < 2:
        return set()
    held = {video for video, draw in draws.items() if draw < share}
    ranked = sorted(draws, key=draws.__getitem__)
    return (held | {ranked[0]}) - {ranked[-1]}
