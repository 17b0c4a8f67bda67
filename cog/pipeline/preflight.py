"""What can be known in the first minute, before a search is paid for or any weight is loaded."""

from collections.abc import Sequence

from tqdm import tqdm

from cog import ranks
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.pipeline.tuning import grpo_reward
from cog.policies.local.chat import Chat
from cog.policies.local.weights import load_backbone
from cog.settings import Recipe
from cog.training.arguments import trainer_config


def check_training(recipe: Recipe, model: str, stages: Sequence[str], *splits: Sequence[Sample]) -> None:
    """The trainers' fields suit the launcher, the model is one we know, each video opens, and each episode fits."""
    for stage in stages:
        trainer_config(stage, recipe, recipe.require_output_dir() / stage)
    grpo_reward(recipe)
    chat = Chat(load_backbone(model, dtype=None), recipe.max_tokens)

    def check_lengths() -> None:
        for samples in splits:
            for position in tqdm(ranks.share(range(len(samples))), "checking", unit="sample", delay=2):
                chat.cue(Trajectory.start(samples[position].task, recipe.rules))

    ranks.together(check_lengths)
