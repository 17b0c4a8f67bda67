"""J&F on Ref-DAVIS17 from one true box at mid-clip, which is what the tracker alone can do, and from the text alone.

    python eval/track_from_truth.py ROOT [--SETTING VALUE ...]

The text's masks are those of `glimpse segment`. Both are tracked in one pass, so that each frame is encoded once.
"""

import sys
from pathlib import Path

import numpy as np

from cog.cli.arguments import parse_arguments
from cog.config.recipes import load_recipe
from cog.datasets.catalogue import read_clips
from cog.evaluation.jf import j_and_f
from cog.thinkvideo.core import ThinkVideo
from cog.thinkvideo.parts import Instance, Region

root, *settings = sys.argv[1:]
rows = []
with ThinkVideo(load_recipe(None, parse_arguments(["segment", *settings])[1])) as parts:
    for clip in read_clips("ref_davis", Path(root), "valid"):
        for query in clip.queries:
            task, boxes = clip.task(query.id, query.text), clip.masks.boxes()[query.targets[0]]
            middle = min(boxes, key=lambda position: abs(position - len(clip.frames) // 2))
            told = [Instance(clip.indices()[middle], query.text, (Region(boxes[middle]),))]
            tracked = parts.track(task.open(), [told, parts.select(task).instances])
            frames = [
                [j_and_f(labels > 0, clip.masks.union(query.targets, at)) for labels in both]
                for at, both in enumerate(tracked)
            ]
            rows.append(100 * np.mean(frames, axis=0))
            print(
                query.id,
                "J and F from a box:",
                rows[-1][0].round(1),
                "from the text:",
                rows[-1][1].round(1),
                flush=True,
            )
print("J&F from a box: {:.2f}, from the text: {:.2f}".format(*np.mean(rows, axis=(0, 2))))
