"""Chain-of-Glimpse: video models that reason by looking."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from cog.errors import UserError

if TYPE_CHECKING:
    from cog.pipeline.reasoner import Reasoner

__all__ = ["UserError", "load"]


def load(model: str | Path, **settings: Any) -> "Reasoner":
    """Load an export, a run folder or a base model. Settings are a recipe's: `num_frames=8, eval={"best_of": 1}`."""
    from cog.pipeline.reasoner import Reasoner
    from cog.pipeline.recipes import load_recipe

    recipe = load_recipe(None, {**settings, "model": model})
    return Reasoner(recipe.require_model(), recipe)
