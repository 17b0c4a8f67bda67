from cog.cli import run

run()
