"""How many questions each strategy solves with the same erring teacher and the same calls.

    python mcts/compare_strategies.py

Each question has four choices and needs three objects, each in two of 16 frames, with four glimpses allowed. A guess is
right one time in four, so `grounded`, a right answer from a path that saw all three, is the figure that counts.
"""

import random
import tempfile
from pathlib import Path
from statistics import fmean

from PIL import Image

from cog.episode.samples import Sample, Task, Track
from cog.policies.scripted import ScriptedTeacher
from cog.search.harvest import search_sample
from cog.settings import Recipe
from cog.video.boxes import Box

FRAMES = 16
PLACES = [Box(left, top, left + 0.25, top + 0.25) for left in (0.1, 0.6) for top in (0.1, 0.6)]


def invent(video, number):
    rng = random.Random(number)
    starts = rng.sample(range(0, FRAMES, 2), FRAMES // 2)
    tracks = [Track("thing", ((start, start + 1),), ((start, rng.choice(PLACES)),)) for start in starts]
    return Sample(Task(str(number), video, "Which?", tuple("wxyz")), "x", tuple(tracks[:3]), tuple(tracks[3:]))


def solve_all(folder, questions, error_rate, calls):
    for frame in range(FRAMES):
        Image.new("RGB", (8, 8)).save(folder / f"{frame}.png")
    samples, rows = [invent(folder, number) for number in range(questions)], {}
    # Each baseline may spend all the calls: sampling on more paths, and greedy on more proposals at each of 5 turns.
    strategies = {"mcts": {}, "sampling": {"rollouts": calls}, "greedy": {"candidates": calls // 5}}
    for name, settings in (strategies | {"random": {"rollouts": calls}, "cot": {"rollouts": calls}}).items():
        recipe = Recipe(search={"strategy": name, "max_calls": calls, "top_k": 1, **settings})
        harvests = [
            search_sample(sample, ScriptedTeacher(sample, error_rate, 0), recipe, _objects(sample))
            for sample in samples
        ]
        rows[name] = {
            "grounded": 100 * fmean(harvest.grounded for harvest in harvests),
            "right": 100 * fmean(bool(harvest.paths) for harvest in harvests),
            "calls": fmean(harvest.calls for harvest in harvests),
        }
    return rows


def _objects(sample):
    tracks = sample.evidence + sample.distractors
    return [[box for track in tracks if (box := track.box_at(frame))] for frame in range(FRAMES)]


if __name__ == "__main__":
    print("Each cell is % grounded / % right / calls spent, over 500 questions.")
    for calls, error_rate in [(40, 0.2), (40, 0.4), (40, 0.6), (20, 0.4), (20, 0.6)]:
        with tempfile.TemporaryDirectory() as scratch:
            rows = solve_all(Path(scratch), 500, error_rate, calls)
        cells = (
            f"{name} {row['grounded']:.0f} / {row['right']:.0f} / {row['calls']:.0f}" for name, row in rows.items()
        )
        print(f"{calls} calls, error rate {error_rate}:", " | ".join(cells))
