"""A loaded model that takes questions: what `cog.load` returns, and what `ask` and `eval` use."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from cog.episode.samples import Task
from cog.policies.checkpoint import read_training
from cog.policies.local.best_of_n import Prediction, predict
from cog.policies.local.weights import load_model
from cog.settings import Recipe


class Reasoner:
    def __init__(self, source: str, recipe: Recipe) -> None:
        self.recipe = recipe
        self.is_trained = read_training(source) is not None
        self.model = load_model(source, recipe)

    def ask(self, video: str | Path, question: str, choices: Sequence[str] | None = None) -> Prediction:
        return next(self.predict([Task.about(video, question, choices)]))

    def find(self, video: str | Path, query: str) -> Prediction:
        """Box the objects that a query describes; they are the prediction's `targets`."""
        return next(self.predict([Task.about(video, query, kind="find")]))

    def predict(self, tasks: Sequence[Task], blank_crops: bool = False) -> Iterator[Prediction]:
        """A model that was never taught to glimpse answers questions directly and greedily, from the same frames."""
        for is_direct, run in groupby(tasks, lambda task: task.kind == "question" and not self.is_trained):
            rules, inference = self.recipe.rules, self.recipe.eval
            if is_direct:
                rules = rules.model_copy(update={"max_glimpses": 0})
                inference = inference.model_copy(update={"best_of": 1})
            yield from predict(self.model, list(run), rules, inference, self.recipe.seed, blank_crops)
