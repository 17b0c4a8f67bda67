"""Region similarity J and contour accuracy F, equal to the DAVIS evaluator's. Masks are packed 64 pixels to a word."""

import math

import numpy as np

TOLERANCE = 0.008
"""How far apart two boundary pixels may be and still match, as a share of the diagonal."""


def j_and_f(predicted: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """For two boolean masks of one shape, each from 0 to 1."""
    height, width = true.shape
    radius = math.ceil(TOLERANCE * math.hypot(height, width))
    # Rows end in blank bits, so that a shift along the whole array never carries one row into the next.
    packed = np.zeros((2, height, (width + radius) // 64 * 8 + 8), np.uint8)
    packed[0, :, : -(-width // 8)] = np.packbits(predicted, axis=1, bitorder="little")
    packed[1, :, : -(-width // 8)] = np.packbits(true, axis=1, bitorder="little")
    masks = packed.view("<u8")
    union = masks[0] | masks[1]
    rows = np.flatnonzero(union.any(axis=1))
    if not rows.size:
        return 1.0, 1.0
    j = _count(masks[0] & masks[1]) / _count(union)

    edges = _boundaries(np.ascontiguousarray(masks[:, max(rows[0] - 1, 0) : rows[-1] + 2]), width)
    lengths = _count(edges[0]), _count(edges[1])
    if not all(lengths):
        return j, float(not any(lengths))
    matched = edges & _dilated(edges, radius)[::-1]
    precision, recall = _count(matched[0]) / lengths[0], _count(matched[1]) / lengths[1]
    return j, 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _count(words: np.ndarray) -> int:
    return int(np.bitwise_count(words).sum())


def _from_the_right(words: np.ndarray) -> np.ndarray:
    """Each pixel takes the value of its right neighbour."""
    shifted = words >> 1
    shifted.reshape(-1)[:-1] |= words.reshape(-1)[1:] << 63
    return shifted


def _widened(band: np.ndarray, by: int) -> np.ndarray:
    """With copies of itself `by` pixels to either side, for `by` under 64. `band` is flat."""
    wider = band << by
    wider |= band >> by
    wider |= band
    wider[1:] |= band[:-1] >> (64 - by)
    wider[:-1] |= band[1:] << (64 - by)
    return wider


def _boundaries(masks: np.ndarray, width: int) -> np.ndarray:
    """Pixels that differ from their right, lower or lower-right neighbour. The picture's own edge is no boundary."""
    below = np.concatenate([masks[:, 1:], masks[:, -1:]], axis=1)
    has_right = np.packbits(np.arange(64 * masks.shape[2]) < width - 1, bitorder="little").view("<u8")
    return (masks ^ below) | (((masks ^ _from_the_right(masks)) | (masks ^ _from_the_right(below))) & has_right)


def _dilated(edges: np.ndarray, radius: int) -> np.ndarray:
    """By a disk, which is a stack of horizontal bands that widen towards its middle."""
    row, result = edges.shape[2], np.zeros((2, edges[0].size), np.uint64)
    band, half_width = edges.reshape(-1), 0
    for rise in range(radius, -1, -1):
        while missing := math.isqrt(radius**2 - rise**2) - half_width:
            step = min(missing, 2 * half_width + 1, 63)  # any further, and the copies would leave gaps
            band, half_width = _widened(band, step), half_width + step
        both, offset = band.reshape(2, -1), rise * row
        result[:, offset:] |= both[:, : max(both.shape[1] - offset, 0)]
        result[:, : max(both.shape[1] - offset, 0)] |= both[:, offset:]
    return result.reshape(edges.shape)
