"""What a search came to, over all samples."""

import logging
from collections import Counter
from typing import Any

from cog.errors import BudgetSpent, SampleError, UserError, some_of
from cog.journal import Record
from cog.policies.dialogue import CUT_OFF, REFUSAL

log = logging.getLogger(__name__)

TOKENS = ("prompt_tokens", "cached_tokens", "completion_tokens")


class Summary:
    def __init__(self, samples: int) -> None:
        self.counts = Counter(dict.fromkeys(("searched", "solved", "grounded", "paths", "calls", *TOKENS), 0))
        self.samples, self.rejected = samples, Counter[str]()
        self.unseen: list[str] = []
        self.failed: list[str] = []
        self.errors: dict[type, UserError] = {}

    def add(self, record: Record) -> None:
        self.counts.update(record["tokens"], calls=record["calls"])
        if error := record.get("error"):
            self.errors.setdefault(type(error), error)
            self.failed += [record["id"]] * isinstance(error, SampleError)
            return
        paths = len(record["paths"])
        self.counts.update(searched=1, solved=int(paths > 0), grounded=int(record["grounded"]), paths=paths)
        self.rejected.update(record["rejected"])
        self.unseen += [record["id"]] * (not record["shows_evidence"])

    def result(self, accept_unfinished: bool) -> dict[str, Any]:
        searched, rejected = self.counts["searched"], self.rejected
        if self.unseen:
            log.warning("no overview frame shows some evidence of %s: raise num_frames", some_of(self.unseen))
        if self.failed and not searched:
            raise UserError(f"no sample could be searched: {self.errors[SampleError]}")
        if self.failed:
            log.warning("%d samples failed (%s): %s", len(self.failed), some_of(self.failed), self.errors[SampleError])
        if BudgetSpent in self.errors:
            log.warning("stopped after %d of %d samples: %s", searched, self.samples, self.errors[BudgetSpent])
        return {
            "samples": self.samples,
            **self.counts,
            "solved_share": 100 * self.counts["solved"] / max(searched, 1),
            "refusals": rejected[REFUSAL],
            "cut_off": rejected[CUT_OFF],
            "malformed": rejected.total() - rejected[REFUSAL] - rejected[CUT_OFF],
            "rejected": dict(rejected),
            "unseen_evidence": len(self.unseen),
            "failed": len(self.failed),
            "left_out" if accept_unfinished else "unfinished": self.samples - searched,
        }
