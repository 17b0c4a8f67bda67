"""J and F for pairs of masks in memory, against the official method: whole-frame disk dilation with OpenCV."""

import math

import cv2
import numpy as np

from cog.evaluation.jf import j_and_f

PAIRS = 100


def official_j_and_f(predicted, true):
    """The DAVIS evaluator's definition, computed in the plain way."""
    union = np.count_nonzero(predicted | true)
    j = np.count_nonzero(predicted & true) / union if union else 1.0
    radius = math.ceil(0.008 * math.hypot(*true.shape))
    disk = (
        np.square(np.ogrid[-radius : radius + 1][:, None]) + np.square(np.ogrid[-radius : radius + 1]) <= radius**2
    ).view(np.uint8)
    ours, theirs = _boundary(predicted), _boundary(true)
    lengths = np.count_nonzero(ours), np.count_nonzero(theirs)
    near_ours, near_theirs = (cv2.dilate(edge.view(np.uint8), disk).view(bool) for edge in (ours, theirs))
    if not all(lengths):
        return j, float(not any(lengths))
    precision, recall = (
        np.count_nonzero(ours & near_theirs) / lengths[0],
        np.count_nonzero(theirs & near_ours) / lengths[1],
    )
    return j, 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _boundary(mask):
    padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
    return (mask ^ padded[:-1, 1:]) | (mask ^ padded[1:, :-1]) | (mask ^ padded[1:, 1:])


def prepare(folder, options):
    pass


def ours(folder, options, clock):
    return _score(j_and_f, options, clock)


def baseline(folder, options, clock):
    return _score(official_j_and_f, options, clock)


def _score(function, options, clock):
    """Blobs all over the frame, which leave no blank rows to skip."""
    rng, size = np.random.default_rng(0), (options.height * 16 // 9, options.height)
    fields = [rng.normal(size=(9, 16)) for _ in range(PAIRS)]
    pairs = [
        [
            cv2.resize(f, size, interpolation=cv2.INTER_CUBIC) > 0.8
            for f in (field + rng.normal(0, 0.2, field.shape), field)
        ]
        for field in fields
    ]
    for _ in range(options.steps):
        clock.start()
        scores = [function(*pair) for pair in pairs]
        clock.stop()
    return {"pairs": PAIRS, "size": size, "J and F": np.mean(scores, axis=0).round(12).tolist()}
