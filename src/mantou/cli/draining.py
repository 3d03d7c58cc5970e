"""Pass a subscription's messages to standard output, and acknowledge those that are safe there.

Into a pipe they go one at a time, so that a reader that leaves takes none with it that it has not
read. Into a file, those that are at hand share one sync.
"""

import time
from collections.abc import Callable

import mantou
from mantou.cli.output import Output
from mantou.cli.stopping import signals_noted
from mantou.client.blocking import put_back

_MAX_UNSYNCED = 1_000
_LOOK_UP_S = 0.2  # for a signal, and for a reader that has left
# After a signal, how long a reader has to take the message that is on its way.
_READER_PATIENCE_S = 2


class Drain:
    def __init__(
        self, subscription: "mantou.Subscription", output: Output, *, is_kept: bool
    ) -> None:
        """Unless the broker keeps what is unacknowledged, there is nothing to wait for."""
        self._subscription = subscription
        self._output = output
        self._outlet = output.outlet
        self._is_kept = is_kept
        self._unsafe: list[mantou.Message] = []

    def run(self, count: int | None, timeout: float | None, advance: Callable[[], None]) -> None:
        """Raises OSError if the output fails."""
        is_file = self._outlet.is_file
        with signals_noted(None if is_file else _READER_PATIENCE_S) as is_stopped:
            try:
                while self._output.written != count and (
                    message := self._next(timeout, is_stopped)
                ):
                    if self._write(message):
                        advance()
                    if not is_file or len(self._unsafe) == _MAX_UNSYNCED:
                        self._acknowledge()
            finally:
                if is_file:  # Also on a full disk.
                    self._acknowledge()

    def _next(
        self, timeout: float | None, is_stopped: Callable[[], bool]
    ) -> "mantou.Message | None":
        if self._unsafe and not is_stopped():
            if message := self._subscription.receive(0):
                return message
            self._acknowledge()
        deadline = time.monotonic() + (timeout or float("inf"))
        left_s = _LOOK_UP_S
        while left_s > 0 and not is_stopped():
            self._outlet.check()
            left_s = max(deadline - time.monotonic(), 0)
            if message := self._subscription.receive(min(left_s, _LOOK_UP_S)):
                return message
        return None

    def _write(self, message: "mantou.Message") -> bool:
        try:
            is_written = self._output.write(message)
        except OSError:
            self._give_back(message)
            raise
        if is_written:
            self._unsafe.append(message)
        return is_written

    def _acknowledge(self) -> None:
        messages, self._unsafe = self._unsafe, []
        try:
            if messages and self._is_kept:
                self._outlet.secure()
        except BrokenPipeError:
            self._give_back(messages[0])
            raise
        for message in messages:
            message.ack()

    def _give_back(self, message: "mantou.Message") -> None:
        """A delivery counts only if the reader began on it, and so may have died of it."""
        if not self._outlet.was_begun():
            put_back(message)
