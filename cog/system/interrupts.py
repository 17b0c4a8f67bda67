"""Python drops an exception that is raised in a finaliser, and Ctrl-C with it. A finaliser can run at any moment."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_RETRY_SECONDS = 0.05


@contextmanager
def interruptible() -> Iterator[None]:
    """Within this, a Ctrl-C that was dropped comes again: a moment later, or at the end of the block."""
    previous, timers = sys.unraisablehook, list[threading.Timer]()

    def send_again(dropped: Any) -> None:
        if not issubclass(dropped.exc_type, KeyboardInterrupt):
            return previous(dropped)
        # Sent at once, it would be raised in this hook, and dropped too.
        timer = threading.Timer(_RETRY_SECONDS, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
        timers.append(timer)
        timer.start()

    sys.unraisablehook = send_again
    try:
        yield
    finally:
        sys.unraisablehook = previous
        for timer in timers:
            timer.cancel()
    if timers:
        raise KeyboardInterrupt
