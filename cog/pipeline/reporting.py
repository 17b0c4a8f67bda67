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
from cog.files import read_json, read_json_lines, read_record
from cog.journal import Record
from cog.pipeline.data import load_split
from cog.pipeline.evaluating import METRICS, read_predictions
from cog.pipeline.recipes import TRAINED_STAGES, holds_training
from cog.pipeline.searching import tree_path
from cog.report.filmstrip import save_filmstrip
from cog.report.page import Page
from cog.settings import Recipe

REPORT = "report.html"
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".html")
CURVES = {
    "sft": ("loss", "path_probability"),
    "grpo": ("rewards/answer", "rewards/evidence", "kl", "glimpses", "malformed", "flat_groups"),
}
MAX_ROLLOUTS, MAX_TREES = 20_000, 2_000
"""Beyond these, batches of rollouts are taken at even steps, and trees from the start."""


def write_report(recipe: Recipe, output: Path | None = None) -> dict[str, Any]:
    run = recipe.require_output_dir()
    trained, held_out = load_split(recipe, holds_training(run))
    page = Page(run.name, recipe.rules)
    _add_curves(page, run)
    if (run / METRICS).exists():
        _add_evaluations(page, run, held_out)
    _add_rollouts(page, run, trained)
    searched = (sample for sample in trained if tree_path(run / "search", sample).exists())
    for sample in islice(searched, MAX_TREES):
        record, start = read_record(tree_path(run / "search", sample)), Trajectory.start(sample.task, recipe.rules)
        paths = {f"path {number}": _harvested(start, path) for number, path in enumerate(record["paths"], 1)}
        page.add_row("Search", sample, paths, f"{record['teacher']}, {record['calls']} calls", record["tree"])
    return page.save(output or run / REPORT)


def save_answer(end: Trajectory, path: Path) -> None:
    if path.suffix.lower() != ".html":
        return save_filmstrip(end, path)
    page = Page(end.task.video.name, end.rules)
    page.add_row("Answer", Sample(end.task, ""), {"answer": describe(end)})
    page.save(path)


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise UserError(f"{path} must end in one of {', '.join(PICTURE_SUFFIXES)}")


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
    page.data["stages"] = read_json(run / METRICS)
    stages = {stage: {record["id"]: record for record in read_predictions(run, stage)} for stage in page.data["stages"]}
    for sample in samples:
        records = {stage: records[sample.task.id] for stage, records in stages.items() if sample.task.id in records}
        scored = {
            stage: record | {"right": bool(record["scores"]["accuracy"]), "evidence": record["scores"].get("evidence")}
            for stage, record in records.items()
        }
        page.add_row("Held out", sample, scored)


def _add_rollouts(page: Page, run: Path, samples: Sequence[Sample]) -> None:
    if not (paths := sorted(run.glob("grpo/rollouts/*.json"))):
        return
    step = math.ceil(len(paths) * len(read_record(paths[0])["episodes"]) / MAX_ROLLOUTS)
    batches = [read_record(path) for path in paths[::step]]
    ids = {episode["id"] for batch in batches for episode in batch["episodes"]}
    by_id = {sample.task.id: sample for sample in samples if sample.task.id in ids}
    if absent := ids - by_id.keys():
        raise UserError(f"{run} was trained on the sample {min(absent)}, which its samples file no longer has")
    for batch in batches:
        for first in range(0, len(batch["episodes"]), batch["group_size"]):
            group = batch["episodes"][first : first + batch["group_size"]]
            episodes = {
                f"rollout {number}": _rewarded(episode, episode["reward"]) for number, episode in enumerate(group, 1)
            }
            page.add_row("GRPO rollouts", by_id[group[0]["id"]], episodes, f"step {batch['step'] + 1}")


def _harvested(start: Trajectory, path: Record) -> Record:
    turns = tuple(Turn(load_action(action)) for action in path["actions"])
    return _rewarded(describe(Trajectory(start.task, start.overview, start.rules, turns)), path["reward"])


def _rewarded(episode: Record, reward: Record) -> Record:
    return episode | {"right": bool(reward["answer"]), "evidence": reward["evidence"], "reward": reward["total"]}
