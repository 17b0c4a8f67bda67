"""The `glimpse` command: arguments in, one call, a result out."""

import json
import logging
import sys
from collections.abc import Sequence

from cog.cli.arguments import parse_arguments
from cog.cli.commands import COMMANDS, recipe_for
from cog.errors import UserError
from cog.pipeline.recipes import dump_recipe


def main(argv: Sequence[str] | None = None) -> int:
    logger = logging.getLogger("cog")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    try:
        arguments, overrides = parse_arguments(sys.argv[1:] if argv is None else argv)
        recipe = recipe_for(arguments, overrides)
        if arguments.print_config:
            print(recipe.model_dump_json() if arguments.json else dump_recipe(recipe).rstrip())
            return 0
        command = COMMANDS[arguments.command]
        result = command.call(recipe, arguments)
    except (UserError, OSError) as error:
        print("glimpse:", " ".join(str(error).split()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("glimpse: interrupted; the same command resumes", file=sys.stderr)
        return 130
    print(json.dumps(result) if arguments.json else command.show(result))
    return 0
