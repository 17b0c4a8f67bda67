"""Percentages over scored predictions."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any


def summarise(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A prediction without a readable answer is wrong, is counted under `malformed`, and stays in the denominator."""
    evidence = [record["evidence"] for record in records if record["evidence"] is not None]
    return {
        "accuracy": 100 * fmean(record["right"] for record in records),
        "evidence": 100 * fmean(evidence) if evidence else None,
        "count": len(records),
        "malformed": sum(record["answer"] is None for record in records),
    }
