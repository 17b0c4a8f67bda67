"""How many questions each strategy solves with the same erring teacher, the same calls and the same labels.

    python mcts/compare_strategies.py

Each question has four choices and needs three objects, each in two of 16 frames, with four glimpses allowed. A guess is
right one time in four, so a question counts only if the path that would be taught really saw all three. Every strategy
is told the answer. It is run once with the evidence labelled too, and once without.
"""

import random
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from PIL import Image

from cog.config.settings import Recipe
from cog.episode.actions import Turn
from cog.episode.rewards import coverage
from cog.episode.samples import Sample, Task, Track
from cog.policies.scripted import ScriptedTeacher
from cog.search.harvest import search_sample
from cog.search.strategies import STRATEGIES
from cog.search.verifier import UNNAMED
from cog.video.boxes import Box

FRAMES, QUESTIONS = 16, 200
PLACES = [Box(left, top, left + 0.25, top + 0.25) for left in (0.1, 0.6) for top in (0.1, 0.6)]


def invent(video, number):
    rng = random.Random(number)
    starts = rng.sample(range(0, FRAMES, 2), FRAMES // 2)
    tracks = [Track(UNNAMED, ((start, start + 1),), ((start, rng.choice(PLACES)),)) for start in starts]
    return Sample(
        Task(str(number), video, f"Question {number}?", tuple("wxyz")), "x", tuple(tracks[:3]), tuple(tracks[3:])
    )


class SilentTeacher(ScriptedTeacher):
    """Its thoughts would tell the search whether it has seen the evidence."""

    def act(self, trajectories):
        return {row: Turn(replace(turn.action, thought="")) for row, turn in super().act(trajectories).items()}


def solve_all(folder, questions, error_rate, calls, is_labelled):
    for frame in range(FRAMES):
        Image.new("RGB", (8, 8)).save(folder / f"{frame}.png")
    samples, rows = [invent(folder, number) for number in range(questions)], {}
    for name in STRATEGIES:
        # Each may spend all the calls: greedy on more proposals at each of its 5 turns, the others on more rollouts.
        width = {"candidates": calls // 5} if name == "greedy" else {}
        recipe = Recipe(search={"strategy": name, "max_calls": calls, "rollouts": calls, "top_k": 1, **width})
        outcomes = [_solve(sample, recipe, error_rate, is_labelled) for sample in samples]
        solved, lucky, spent = map(fmean, zip(*outcomes, strict=True))
        rows[name] = {"solved": 100 * solved, "lucky": 100 * lucky, "calls": spent}
    return rows


def _solve(sample, recipe, error_rate, is_labelled):
    """Whether the path that would be taught saw all the evidence, whether it is a lucky guess, and the calls."""
    known = sample if is_labelled else replace(sample, evidence=(), distractors=())
    harvest = search_sample(known, SilentTeacher(sample, error_rate, 0), recipe, _objects(sample))
    saw_all = [coverage(sample, end).seen == len(sample.evidence) for end, _ in harvest.paths]
    return any(saw_all), not all(saw_all), harvest.calls


def _objects(sample):
    tracks = sample.evidence + sample.distractors
    return [[box for track in tracks if (box := track.box_at(frame))] for frame in range(FRAMES)]


if __name__ == "__main__":
    print(f"Each cell is % solved / % taught a lucky guess / calls spent, over {QUESTIONS} questions.\n")
    print("| evidence labels | call budget | teacher's error rate |", " | ".join(STRATEGIES), "|")
    print("| --- " * (3 + len(STRATEGIES)) + "|")
    for is_labelled in (True, False):
        for calls, error_rate in [(40, 0.2), (40, 0.4), (40, 0.6), (20, 0.4), (20, 0.6)]:
            with tempfile.TemporaryDirectory() as scratch:
                rows = solve_all(Path(scratch), QUESTIONS, error_rate, calls, is_labelled)
            cells = (" / ".join(f"{figure:.0f}" for figure in row.values()) for row in rows.values())
            print(f"| {'yes' if is_labelled else 'no'} | {calls} | {error_rate} |", " | ".join(cells), "|", flush=True)
