"""Which samples a run trains on, and which it holds out."""

import logging
import random
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from cog.datasets.prepare import missing_videos
from cog.datasets.samples_file import read_samples
from cog.datasets.synthetic import draw_world
from cog.episode.samples import Sample
from cog.errors import UserError, some_of
from cog.files import digest
from cog.pipeline.stage import Stage
from cog.settings import Recipe

log = logging.getLogger(__name__)


def load_split(recipe: Recipe, folder: Path, training: bool) -> tuple[list[Sample], list[Sample]]:
    """Training and held-out samples. Where nothing is trained, nothing needs holding out, and all are scored."""
    if recipe.world and not recipe.samples:
        _draw(recipe, folder)
        return _read(folder / "train.jsonl"), _read(recipe.eval_samples or folder / "test.jsonl")
    if recipe.eval_samples and not training:
        return [], _read(recipe.eval_samples)
    if not recipe.samples:
        raise UserError("no samples: give --samples FILE, which `glimpse prepare` can write")
    samples = _read(recipe.samples)
    if recipe.eval_samples:
        held_out = _read(recipe.eval_samples)
        if shared := sorted({s.task.video for s in samples} & {s.task.video for s in held_out}):
            log.warning("%d videos of eval_samples are also trained on: %s", len(shared), some_of(shared))
        return samples, held_out
    return split_by_video(samples, recipe.holdout, recipe.seed) if training else ([], samples)


def split_by_video(samples: Sequence[Sample], holdout: float, seed: int) -> tuple[list[Sample], list[Sample]]:
    videos = list(dict.fromkeys(sample.task.video for sample in samples))
    if len(videos) < 2:
        raise UserError("all samples are of one video, so none can be held out: give --eval_samples FILE")
    count = min(max(round(holdout * len(videos)), 1), len(videos) - 1)
    held = set(random.Random(seed).sample(videos, count))
    return [s for s in samples if s.task.video not in held], [s for s in samples if s.task.video in held]


def fingerprint(samples: Sequence[Sample]) -> str:
    """Of what the samples say and what their videos hold, so that moving the data changes nothing."""
    return digest([_content(sample) for sample in samples])


def _content(sample: Sample) -> str:
    task = sample.task
    tracks = [vars(track) for track in (*sample.evidence, *sample.distractors)]
    return digest([asdict(task) | {"video": task.open().digest}, sample.answer, len(sample.evidence), tracks])


def _read(path: Path) -> list[Sample]:
    samples = read_samples(path)
    if missing := missing_videos(samples):
        raise UserError(f"{path}: {len(missing)} videos are missing: {some_of(missing)}")
    return samples


def _draw(recipe: Recipe, folder: Path) -> None:
    def work(_: Path) -> dict[str, int]:
        assert recipe.world
        draw_world(recipe.world, recipe.seed, folder)
        return {}

    stage = Stage(folder / "world", recipe.model_dump(mode="json", include={"world", "seed"}))
    if any(folder.glob("*.jsonl")) and not stage.folder.exists():
        raise UserError(f"{folder} holds samples files, which the synthetic world could replace: use another folder")
    stage.run_on_main(work)
