"""A run: the stages of a recipe in one folder. Each resumes, and each first does the ones it needs."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

from cog import ranks
from cog.errors import UserError
from cog.files import digest_files, link, write_json, write_text
from cog.pipeline.data import fingerprint, load_split
from cog.pipeline.evaluating import METRICS, Evaluator
from cog.pipeline.recipes import RECIPE_FILE, TRAINED_STAGES, dump_recipe, holds_training
from cog.pipeline.reporting import write_report
from cog.pipeline.searching import run_search
from cog.pipeline.stage import Stage
from cog.policies.checkpoint import ADAPTER_WEIGHTS, identify, is_adapter, read_training
from cog.settings import TEACHER, Recipe, Rules

_LOGISTICS = {"logging_steps", "save_steps", "save_strategy", "save_total_limit", "report_to", "run_name"}
_LOGISTICS |= {"activation_checkpointing", "gradient_checkpointing", "tokens_per_pass", "disable_tqdm", "ddp_timeout"}
"""Trainer fields that leave the weights alone, and so may change when a run resumes."""
_SHAPES_REPLIES = {"plugin": {"plugin"}, "scripted": {"error_rate"}, "local": {"temperature"}, "endpoint": {"request"}}


class Run:
    """Imports of torch are left to the stages that need it, so a search or a mistake costs no start-up time."""

    def __init__(self, recipe: Recipe, training: bool = True, shared: Path | None = None) -> None:
        """With `training` off, a folder that holds no training just scores `recipe.model`.

        Runs that are given one `shared` folder keep their stages there, and do once what they have in common.
        """
        self.recipe, self.folder, self.shared = recipe, recipe.require_output_dir(), shared
        training = training or holds_training(self.folder)
        self.train_samples, self.test_samples = load_split(recipe, training, shared)
        self.stages = self._plan() if training else {}
        ranks.on_main(self._claim_folder)
        ranks.together(self._check_folder_is_shared)

    def all(self) -> dict[str, Any]:
        self._preflight("sft", "grpo")
        self._evaluator.score("base", self._base)  # first, so that a model too big to load fails before the search
        stages = {"search": self._finished_search(), "sft": self._sft(), "grpo": self._grpo()}
        result = {**self.evaluate(), "stages": stages, "export": str(ranks.on_main(self._export))}
        return result | {"report": ranks.on_main(lambda: write_report(self.recipe))["report"]}

    def search(self) -> dict[str, Any]:
        return self.stages["search"].run_on_main(lambda folder: run_search(self.recipe, self.train_samples, folder))

    def sft(self) -> dict[str, Any]:
        self._preflight("sft")
        return self._sft()

    def grpo(self) -> dict[str, Any]:
        self._preflight("sft", "grpo")
        return self._grpo()

    def evaluate(self, only: list[str] | None = None) -> dict[str, Any]:
        """Score the recipe's model and each adapter trained so far, or `only` some of them, and write metrics.json."""
        model = self.recipe.require_model()
        training = read_training(model)
        sources = {training.stage if training else TEACHER if model == TEACHER else "base": model}
        sources |= {name: str(adapter) for name, adapter in self._adapters().items()}
        sources = {name: source for name, source in sources.items() if only is None or name in only}
        metrics = {name: self._evaluator.score(name, source) for name, source in sources.items()}
        for name in metrics.keys() & self._adapters().keys():
            self._report(name, metrics[name])
        if self.recipe.eval.blank_crops:
            name, source = sources.popitem()
            blank = self._evaluator.score(name, source, blank_crops=True)
            metrics[name] = metrics[name] | {"accuracy_blank_crops": blank["accuracy"]}
        ranks.on_main(lambda: write_json(self.folder / METRICS, metrics))
        last = list(metrics.values())[-1]
        return {"metrics": _figures(last), "count": last["count"], "intervals": last["intervals"], "by_stage": metrics}

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.recipe, list(self.test_samples))

    @property
    def _base(self) -> str:
        model = self.recipe.require_model()
        if model == TEACHER:
            raise UserError("no model to train: give --model, or a recipe such as --config smolvlm2")
        if is_adapter(model):
            raise UserError(f"training cannot start from the adapter {model}: use `glimpse export --merge` first")
        return model

    def _adapters(self) -> dict[str, Path]:
        adapters = {name: self.folder / name / "adapter" for name in TRAINED_STAGES}
        return {name: adapter for name, adapter in adapters.items() if adapter.is_dir()}

    def _plan(self) -> dict[str, Stage]:
        """Each stage's settings are the last one's and its own, without those that cannot change its output."""
        recipe, teacher = self.recipe, self.recipe.teacher
        ignored: dict[str, Any] = {name: {"trainer": _LOGISTICS} for name in TRAINED_STAGES}
        given = recipe.model_dump(mode="json", exclude=ignored | {"search": {"accept_unfinished"}})
        # Only the student is bound by max_turn_tokens, so a wordy teacher's search need not be paid for again.
        rules = [name for name in Rules.model_fields if name != "max_turn_tokens" or teacher.kind == "local"]
        search = {
            name: given[name] for name in (*rules, "seed", "alpha", "search", *["detector"] * recipe.search.detect)
        }
        search["samples"] = fingerprint(self.train_samples)
        search["teacher"] = teacher.model_dump(include=_SHAPES_REPLIES[teacher.kind])
        search["teacher"]["model"] = identify(teacher.model) if teacher.kind == "local" else teacher.model
        sft = search | {name: given[name] for name in ("max_turn_tokens", "model", "dtype", "lora", "sft")}
        grpo = sft | {"grpo": given["grpo"] | {"alpha": recipe.grpo_alpha}}
        return {
            name: Stage(self.folder / name, own) for name, own in {"search": search, "sft": sft, "grpo": grpo}.items()
        }

    def _claim_folder(self) -> None:
        if self.shared:
            link(self.folder / "eval", self.shared / "eval")
        for stage in self.stages.values():
            if self.shared:
                stage.share(self.shared)
            stage.check()
        write_text(self.folder / RECIPE_FILE, dump_recipe(self.recipe))

    def _check_folder_is_shared(self) -> None:
        if not (self.folder / RECIPE_FILE).exists():
            raise UserError(f"rank {ranks.index()} does not see {self.folder}: all nodes must share the output_dir")

    def _preflight(self, *names: str) -> None:
        if pending := ranks.on_main(lambda: [name for name in names if not self.stages[name].finished]):
            from cog.pipeline.preflight import check_training

            check_training(self.recipe, self._base, pending, self.train_samples, self.test_samples)

    def _finished_search(self) -> dict[str, Any]:
        result = self.search()
        if left := result.get("unfinished"):
            raise UserError(
                f"{left} of {result['samples']} samples are not searched: the same command goes on with them, "
                "and --search.accept_unfinished trains without them"
            )
        return result

    def _sft(self) -> dict[str, Any]:
        def work(folder: Path) -> dict[str, Any]:
            from cog.pipeline.tuning import run_sft

            return run_sft(self.recipe, self._base, self.train_samples, self.stages["search"].folder, folder)

        self._finished_search()
        return self.stages["sft"].run(work)

    def _grpo(self) -> dict[str, Any]:
        def work(folder: Path) -> dict[str, Any]:
            from cog.pipeline.tuning import run_grpo

            return run_grpo(self.recipe, self.folder / "sft" / "adapter", self.train_samples, folder)

        self._sft()
        return self.stages["grpo"].run(work)

    def _report(self, stage: str, result: dict[str, Any]) -> None:
        if "report_to" not in (given := getattr(self.recipe, stage).trainer):
            return
        from cog.training.arguments import reports_to_wandb
        from cog.training.dashboard import open_dashboard

        with open_dashboard(self.folder / stage, reports_to_wandb(given), name=given.get("run_name")) as dashboard:
            dashboard.summarise({f"eval/{key}": value for key, value in _figures(result).items()})

    def _export(self) -> Path:
        from cog.training.export import export

        adapter, output = list(self._adapters().values())[-1], self.folder / "export"
        if is_adapter(output):
            if digest_files([output / ADAPTER_WEIGHTS]) == digest_files([adapter / ADAPTER_WEIGHTS]):
                return output
            shutil.rmtree(output)  # a copy of an adapter that the user has since deleted and trained again
        export(adapter, output)
        return output


def _figures(result: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in result.items() if not isinstance(value, dict | str)}
