"""`glimpse search` as a script, for launchers that need a file."""

import sys

from cog.cli import main

sys.exit(main(["search", *sys.argv[1:]]))
