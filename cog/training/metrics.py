"""Means between one log entry and the next, as if one process had seen all the ranks' values."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cog.system import ranks

Sums = dict[str, tuple[float, float]]
"""For each figure, a total and the weight that it is divided by."""


class MetricMeans:
    def __init__(self) -> None:
        self._sums: Sums = defaultdict(lambda: (0.0, 0.0))

    def add(self, name: str, total: float, weight: float = 1) -> None:
        before = self._sums[name]
        self._sums[name] = (before[0] + total, before[1] + weight)

    def add_each(self, name: str, values: Sequence[float]) -> None:
        self.add(name, sum(values), len(values))

    def add_sums(self, sums: Sums) -> None:
        for name, (total, weight) in sums.items():
            self.add(name, total, weight)

    @contextmanager
    def timing(self, phase: str, steps: float = 1) -> Iterator[None]:
        """Add a block to the seconds that a step spends in a phase. `steps` is how many steps the block serves."""
        started = time.perf_counter()
        yield
        self.add(f"seconds/{phase}", time.perf_counter() - started, steps)

    def sums(self) -> Sums:
        """Over all ranks."""
        everyone = MetricMeans()
        for sums in ranks.gather(dict(self._sums)):
            everyone.add_sums(sums)
        return dict(everyone._sums)

    def take_means(self) -> dict[str, float]:
        sums = self.sums()
        self._sums.clear()
        return {name: total / weight for name, (total, weight) in sums.items() if weight}
