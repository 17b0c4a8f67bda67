"""The SFT and GRPO stages."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cog.episode.rewards import reward
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.errors import UserError
from cog.files import read_record, write_record
from cog.pipeline.searching import harvested_paths
from cog.policies.checkpoint import Training
from cog.policies.local.model import LocalModel
from cog.policies.local.weights import add_adapter, load_model
from cog.settings import Recipe
from cog.training.arguments import trainer_config
from cog.training.grpo import GlimpseGRPOTrainer
from cog.training.hard_samples import select_hard
from cog.training.loop import train
from cog.training.sft import GlimpseSFTTrainer
from cog.video.pictures import Picture

log = logging.getLogger(__name__)


def run_sft(recipe: Recipe, base: str, samples: Sequence[Sample], search: Path, folder: Path) -> dict[str, Any]:
    config = trainer_config("sft", recipe.sft.trainer, folder, recipe.seed)
    solved = [(sample, paths) for sample in samples if (paths := harvested_paths(search, sample))]
    if not solved:
        raise UserError(f"the search found no right answer to learn from: see {search / 'result.json'}")
    model = load_model(base, recipe)
    examples = [
        [model.chat.replay(Trajectory.start(sample.task, recipe.rules), actions) for actions in paths]
        for sample, paths in solved
    ]
    _encode_ahead(model, [path for paths in examples for path in paths])
    add_adapter(model, recipe.lora, recipe.seed)
    trainer = GlimpseSFTTrainer(model, examples, config, recipe.sft.stop_at)
    steps = train(trainer, Training("sft", recipe.rules), folder / "adapter")
    return {"samples": len(examples), "steps": steps}


def run_grpo(recipe: Recipe, sft_adapter: Path, samples: Sequence[Sample], folder: Path) -> dict[str, Any]:
    config = trainer_config("grpo", recipe.grpo.trainer, folder, recipe.seed)
    model = load_model(str(sft_adapter), recipe, trainable=True)
    selection = folder / "hard_samples.json"
    if not selection.exists():
        hard, tried = select_hard(model, samples, recipe, config.temperature)
        write_record(selection, {"ids": [sample.task.id for sample in hard], "tried": tried})
    record = read_record(selection)
    by_id = {sample.task.id: sample for sample in samples}
    hard = [by_id[key] for key in record["ids"]]
    result = {"hard": len(hard), "tried": record["tried"], "steps": 0}
    if not hard:
        log.warning("the SFT model gets every training sample right, so GRPO has nothing to train on and is left out")
        return result
    trainer = GlimpseGRPOTrainer(model, hard, recipe.rules, partial(reward, alpha=recipe.alpha), config)
    steps = train(trainer, Training("grpo", recipe.rules), folder / "adapter")
    return result | {"steps": steps}


def _encode_ahead(model: LocalModel, paths: Sequence[Trajectory]) -> None:
    """Fill the feature cache video by video, so that a frame that cannot be decoded stops the run before step 1."""
    by_video = [list(group) for _, group in groupby(paths, lambda path: path.overview.video)]
    for group in tqdm(by_video, "encoding", unit="video"):
        items = (item for path in group for segment in model.chat.transcript(path) for item in segment.items)
        model.features(item for item in items if isinstance(item, Picture))
