"""Which samples a run trains on, and which it holds out."""

import logging
import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cog import ranks
from cog.datasets.published import held_out_count, only
from cog.datasets.samples_file import stream_samples
from cog.datasets.synthetic import draw_world
from cog.episode.samples import Sample
from cog.errors import UserError, some_of
from cog.files import digest, digest_each, link
from cog.pipeline.stage import Stage
from cog.settings import Recipe
from cog.spool import Spool
from cog.video.decode import digest_video

log = logging.getLogger(__name__)

Samples = Sequence[Sample]


def load_split(recipe: Recipe, training: bool, shared: Path | None = None) -> tuple[Samples, Samples]:
    """Training and held-out samples. Where nothing is trained, nothing needs holding out, and all are scored."""
    if recipe.world and not recipe.samples:
        folder = draw(recipe, shared)
        return _read(folder / "train.jsonl", None), _read(
            recipe.eval_samples or folder / "test.jsonl", None, recipe.ids
        )
    if not training and (path := recipe.eval_samples or recipe.samples):
        return [], _read(path, recipe.reader, recipe.ids)
    if not recipe.samples:
        raise UserError("no samples: give --samples FILE, which `glimpse prepare` can write")
    samples = _read(recipe.samples, recipe.reader)
    if not recipe.eval_samples:
        trained, held_out = split_by_video(samples, recipe.holdout, recipe.seed)
        return trained, Spool(_listed(held_out, recipe.ids)) if recipe.ids else held_out
    held_out = _read(recipe.eval_samples, recipe.reader, recipe.ids)
    videos = _videos(held_out)
    if both := [video for video in _videos(samples) if video in videos]:
        log.warning("%d videos of eval_samples are also trained on: %s", len(both), some_of(both))
    return samples, held_out


def split_by_video(samples: Samples, holdout: float, seed: int) -> tuple[Samples, Samples]:
    videos = list(_videos(samples))
    if len(videos) < 2:
        raise UserError(
            "all samples are of one video, so none can be held out: give --eval_samples FILE "
            "(to try things out, the same file will do)"
        )
    held = set(random.Random(seed).sample(videos, held_out_count(len(videos), holdout)))
    return (
        Spool(sample for sample in samples if str(sample.task.video) not in held),
        Spool(sample for sample in samples if str(sample.task.video) in held),
    )


def fingerprint(samples: Iterable[Sample]) -> str:
    """Of what the samples say and what their videos hold, so that moving the data changes nothing."""
    return digest_each(map(_content, samples))


def _content(sample: Sample) -> dict[str, Any]:
    tracks = {name: list(map(vars, getattr(sample, name))) for name in ("evidence", "distractors")}
    return vars(sample) | tracks | {"task": vars(sample.task) | {"video": digest_video(sample.task.video)}}


def _videos(samples: Iterable[Sample]) -> dict[str, None]:
    return dict.fromkeys(str(sample.task.video) for sample in samples)


def _listed(samples: Iterable[Sample], ids: Path | None) -> Iterator[Sample]:
    return only(((sample.task.id, sample) for sample in samples), ids)


def _read(path: Path, reader: str | None, ids: Path | None = None) -> Samples:
    missing: dict[Path, None] = {}

    def checked(sample: Sample) -> Sample:
        if not sample.is_labelled:
            raise UserError(
                f"{path}: {sample.task.id} has no labels to train on or score; `glimpse segment` needs none"
            )
        if not sample.task.video.exists():
            missing[sample.task.video] = None
        return sample

    samples = Spool(map(checked, _listed(stream_samples(path, reader), ids)))
    if missing:
        raise UserError(f"{path}: {len(missing)} videos are missing: {some_of(list(missing))}")
    return samples


def draw(recipe: Recipe, shared: Path | None) -> Path:
    """Return the folder that holds the world: the run's own, or one that the runs of a study share."""
    world = recipe.world
    assert world
    seed = recipe.seed if world.seed is None else world.seed
    settings = {"world": world.model_dump(), "seed": seed}
    own = recipe.require_output_dir() / "world"
    if shared:
        ranks.on_main(lambda: link(own, shared / f"world-{digest(settings)[:8]}" / "world"))
    folder = own.resolve().parent if own.is_symlink() else own.parent

    def work(_: Path) -> dict[str, int]:
        draw_world(world, seed, folder)
        return {}

    stage = Stage(folder / "world", settings)
    if any(folder.glob("*.jsonl")) and not stage.folder.exists():
        raise UserError(f"{folder} holds samples files, which the synthetic world could replace: use another folder")
    stage.run_on_main(work)
    return folder
