"""Put off SIGTERM and Ctrl-C, so that neither falls between a write and its acknowledgement."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def signals_noted(patience_s: float | None) -> Iterator[Callable[[], bool]]:
    """Yield a test of whether one has come. The end of the block then exits as the signal would.

    A block that has not ended `patience_s` after the signal is interrupted.
    """
    noted: list[int] = []
    is_overdue = False

    def interrupt() -> None:
        nonlocal is_overdue
        is_overdue = True
        os.kill(os.getpid(), noted[0])  # Only a signal ends a write that is blocked.

    timer = threading.Timer(patience_s or 0, interrupt)
    timer.daemon = True

    def note(number: int, frame: object) -> None:
        if is_overdue:
            sys.exit(128 + noted[0])
        noted.append(number)
        if patience_s is not None and len(noted) == 1:
            timer.start()

    heard = [n for n in (signal.SIGTERM, signal.SIGINT) if signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, note) for number in heard}
    try:
        yield lambda: bool(noted)
    except BrokenPipeError:  # Ctrl-C ends a pipeline's reader too.
        if not noted:
            raise
    finally:
        timer.cancel()
        for number, handler in previous.items():
            signal.signal(number, handler)
    if noted:
        sys.exit(128 + noted[0])
