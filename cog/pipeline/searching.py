"""The search stage: one stored tree per training sample."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cog.concurrency import ahead
from cog.episode.actions import Action, load_action
from cog.episode.rewards import views
from cog.episode.samples import Sample
from cog.errors import BudgetSpent, SampleError
from cog.files import file_for, read_record, write_record
from cog.journal import Record
from cog.pipeline.teachers import Lesson, open_teacher
from cog.policies.scripted import ScriptedTeacher
from cog.search.harvest import search_sample
from cog.search.summary import TOKENS, Summary
from cog.settings import Recipe

LEAD = 16
"""Questions begun per thread, so that one slow question does not leave the others idle."""


def run_search(recipe: Recipe, samples: Sequence[Sample], folder: Path) -> dict[str, Any]:
    """A sample that a fault or the budget leaves without a tree is `unfinished`, and the next run takes it up."""
    if recipe.teacher.kind == "scripted":
        for sample in samples:  # one that it cannot teach is refused before any work
            ScriptedTeacher(sample, 0, 0)
    threads = recipe.teacher.concurrency if recipe.teacher.kind == "endpoint" else 1
    summary = Summary(len(samples))
    with open_teacher(recipe) as lesson_for, tqdm(desc="search", total=len(samples), unit="sample") as bar:
        work = partial(_search, lesson_for=lesson_for, recipe=recipe, folder=folder, spent=[])
        for record in ahead(work, samples, threads, LEAD * threads):
            summary.add(record)
            bar.set_postfix(solved=summary.counts["solved"], calls=summary.counts["calls"], refresh=False)
            bar.update()
    return summary.result(recipe.search.accept_unfinished)


def harvested_paths(folder: Path, sample: Sample) -> list[list[Action]]:
    path = tree_path(folder, sample)
    return [list(map(load_action, kept["actions"])) for kept in read_record(path)["paths"]] if path.exists() else []


def tree_path(folder: Path, sample: Sample) -> Path:
    return file_for(folder / "trees", sample.task.id, ".json")


def _search(
    sample: Sample, lesson_for: Callable[[Sample], Lesson], recipe: Recipe, folder: Path, spent: list[BudgetSpent]
) -> Record:
    """Once the budget is `spent`, no further video is even opened."""
    path, lesson = tree_path(folder, sample), None
    if path.exists():
        return read_record(path)
    if spent:
        return {"id": sample.task.id, "error": spent[0], "calls": 0, "tokens": {}}
    try:
        lesson = lesson_for(sample)
        harvest = search_sample(sample, lesson.teacher, recipe, lesson.objects)
    except (SampleError, BudgetSpent) as error:
        spent += [error] if isinstance(error, BudgetSpent) else []
        usage = lesson.usage if lesson else Counter()
        return {"id": sample.task.id, "error": error, "calls": usage["calls"], "tokens": {k: usage[k] for k in TOKENS}}
    record = {
        "id": sample.task.id,
        "teacher": recipe.teacher.plugin or recipe.teacher.model,
        "strategy": recipe.search.strategy,
        "shows_evidence": all(views(sample.evidence, harvest.tree.state.overview.seconds)),
        "tokens": {name: lesson.usage[name] for name in TOKENS},
        **harvest.to_dict(),
    }
    write_record(path, record)
    return record
