"""A trained stage as one wandb run, whatever the number of restarts. The runs of one folder form a group."""

import logging
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cog.episode.description import as_text
from cog.episode.rewards import Reward
from cog.episode.trajectory import Trajectory
from cog.errors import UserError
from cog.system import ranks
from cog.system.files import read_text, write_text
from cog.video.boxes import fit_area
from cog.video.drawing import with_boxes
from cog.video.pictures import render

log = logging.getLogger(__name__)

PROJECT = "chain-of-glimpse"
ID_FILE = ".wandb_id"
PICTURE_SIDE = 384
_COLUMNS = ["step", "sample", "question", "turns", "glimpses", "answer", "reward", "answer_reward", "evidence_reward"]

Group = Sequence[tuple[Trajectory, Reward]]


class Dashboard:
    """Without a run, as on all ranks but the main one, it does nothing."""

    def __init__(self, run: Any = None, pictures: bool = False) -> None:
        self.run, self.pictures = run, pictures

    def log(self, step: int, figures: dict[str, float], group: Group = ()) -> None:
        if not self.run:
            return
        if "loss" not in figures:  # the totals at the end of training
            self.summarise(figures)
            return
        table = {"trajectories": _table(step, group)} if group and self.pictures else {}
        self.run.log(figures | table, step=step, commit=True)

    def summarise(self, figures: dict[str, Any]) -> None:
        if self.run:
            self.run.summary.update(figures)


@contextmanager
def open_dashboard(
    stage: Path, enabled: bool, config: dict[str, Any] | None = None, name: str | None = None, pictures: bool = False
) -> Iterator[Dashboard]:
    """Users' frames, questions and texts leave the machine only with `pictures`."""
    if not enabled or not ranks.is_main():
        yield Dashboard()
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    if not (stage / ID_FILE).exists():
        write_text(stage / ID_FILE, uuid.uuid4().hex[:12])
    try:
        mode = wandb.setup().settings.mode
        if mode == "online" and not wandb.login(prompt=False, verify=False):
            log.info("wandb has no login, so the run is kept in %s; `wandb sync` uploads it", stage.parent / "wandb")
            mode = "offline"
        run = wandb.init(
            dir=stage.parent,
            id=read_text(stage / ID_FILE),
            resume="allow",
            mode=mode,
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            group=os.environ.get("WANDB_RUN_GROUP", stage.parent.name),
            job_type=stage.name,
            name=name or f"{stage.parent.name}/{stage.name}",
            config=config,
            allow_val_change=True,
            settings=wandb.Settings(console="off", quiet=True),
        )
    except wandb.Error as error:
        raise UserError(f"wandb did not start: {error}; with WANDB_MODE=offline it needs no server") from error
    with run:
        yield Dashboard(run, pictures)


def _table(step: int, group: Group) -> Any:
    import wandb

    frames = {end.picture(glimpse.frame) for end, _ in group for glimpse in end.glimpses}
    images = dict(render({frame: fit_area(frame.source_size, PICTURE_SIDE) for frame in frames}))
    rows = []
    for end, reward in group:
        drawn = [
            wandb.Image(
                with_boxes(images[end.picture(glimpse.frame)], zip(glimpse.labels, glimpse.boxes, strict=True)),
                caption=f"frame {glimpse.frame + 1}",
                file_type="jpg",
            )
            for glimpse in end.glimpses
        ]
        task = end.task
        rows.append(
            [
                step,
                task.id,
                task.question,
                as_text(end),
                drawn,
                end.answer,
                reward.total,
                reward.answer,
                reward.evidence,
            ]
        )
    return wandb.Table(_COLUMNS, rows, allow_mixed_types=True)
