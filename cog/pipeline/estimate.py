"""What a search would cost, worked out without a call or a key."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cog.episode import conversation
from cog.episode.conversation import Message
from cog.episode.rewards import check_evidence, unreachable
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.pipeline.searching import tree_path
from cog.pipeline.teachers import check_teacher
from cog.policies.remote.teacher import INSTRUCTIONS, MARKS
from cog.settings import Recipe, Search
from cog.video.boxes import THOUSANDTHS, Box

CHARACTERS_PER_TOKEN = 4
REPLY_TOKENS = 60
"""A thought and an action. A reasoning model also bills what it does not show."""


def estimate_search(recipe: Recipe, samples: Sequence[Sample], folder: Path) -> dict[str, Any]:
    """`calls` is a hard bound. Tokens are for that many calls, halfway down a path with one box a glimpse."""
    check_teacher(recipe, samples)
    calls, totals = most_calls(recipe.search, recipe.max_glimpses), Counter[str]()
    for sample in tqdm(samples, "estimating", unit="sample", delay=2):
        if tree_path(folder, sample).exists():
            continue
        start = Trajectory.start(sample.task, recipe.rules)
        check_evidence(sample, start.overview.video)
        totals.update(unseen_evidence=int(unreachable(sample, start.overview) > 0))
        opening = _tokens([INSTRUCTIONS, MARKS, *conversation.prompt(start, THOUSANDTHS)])
        glimpse = REPLY_TOKENS + _tokens([start.picture(0, Box(0, 0, 1, 1))])
        prompt = opening + glimpse * recipe.max_glimpses // 2
        totals.update(to_search=1, calls=calls, prompt_tokens=calls * prompt, cacheable_tokens=(calls - 1) * opening)
    names = ("to_search", "unseen_evidence", "calls", "prompt_tokens", "cacheable_tokens")
    result = {"teacher": recipe.teacher.model, "samples": len(samples)} | {name: totals[name] for name in names}
    return result | {"completion_tokens": totals["calls"] * REPLY_TOKENS, "calls_per_sample": calls}


def most_calls(search: Search, max_glimpses: int) -> int:
    turns = max_glimpses + 1
    most = {
        "mcts": 2 * search.candidates * turns * search.rollouts,
        "sampling": turns * search.rollouts,
        "greedy": 2 * search.candidates * turns,
    }
    return min(most.get(search.strategy, search.rollouts), search.max_calls)


def _tokens(message: Message) -> int:
    """Pictures are counted as GPT-4o bills them: 85, and 170 for each tile of 512 pixels."""
    return sum(
        math.ceil(len(part) / CHARACTERS_PER_TOKEN)
        if isinstance(part, str)
        else 85 + 170 * math.prod(math.ceil(side / 512) for side in part.size)
        for part in message
    )
