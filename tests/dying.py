"""`python dying.py STAGE step|save NUMBER WORDS...` is `glimpse WORDS...`, whose last rank gets SIGKILL there."""

import os
import signal
import sys

from cog.cli import main
from cog.system import ranks
from cog.training.trainer import TreeTrainer

stage, moment, number, *words = sys.argv[1:]
# The first is after the backward pass. The second is after the adapter is written, and before the optimiser is.
method, lag = {"step": ("training_step", 1), "save": ("_save_rng_state", 0)}[moment]
original = getattr(TreeTrainer, method)


def die_after(trainer, *arguments):
    result = original(trainer, *arguments)
    is_now = trainer.args.output_dir.endswith(stage) and trainer.state.global_step + lag == int(number)
    if is_now and ranks.index() == ranks.count() - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return result


setattr(TreeTrainer, method, die_after)
sys.exit(main(words))
