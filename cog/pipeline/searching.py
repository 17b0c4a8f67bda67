"""The search stage: one stored tree per training sample."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cog.episode.actions import Action, load_action
from cog.episode.rewards import views
from cog.episode.rollout import Policy
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.errors import some_of
from cog.files import digest, read_record, write_record
from cog.policies.scripted import ScriptedTeacher
from cog.search.harvest import search_sample
from cog.settings import SCRIPTED, Recipe

log = logging.getLogger(__name__)


def run_search(recipe: Recipe, samples: Sequence[Sample], folder: Path) -> dict[str, Any]:
    teacher_for = _teachers(recipe, samples)
    unseen = [sample.task.id for sample in samples if _has_unseen_evidence(sample, recipe)]
    if unseen:
        log.warning("no overview frame shows some evidence of %s: raise num_frames", some_of(unseen))
    totals: Counter[str] = Counter()
    rejected: Counter[str] = Counter()
    for sample in tqdm(samples, "search", unit="sample"):
        path = _tree_path(folder, sample)
        if not path.exists():
            harvest = search_sample(sample, teacher_for(sample), recipe.rules, recipe.search, recipe.alpha)
            write_record(path, {"id": sample.task.id, "teacher": recipe.teacher.model, **harvest.to_dict()})
        record = read_record(path)
        totals.update(samples=1, solved=int(bool(record["paths"])), paths=len(record["paths"]), calls=record["calls"])
        rejected.update(record["rejected"])
    return {**totals, "rejected": dict(rejected), "unseen_evidence": len(unseen)}


def harvested_paths(folder: Path, sample: Sample) -> list[list[Action]]:
    return [list(map(load_action, path["actions"])) for path in read_record(_tree_path(folder, sample))["paths"]]


def _tree_path(folder: Path, sample: Sample) -> Path:
    """Named by a hash, since an id may hold anything."""
    return folder / "trees" / f"{digest(sample.task.id)}.json"


def _teachers(recipe: Recipe, samples: Sequence[Sample]) -> Callable[[Sample], Policy]:
    if recipe.teacher.model == SCRIPTED:
        # Built up front, so that a sample it cannot teach is refused before any work.
        teachers = {
            sample.task.id: ScriptedTeacher(sample, recipe.teacher.error_rate, recipe.seed) for sample in samples
        }
        return lambda sample: teachers[sample.task.id]
    from cog.policies.endpoint import Endpoint, EndpointTeacher  # the SDK is slow to import

    endpoint = Endpoint(recipe.teacher)
    # Without distractors, a list of the tracked objects would be a list of the evidence.
    return lambda sample: EndpointTeacher(endpoint, sample.evidence + sample.distractors if sample.distractors else ())


def _has_unseen_evidence(sample: Sample, recipe: Recipe) -> bool:
    return not all(views(sample.evidence, Trajectory.start(sample.task, recipe.rules).overview.seconds))
