"""`glimpse eval` as a script, for launchers that need a file."""

import sys

from cog.cli import main

sys.exit(main(["eval", *sys.argv[1:]]))
