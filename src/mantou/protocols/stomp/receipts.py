"""One connection's RECEIPTs and ERRORs, and the order in which they leave.

Most clients give up at an ERROR, and would send again what it overtook. So an ERROR waits until
every earlier frame that asked for a receipt is answered. A later RECEIPT waits behind that ERROR,
since it would suggest that all is well, but not while a send waits for a full destination: the
worker that can make room may be waiting for that RECEIPT.
"""

from collections import OrderedDict
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Final

from mantou.core.model.settings import MB

MAX_HELD_BYTES: Final = 1 * MB


class Receipts:
    """Frames are known by their numbers, which rise."""

    def __init__(self, write: Callable[[bytes], None], a_send_waits: Callable[[], bool]) -> None:
        self._write = write
        self._a_send_waits = a_send_waits
        self._owed: OrderedDict[int, None] = OrderedDict()
        self._held: list[tuple[int, bytes]] = []
        self._when_released: list[Callable[[], None]] = []
        self.held_bytes = 0

    def owe(self, number: int) -> None:
        """This frame has asked for a receipt."""
        self._owed[number] = None

    def receipt(self, number: int, data: bytes) -> None:
        if self._held and self._held[0][0] < number and not self._a_send_waits():
            self._hold(number, data)
        else:
            self._write(data)
        self.cancel(number)

    def error(self, number: int, data: bytes) -> None:
        self._hold(number, data)
        self.cancel(number)

    def cancel(self, number: int) -> None:
        """Nothing more is owed for this frame."""
        owed, held = self._owed, self._held
        owed.pop(number, None)
        if not held:
            return
        while held and (not owed or held[0][0] < next(iter(owed))):
            data = heappop(held)[1]
            self.held_bytes -= len(data)
            self._write(data)
        if not held:
            callbacks, self._when_released = self._when_released, []
            for callback in callbacks:
                callback()

    def when_released(self, callback: Callable[[], None]) -> None:
        """Call back once no answer is held, which may be now."""
        if self._held:
            self._when_released.append(callback)
        else:
            callback()

    def _hold(self, number: int, data: bytes) -> None:
        heappush(self._held, (number, data))
        self.held_bytes += len(data)
