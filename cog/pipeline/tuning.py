"""The SFT and GRPO stages."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from numbers import Real
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cog import ranks
from cog.episode.rewards import Reward, reward
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.errors import UserError
from cog.pipeline.searching import harvested_paths
from cog.plugins import load_plugin
from cog.policies.checkpoint import Training
from cog.policies.local.model import LocalModel
from cog.policies.local.weights import add_adapter, load_model
from cog.settings import Recipe
from cog.training.arguments import reports_to_wandb, trainer_config
from cog.training.dashboard import open_dashboard
from cog.training.grpo import GlimpseGRPOTrainer
from cog.training.hard_samples import select_hard, steps_to_draw
from cog.training.loop import train
from cog.training.sft import GlimpseSFTTrainer
from cog.video.pictures import Picture

log = logging.getLogger(__name__)


def run_sft(recipe: Recipe, base: str, samples: Sequence[Sample], search: Path, folder: Path) -> dict[str, Any]:
    config = trainer_config("sft", recipe, folder)
    solved = [(sample, paths) for sample in samples if (paths := harvested_paths(search, sample))]
    if not solved:
        raise UserError(f"the search found no right answer to learn from: see {search / 'result.json'}")
    model = load_model(base, recipe)
    examples = [
        [model.chat.replay(Trajectory.start(sample.task, recipe.rules), actions) for actions in paths]
        for sample, paths in solved
    ]
    ranks.together(lambda: _encode_ahead(model, [path for paths in ranks.share(examples) for path in paths]))
    add_adapter(model, recipe.lora, recipe.seed)
    trainer = GlimpseSFTTrainer(model, examples, config, recipe.sft.stop_at)
    return {"samples": len(examples), **_train("sft", trainer, recipe, folder)}


def run_grpo(recipe: Recipe, sft_adapter: Path, samples: Sequence[Sample], folder: Path) -> dict[str, Any]:
    config = trainer_config("grpo", recipe, folder)
    model = load_model(str(sft_adapter), recipe, trainable=True)
    reward_of = grpo_reward(recipe)
    hard, tried = select_hard(model, samples, recipe, config, reward_of)
    result = {"hard": len(hard), "share_used": 100 * len(hard) / len(samples), "tried": tried, "steps": 0}
    if not hard:
        return result
    if config.max_steps > 0 and recipe.grpo.trainer.get("max_steps") is None:
        config.max_steps = max(config.max_steps, steps_to_draw(len(hard), config))
    trainer = GlimpseGRPOTrainer(model, hard, recipe.rules, reward_of, config)
    return result | _train("grpo", trainer, recipe, folder)


def grpo_reward(recipe: Recipe) -> Callable[[Sample, Trajectory], Reward]:
    usual = partial(reward, alpha=recipe.grpo_alpha)
    if not recipe.grpo.reward:
        return usual
    own = load_plugin("grpo.reward", recipe.grpo.reward)

    def own_reward(sample: Sample, end: Trajectory) -> Reward:
        parts = usual(sample, end)
        total = own(sample, end, parts)
        if not isinstance(total, Real) or not math.isfinite(total):
            raise UserError(
                f"{recipe.grpo.reward} gave {total!r:.60} for sample {sample.task.id}, and not a finite number"
            )
        return replace(parts, total=float(total))

    return own_reward


def _train(stage: str, trainer: Any, recipe: Recipe, folder: Path) -> dict[str, Any]:
    given = getattr(recipe, stage).trainer
    resolved = recipe.model_dump(mode="json") | {"trainer": trainer.args.to_dict()}
    with open_dashboard(folder, reports_to_wandb(given), resolved, given.get("run_name")) as dashboard:
        return train(trainer, Training(stage, recipe.rules), dashboard)


def _encode_ahead(model: LocalModel, paths: Sequence[Trajectory]) -> None:
    """Fill the feature cache video by video, so that a frame that cannot be decoded stops the run before step 1."""
    by_video = [list(group) for _, group in groupby(paths, lambda path: path.overview.video)]
    for group in tqdm(by_video, "encoding", unit="video"):
        items = (item for path in group for segment in model.chat.transcript(path) for item in segment.items)
        model.features(item for item in items if isinstance(item, Picture))
