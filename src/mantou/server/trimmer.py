"""Give the gaps in glibc's heap back to the system, while messages fill much memory.

Buffers that come and go between large messages leave gaps too small for the next one, which would
add a sixth to a large transaction. An ordinary load reuses its gaps, and is left alone. This runs
on a thread, since a commit copies each message, and so touches every gap in one turn of the loop.
"""

import ctypes
import mmap
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mantou.core.model.settings import MB

_MUCH_BYTES = 64 * MB
_SLACK_BYTES = 8 * MB
_BUSY_S = 0.02
_IDLE_S = 0.25
_STATM = Path("/proc/self/statm")


class Trimmer:
    def __init__(self, trim: Callable[[], object], resident_bytes: Callable[[], int]) -> None:
        self._trim = trim
        self._resident_bytes = resident_bytes
        self._least_overhead: int | None = None  # since the last trim, while there is much

    def step(self, message_bytes: int) -> float:
        """Return the seconds until the next step."""
        if message_bytes < _MUCH_BYTES:
            if self._least_overhead is not None:
                self._least_overhead = None
                self._trim()
            return _IDLE_S
        overhead = self._resident_bytes() - message_bytes
        if self._least_overhead is None or overhead > self._least_overhead + _SLACK_BYTES:
            self._trim()
            self._least_overhead = self._resident_bytes() - message_bytes
        else:
            self._least_overhead = min(self._least_overhead, overhead)
        return _BUSY_S


@contextmanager
def trimming(message_bytes: Callable[[], int]) -> Iterator[None]:
    """Does nothing without glibc. `message_bytes` is called on another thread."""
    stopped = threading.Event()

    def run(trimmer: Trimmer) -> None:
        while not stopped.wait(trimmer.step(message_bytes())):
            pass

    has_proc = sys.platform == "linux" and _STATM.exists()
    if has_proc and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trimmer = Trimmer(lambda: trim(ctypes.c_size_t(0)), _resident_bytes)
        threading.Thread(target=run, args=[trimmer], name="mantou-trimmer", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _resident_bytes() -> int:
    try:
        return int(_STATM.read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:  # out of descriptors
        return 0
