"""Standard output, by its kind: how to know that what was written is safely in other hands."""

import errno
import os
import select
import stat
import sys
import time
from array import array

_FIRST_PAUSE_S = 0.000_05
_LONGEST_PAUSE_S = 0.05


class Outlet:
    """A terminal or a device, which has taken whatever was written."""

    is_file = False

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._last_bytes = 0  # that it has taken of the last write

    def write(self, data: bytes) -> None:
        self._last_bytes = 0
        rest = memoryview(data)
        while rest:
            try:
                self._last_bytes += os.write(self._descriptor, rest)
                rest = memoryview(data)[self._last_bytes :]
            except BlockingIOError:  # The reader's program has set it so.
                select.select([], [self._descriptor], [])

    def check(self) -> None:
        """Raises BrokenPipeError if nobody will read any more."""

    def secure(self) -> None:
        """Return once all that was written is safe. Raises OSError."""

    def was_begun(self) -> bool:
        """After a failure: whether a reader is known to have had a part of the last write."""
        return False


class File(Outlet):
    is_file = True

    def secure(self) -> None:
        try:
            if sys.platform == "darwin":
                import fcntl

                fcntl.fcntl(self._descriptor, fcntl.F_FULLFSYNC)
            else:
                os.fsync(self._descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems have no sync.
                raise


class Pipe(Outlet):
    """No event says that a pipe has become empty, so it is looked at, ever less often."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLOUT)

    def check(self) -> None:
        if self._events() & (select.POLLERR | select.POLLHUP):
            raise BrokenPipeError

    def secure(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            # In this order, since a reader may take the last bytes and leave at once.
            is_closed = self._events() & (select.POLLERR | select.POLLHUP)
            if self._is_read():
                return
            if is_closed:
                raise BrokenPipeError
            time.sleep(pause_s)
            pause_s = min(pause_s * 1.25, _LONGEST_PAUSE_S)

    def was_begun(self) -> bool:
        import termios

        return sys.platform == "linux" and self._ask(termios.FIONREAD) < self._last_bytes

    def _is_read(self) -> bool:
        import termios

        if sys.platform == "linux":
            return not self._ask(termios.FIONREAD)
        # Here the writer's end has the count as its size, and loses it with the reader.
        is_empty = not (os.fstat(self._descriptor).st_size or self._ask(termios.FIONREAD))
        return is_empty and not self._events() & (select.POLLERR | select.POLLHUP)

    def _events(self) -> int:
        return sum(events for _, events in self._poll.poll(0))

    def _ask(self, request: int) -> int:
        import fcntl

        number = array("i", [0])
        fcntl.ioctl(self._descriptor, request, number)
        return number[0]


class Socket(Pipe):
    """On Linux. A local one has been read; over TCP, the other machine has it."""

    def was_begun(self) -> bool:
        return False

    def _is_read(self) -> bool:
        import termios

        # A reader that leaves with bytes unread empties the queue too, but sets an error first.
        return not self._ask(termios.TIOCOUTQ) and not self._events() & select.POLLERR


def outlet_for(descriptor: int) -> Outlet:
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISREG(mode):
        return File(descriptor)
    if stat.S_ISFIFO(mode) and sys.platform != "win32":
        return Pipe(descriptor)
    if stat.S_ISSOCK(mode) and sys.platform == "linux":
        return Socket(descriptor)
    return Outlet(descriptor)
