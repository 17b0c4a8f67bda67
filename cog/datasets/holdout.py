"""Which videos are held out. Each video's own hash is its place in the draw, so others may come and go."""

from collections.abc import Iterable

from cog.system.files import digest


def held_out(videos: Iterable[str], share: float, seed: int = 0) -> set[str]:
    """About a share, for a split that nothing records: no video moves another. Some fall on each side."""
    ranked = _ranked(videos, seed)
    count = sum(_draw(video, seed) < share for video in ranked)
    return set(ranked[: min(max(count, 1), len(ranked) - 1)])


def choose_held_out(videos: Iterable[str], count: int, seed: int) -> set[str]:
    """Exactly `count`, so one video more or fewer moves at most one other."""
    return set(_ranked(videos, seed)[: max(count, 0)])


def held_out_count(videos: int, share: float) -> int:
    """At least one, and never all."""
    return min(max(round(share * videos), 1), videos - 1)


def _ranked(videos: Iterable[str], seed: int) -> list[str]:
    return sorted(set(videos), key=lambda video: _draw(video, seed))


def _draw(video: str, seed: int) -> float:
    return int(digest([seed, video])[:12], 16) / 16**12
