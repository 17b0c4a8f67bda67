"""A run folder, or one answer, as a report."""

import math
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from cog.episode.actions import Turn, load_action
from cog.episode.description import describe
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.errors import UserError
from cog.files import format_of, read_json, read_json_lines, read_record
from cog.journal import Record
from cog.ownership import check_ours, owning
from cog.pipeline.data import read_checked, sample_files, snapshot
from cog.pipeline.evaluating import METRICS, REPORT, read_predictions
from cog.pipeline.migration import format1_tree_path, upgrade_folder
from cog.pipeline.recipes import TRAINED_STAGES, holds_training
from cog.pipeline.searching import tree_path
from cog.pipeline.stage import SETTINGS
from cog.report.filmstrip import save_filmstrip
from cog.report.page import Page
from cog.settings import Recipe

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".html")
CURVES = {
    "sft": ("loss", "path_probability"),
    "grpo": ("rewards/answer", "rewards/evidence", "kl", "glimpses", "malformed", "flat_groups"),
}
MAX_ROLLOUTS, MAX_TREES = 20_000, 2_000
"""Beyond these, batches of rollouts are taken at even steps, and trees from the start."""


def write_report(recipe: Recipe, output: Path | None = None) -> dict[str, Any]:
    """It runs no code that the folder names, and changes nothing there but the page."""
    run = recipe.require_output_dir()
    if not output:
        upgrade_folder(run)
    check_ours(path := output or run / REPORT)
    page, (train_file, eval_file) = Page(run.name, recipe.rules), sample_files(recipe)
    _add_curves(page, run)
    if (run / METRICS).exists():
        page.data["stages"] = stages = read_json(run / METRICS)
        scored = Path(next(iter(stages.values())).get("samples_file") or eval_file or train_file or "")
        # Where the run's own file has moved, its recipe knows where to.
        _add_evaluations(
            page, run, _samples(recipe, "held_out", scored if scored.is_file() else eval_file or train_file)
        )
    if holds_training(run):
        trained = _samples(recipe, "trained", train_file)
        _add_rollouts(page, run, trained)
        _add_trees(page, run / "search", trained)
    with owning(path):
        return page.save(path)


def _samples(recipe: Recipe, side: str, path: Path | None) -> Sequence[Sample]:
    if not recipe.reader and (kept := snapshot(recipe.require_output_dir(), side)).exists():
        return read_checked(kept, None)
    if not path:
        raise UserError(f"the recipe of {recipe.output_dir} names no samples")
    return read_checked(
        path, recipe.reader if path in (recipe.samples, recipe.eval_samples) or side == "held_out" else None
    )


def _add_trees(page: Page, search: Path, samples: Sequence[Sample]) -> None:
    path_of = format1_tree_path if format_of(search / SETTINGS) == 1 else tree_path
    for sample in islice((sample for sample in samples if path_of(search, sample).exists()), MAX_TREES):
        record, start = read_record(path_of(search, sample)), Trajectory.start(sample.task, page.rules)
        paths = {f"path {number}": _harvested(start, path) for number, path in enumerate(record["paths"], 1)}
        page.add_row("Search", sample, paths, f"{record['teacher']}, {record['calls']} calls", record["tree"])


def save_answer(end: Trajectory, path: Path) -> None:
    with owning(path):
        if path.suffix.lower() != ".html":
            return save_filmstrip(end, path)
        page = Page(end.task.video.name, end.rules)
        page.add_row("Answer", Sample(end.task, ""), {"answer": describe(end)})
        page.save(path)


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise UserError(f"{path} must end in one of {', '.join(PICTURE_SUFFIXES)}")
    check_ours(path)


def _add_curves(page: Page, run: Path) -> None:
    for stage in TRAINED_STAGES:
        path = run / stage / "log.jsonl"
        entries = [entry for _, entry in read_json_lines(path)] if path.exists() else []
        for name in CURVES[stage]:
            if points := [
                (entry["step"], entry[name]) for entry in entries if math.isfinite(entry.get(name, math.nan))
            ]:
                page.data["curves"][f"{stage}: {name}"] = points


def _add_evaluations(page: Page, run: Path, samples: Sequence[Sample]) -> None:
    stages = {
        stage: {_task_of(record): record for record in read_predictions(run, stage)} for stage in page.data["stages"]
    }
    for sample in samples:
        records = {stage: stored[name] for stage, stored in stages.items() for name in _names(sample) if name in stored}
        scored = {
            stage: record | {"right": bool(record["scores"]["accuracy"]), "evidence": record["scores"].get("evidence")}
            for stage, record in records.items()
        }
        if scored:
            page.add_row("Held out", sample, scored)


def _add_rollouts(page: Page, run: Path, samples: Sequence[Sample]) -> None:
    if not (paths := sorted(run.glob("grpo/rollouts/*.json"))):
        return
    step = math.ceil(len(paths) * len(read_record(paths[0])["episodes"]) / MAX_ROLLOUTS)
    batches = [read_record(path) for path in paths[::step]]
    ids = {_task_of(episode): episode["id"] for batch in batches for episode in batch["episodes"]}
    by_task = {name: sample for sample in samples for name in _names(sample) if name in ids}
    if absent := [ids[name] for name in ids.keys() - by_task.keys()]:
        raise UserError(f"{run} was trained on the sample {min(absent)}, which its samples file no longer has")
    for batch in batches:
        for first in range(0, len(batch["episodes"]), batch["group_size"]):
            group = batch["episodes"][first : first + batch["group_size"]]
            episodes = {
                f"rollout {number}": _rewarded(episode, episode["reward"]) for number, episode in enumerate(group, 1)
            }
            page.add_row("GRPO rollouts", by_task[_task_of(group[0])], episodes, f"step {batch['step'] + 1}")


def _task_of(record: Record) -> str:
    """Format 1 knew a task only by its id."""
    return record.get("task", record["id"])


def _names(sample: Sample) -> tuple[str, str]:
    return sample.task.id, sample.task.key


def _harvested(start: Trajectory, path: Record) -> Record:
    turns = tuple(Turn(load_action(action)) for action in path["actions"])
    return _rewarded(describe(Trajectory(start.task, start.overview, start.rules, turns)), path["reward"])


def _rewarded(episode: Record, reward: Record) -> Record:
    return episode | {"right": bool(reward["answer"]), "evidence": reward["evidence"], "reward": reward["total"]}
