"""Judge whether the disk is quick enough for the event loop to wait for it.

Handing a sync to a thread and back costs two wake-ups, which on a quick disk is as much as the
sync. So while commits follow each other closely and keep being quick, the loop makes them itself.
"""

from typing import Final

_QUICK_S: Final = 0.0015
_CLOSE_S: Final = 0.02
_STALL_S: Final = 0.02
# After a stall the thread syncs for this many times as long, so stalls take 1% of the loop at most.
_WARY_FACTOR: Final = 100
_WEIGHT: Final = 1 / 16


class Pace:
    def __init__(self) -> None:
        self._typical_s = _STALL_S  # a disk has to prove itself
        self._ended = 0.0
        self._wary_until = 0.0

    def is_brisk(self, now: float) -> bool:
        return (
            self._typical_s < _QUICK_S and now - self._ended < _CLOSE_S and now > self._wary_until
        )

    def note(self, started: float, ended: float) -> None:
        taken_s = ended - started
        self._typical_s += (min(taken_s, _STALL_S) - self._typical_s) * _WEIGHT
        self._ended = ended
        if taken_s > _STALL_S:
            self._wary_until = max(self._wary_until, ended + taken_s * _WARY_FACTOR)
