"""Which predicted object stands for which true one, over a whole sequence, and the J and F of each such pair."""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment

from cog.evaluation.jf import j_and_f

Pair = tuple[np.ndarray | None, np.ndarray]
"""A frame's predicted labels, or None where they are missing, and its true labels."""


def score_objects(pairs: Iterable[Pair], may_unite: bool = True) -> list[dict[str, float]]:
    """DAVIS's unsupervised protocol: each true object gets the predicted one that suits it best over all frames.

    Where there is one true object, as in referring sets, it gets the union of the predicted ones.
    """
    frames: list[tuple[set[int], dict[tuple[int, int], tuple[float, float]]] | None] = []
    true_numbers, our_numbers, united, absent = set[int](), set[int](), -1, 0
    for predicted, true in pairs:
        theirs = _objects(true)
        true_numbers |= theirs.keys()
        if predicted is None:
            frames.append(None)
            continue
        ours, blank = _objects(predicted), np.zeros(true.shape, bool)
        our_numbers |= ours.keys()
        masks = ours | {absent: blank} | ({united: predicted > 0} if len(ours) > 1 else {})
        table = {
            (a, b): j_and_f(mask, other) for a, mask in masks.items() for b, other in (theirs | {absent: blank}).items()
        }
        only_one = next(iter(ours), absent)
        table |= {(united, b): table[only_one, b] for b in (*theirs, absent) if len(ours) <= 1}
        frames.append(({*ours, united}, table))

    def over_frames(ours: int, theirs: int) -> np.ndarray:
        def in_frame(present: set[int], table: dict[tuple[int, int], tuple[float, float]]) -> tuple[float, float]:
            mask = ours if ours in present else absent
            return table.get((mask, theirs)) or table[mask, absent]

        return np.mean([in_frame(*frame) if frame else (0.0, 0.0) for frame in frames], axis=0)

    targets = sorted(true_numbers) or [absent]
    candidates = (
        [united]
        if may_unite and len(targets) == 1
        else [*sorted(our_numbers), *[absent] * (len(targets) - len(our_numbers))]
    )
    scores = np.array([[over_frames(ours, theirs) for ours in candidates] for theirs in targets])
    return [named_scores(*pair) for pair in scores[linear_sum_assignment(scores.sum(-1), maximize=True)].tolist()]


def _objects(labels: np.ndarray) -> dict[int, np.ndarray]:
    masks = ((number, labels == number) for number in range(1, int(labels.max()) + 1))
    return {number: mask for number, mask in masks if mask.any()}


def named_scores(j: float, f: float, r: float | None = None) -> dict[str, float]:
    return {"J": j, "F": f, "J&F": (j + f) / 2} | ({} if r is None else {"R": r})
