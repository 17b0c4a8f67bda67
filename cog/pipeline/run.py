"""A run: the stages of a recipe in one folder. Each resumes, and each first does the ones it needs."""

import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cog import ranks
from cog.episode.samples import Task
from cog.errors import UserError
from cog.evaluation.metrics import summarise
from cog.files import digest, digest_files, write_json, write_text
from cog.pipeline.data import fingerprint, load_split
from cog.pipeline.recipes import RECIPE_FILE, TRAINED_STAGES, dump_recipe, holds_training
from cog.pipeline.searching import run_search
from cog.pipeline.stage import Stage
from cog.policies.checkpoint import ADAPTER_WEIGHTS, is_adapter, read_training
from cog.settings import Recipe, Rules

_LOGISTICS = {"logging_steps", "save_steps", "save_strategy", "save_total_limit", "report_to", "run_name"}
_LOGISTICS |= {"activation_checkpointing", "gradient_checkpointing", "tokens_per_pass", "disable_tqdm", "ddp_timeout"}
"""Trainer fields that leave the weights alone, and so may change when a run resumes."""


class Run:
    """Imports of torch are left to the stages that need it, so a search or a mistake costs no start-up time."""

    def __init__(self, recipe: Recipe, training: bool = True) -> None:
        """With `training` off, a folder that holds no training just scores `recipe.model`."""
        self.recipe, self.folder = recipe, recipe.require_output_dir()
        training = training or holds_training(self.folder)
        self.train_samples, self.test_samples = load_split(recipe, self.folder, training)
        self.stages = self._plan() if training else {}
        ranks.on_main(self._claim_folder)
        ranks.together(self._check_folder_is_shared)

    def all(self) -> dict[str, Any]:
        self._preflight("sft", "grpo")
        self._score("base", self._base)  # first, so that a model too big to load fails before the search is paid for
        stages = {"search": self.search(), "sft": self._sft(), "grpo": self._grpo()}
        return {**self.evaluate(), "stages": stages, "export": str(ranks.on_main(self._export))}

    def search(self) -> dict[str, Any]:
        return self.stages["search"].run_on_main(lambda folder: run_search(self.recipe, self.train_samples, folder))

    def sft(self) -> dict[str, Any]:
        self._preflight("sft")
        return self._sft()

    def grpo(self) -> dict[str, Any]:
        self._preflight("sft", "grpo")
        return self._grpo()

    def evaluate(self) -> dict[str, Any]:
        """Score the recipe's model and each adapter trained so far, and write metrics.json."""
        model = self.recipe.require_model()
        training = read_training(model)
        sources = {training.stage if training else "base": model}
        sources |= {name: str(adapter) for name, adapter in self._adapters().items()}
        metrics = {name: self._score(name, source) for name, source in sources.items()}
        if self.recipe.eval.blank_crops:
            name, source = sources.popitem()
            metrics[name]["accuracy_blank_crops"] = self._score(name, source, blank_crops=True)["accuracy"]
        ranks.on_main(lambda: write_json(self.folder / "metrics.json", metrics))
        last = list(metrics.values())[-1]
        return {"metrics": last, "count": last["count"], "by_stage": metrics}

    @property
    def _base(self) -> str:
        model = self.recipe.require_model()
        if is_adapter(model):
            raise UserError(f"training cannot start from the adapter {model}: use `glimpse export --merge` first")
        return model

    def _adapters(self) -> dict[str, Path]:
        adapters = {name: self.folder / name / "adapter" for name in TRAINED_STAGES}
        return {name: adapter for name, adapter in adapters.items() if adapter.is_dir()}

    def _settings(self, *names: str) -> dict[str, Any]:
        ignored: dict[str, Any] = {
            "teacher": {"base_url", "api_key_env", "timeout"},
            "sft": {"trainer": _LOGISTICS},
            "grpo": {"trainer": _LOGISTICS},
            "eval": {"batch_size", "blank_crops"},
        }
        return self.recipe.model_dump(mode="json", include={*names, *Rules.model_fields, "seed"}, exclude=ignored)

    def _plan(self) -> dict[str, Stage]:
        settings: dict[str, Any] = {"samples": fingerprint(self.train_samples)}
        stages = {}
        for name, adds in {"search": ("alpha", "teacher"), "sft": ("model", "dtype", "lora"), "grpo": ()}.items():
            settings = settings | self._settings(name, *adds)
            stages[name] = Stage(self.folder / name, settings)
        # Only the student is bound by this, so a wordy teacher's search need not be paid for again.
        del stages["search"].settings["max_turn_tokens"]
        return stages

    def _claim_folder(self) -> None:
        for stage in self.stages.values():
            stage.check()
        write_text(self.folder / RECIPE_FILE, dump_recipe(self.recipe))

    def _check_folder_is_shared(self) -> None:
        if not (self.folder / RECIPE_FILE).exists():
            raise UserError(f"rank {ranks.index()} does not see {self.folder}: all nodes must share the output_dir")

    def _preflight(self, *names: str) -> None:
        if pending := ranks.on_main(lambda: [name for name in names if not self.stages[name].finished]):
            from cog.pipeline.preflight import check_training

            check_training(self.recipe, self._base, pending, [*self.train_samples, *self.test_samples])

    def _sft(self) -> dict[str, Any]:
        def work(folder: Path) -> dict[str, Any]:
            from cog.pipeline.tuning import run_sft

            return run_sft(self.recipe, self._base, self.train_samples, self.stages["search"].folder, folder)

        self.search()
        return self.stages["sft"].run(work)

    def _grpo(self) -> dict[str, Any]:
        def work(folder: Path) -> dict[str, Any]:
            from cog.pipeline.tuning import run_grpo

            return run_grpo(self.recipe, self.folder / "sft" / "adapter", self.train_samples, folder)

        self._sft()
        return self.stages["grpo"].run(work)

    @cached_property
    def _test_fingerprint(self) -> str:
        return fingerprint(self.test_samples)

    def _score(self, name: str, source: str, blank_crops: bool = False) -> dict[str, Any]:
        from cog.evaluation.runner import evaluate
        from cog.pipeline.reasoner import Reasoner

        def predict(tasks: Sequence[Task]) -> Iterator[Any]:
            return Reasoner(source, self.recipe).predict(tasks, blank_crops)

        def work(folder: Path) -> dict[str, Any]:
            title = f"eval {name}" + (", blank crops" if blank_crops else "")
            path = folder / "predictions.jsonl"
            metrics = summarise(evaluate(self.test_samples, predict, self.recipe.eval.batch_size, path, title))
            if name in self._adapters() and not blank_crops:
                self._report(name, metrics)
            return metrics

        weights = sorted(Path(source).glob("*.safetensors"))
        settings = self._settings("dtype", "eval") | {
            "model": digest_files(weights) if weights else source,
            "samples": self._test_fingerprint,
            "blank_crops": blank_crops,
            "versions": {package: version(package) for package in ("chain-of-glimpse", "transformers", "torch")},
        }
        # Named by its settings, so that other settings add predictions and never replace them.
        return Stage(self.folder / "eval" / f"{name}-{digest(settings)[:8]}", settings).run(work)

    def _report(self, stage: str, metrics: dict[str, Any]) -> None:
        from cog.training.arguments import reports_to_wandb
        from cog.training.dashboard import open_dashboard

        given = getattr(self.recipe, stage).trainer
        with open_dashboard(self.folder / stage, reports_to_wandb(given), name=given.get("run_name")) as dashboard:
            dashboard.summarise({f"eval/{key}": value for key, value in metrics.items()})

    def _export(self) -> Path:
        from cog.training.export import export

        adapter, output = list(self._adapters().values())[-1], self.folder / "export"
        if is_adapter(output):
            if digest_files([output / ADAPTER_WEIGHTS]) == digest_files([adapter / ADAPTER_WEIGHTS]):
                return output
            shutil.rmtree(output)  # a copy of an adapter that the user has since deleted and trained again
        export(adapter, output)
        return output
