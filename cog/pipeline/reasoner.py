"""A loaded model that takes questions: what `cog.load` returns, and what `ask` and `eval` use."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from cog.concurrency import ahead
from cog.episode.rollout import rollout
from cog.episode.samples import Kind, Task
from cog.episode.trajectory import Trajectory
from cog.episode.voting import Prediction, vote
from cog.errors import UserError
from cog.policies.checkpoint import read_training
from cog.policies.remote.teacher import EndpointTeacher
from cog.settings import TEACHER, Evaluation, Recipe, Rules

if TYPE_CHECKING:
    from cog.policies.local.model import LocalModel


def manner(source: str, recipe: Recipe, kind: Kind = "question") -> tuple[Rules, Evaluation]:
    """How a model answers. One that was never taught to glimpse does so directly, unless `eval.mode` says otherwise."""
    mode, rules = recipe.eval.mode, recipe.rules
    if mode == "auto" and not read_training(source):
        mode = "direct"
    if kind == "question" and mode in ("direct", "cot"):
        rules = rules.model_copy(update={"max_glimpses": 0, "think": mode == "cot"})
    is_direct = kind == "question" and not rules.max_glimpses and not rules.think
    return rules, recipe.eval.model_copy(update={"best_of": 1} if is_direct else {})


class Reasoner:
    model: "LocalModel"

    def __init__(self, source: str, recipe: Recipe) -> None:
        self.source, self.recipe = source, recipe
        if source != TEACHER:
            from cog.policies.local.weights import load_model

            self.model = load_model(source, recipe)
        elif recipe.teacher.kind != "endpoint":
            raise UserError(f"`--model {TEACHER}` is for a model behind an endpoint, and {recipe.teacher.model} is not")

    def ask(self, video: str | Path, question: str, choices: Sequence[str] | None = None) -> Prediction:
        [prediction] = self.predict([Task.about(video, question, choices, fps=self.recipe.fps)])
        return prediction

    def find(self, video: str | Path, query: str) -> Prediction:
        """Box the objects that a query describes; they are the prediction's `targets`."""
        [prediction] = self.predict([Task.about(video, query, kind="find", fps=self.recipe.fps)])
        return prediction

    def predict(self, tasks: Sequence[Task], blank_crops: bool = False) -> Iterator[Prediction]:
        if self.source == TEACHER:
            yield from self._predict_remotely(tasks, blank_crops)
            return
        from cog.policies.local.best_of_n import predict

        manner_of = cache(partial(manner, self.source, self.recipe))
        for (rules, settings), run in groupby(tasks, lambda task: manner_of(task.kind)):
            yield from predict(self.model, list(run), rules, settings, self.recipe.seed, blank_crops)

    def _predict_remotely(self, tasks: Sequence[Task], blank_crops: bool) -> Iterator[Prediction]:
        from cog.policies.remote.endpoint import connect

        def answer(task: Task) -> Prediction:
            rules, settings = manner(self.source, self.recipe, task.kind)
            temperature = settings.temperature if settings.best_of > 1 else 0.0
            policy = EndpointTeacher(open_topic(f"answer {self.recipe.seed}", task, temperature))
            return vote(rollout(policy, [Trajectory.start(task, rules, blank_crops)] * settings.best_of))

        threads = self.recipe.teacher.concurrency
        with connect(self.recipe.teacher, self.recipe.journal_dir) as open_topic:
            yield from ahead(answer, tasks, threads, 4 * threads)
