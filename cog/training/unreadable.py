"""A video can pass the search and still fail in training, since not every teacher decodes its frames."""

import logging

from cog.config.settings import Recipe
from cog.errors import SampleError, UserError

log = logging.getLogger(__name__)


def leave_out(error: SampleError, recipe: Recipe) -> None:
    """Say that training goes on without a video, if the user has accepted that. Otherwise stop."""
    if not recipe.search.accept_unfinished:
        raise UserError(f"{error}; --search.accept_unfinished trains without such videos") from error
    log.warning("left out of training: %s", error)
