"""`glimpse search` as a script, for launchers that need a file."""

from cog.cli import run

run("search")
