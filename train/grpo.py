"""`glimpse grpo` as a script, for launchers that need a file."""

import sys

from cog.cli import main

sys.exit(main(["grpo", *sys.argv[1:]]))
