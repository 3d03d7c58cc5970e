"""The runtime of the blocking client.

One lock stands in for the event loop: a coroutine runs with it held, in its caller's thread, and
gives it up only to wait. These waits block, so a coroutine finishes without ever suspending.
A caller writes to the socket itself, and a thread for each socket reads.
"""

import inspect
import selectors
import socket
import ssl
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

from mantou.client.runtime import GATHER_BYTES, Channel, Receiver, Signal
from mantou.client.url import Endpoint

T = TypeVar("T")

_READ_BYTES = 64 * 1024
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Threads:
    def __init__(self) -> None:
        # Re-entrant, because a signal handler may close a connection in the middle of a call.
        self.lock = threading.RLock()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        with self.lock:
            try:
                work.send(None)
            except StopIteration as finished:
                return cast(T, finished.value)
        raise AssertionError("A coroutine of the blocking client suspended.")

    def signal(self) -> Signal:
        return _Signal(self.lock)

    async def dial(
        self, endpoint: Endpoint, tls: ssl.SSLContext | None, timeout_s: float, receiver: Receiver
    ) -> Channel:
        with self._unlocked():
            connection = socket.create_connection((endpoint.host, endpoint.port), timeout_s)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls is not None:
                connection = tls.wrap_socket(connection, server_hostname=endpoint.host)
        return _Channel(connection, self.lock, receiver)

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> Callable[[], object]:
        threading.Thread(target=self.run, args=(work,), name=name, daemon=True).start()
        return lambda: None

    async def call(self, handler: Callable[[], Any]) -> None:
        with self._unlocked():
            result = handler()
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("The handler returned a coroutine. Use mantou.aio for async handlers.")

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()


class _Signal:
    __slots__ = ("_condition",)

    def __init__(self, lock: threading.RLock) -> None:
        self._condition = threading.Condition(lock)

    def notify(self) -> None:
        self._condition.notify_all()

    async def wait(self, timeout_s: float | None) -> None:
        self._condition.wait(timeout_s)


class _Channel:
    """The socket is used only under the lock, which TLS requires, and so never blocks."""

    def __init__(
        self, connection: socket.socket, lock: threading.RLock, receiver: Receiver
    ) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._lock = lock
        self._receiver = receiver
        self._unsent = bytearray()
        self._failure: str | None = None
        self._closed = False
        self._pump_will_write = False
        self._bell, self._ear = socket.socketpair()
        threading.Thread(target=self._pump, name="mantou-socket", daemon=True).start()

    def write(self, data: bytes, *, gather: bool = False) -> None:
        if self._closed or self._failure:
            return
        self._unsent += data
        try:
            if not gather or len(self._unsent) >= GATHER_BYTES:
                self._flush()
        finally:
            if (self._unsent and not self._pump_will_write) or self._failure:
                self._pump_will_write = True
                self._bell.send(b"!")

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._bell.send(b"!")

    def _flush(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
        except _NOT_NOW:
            pass
        except OSError as error:
            self._failure = error.strerror or str(error)
        except BaseException:
            # Nobody can tell how much of a frame went out before the KeyboardInterrupt.
            self._failure = "a write was interrupted"
            raise

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except _NOT_NOW:
            return
        except OSError as error:
            self._failure = error.strerror or str(error)
            return
        if data:
            self._receiver.received(data)
        else:
            self._failure = "the broker closed it"

    def _pump(self) -> None:
        with self._socket, self._bell, self._ear, selectors.DefaultSelector() as selector:
            selector.register(self._ear, selectors.EVENT_READ)
            watched = selector.register(self._socket, selectors.EVENT_READ).events
            try:
                while wanted := self._turn(selector.select()):
                    if wanted != watched:
                        watched = selector.modify(self._socket, wanted).events
            finally:
                with self._lock:
                    if not self._closed:
                        self._closed = True
                        self._receiver.lost(self._failure or "the client's reader failed")
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)  # a forked child may hold it too

    def _turn(self, ready: list[tuple[selectors.SelectorKey, int]]) -> int:
        """Return the events to wait for next, or 0 at the end."""
        with self._lock:
            for key, _ in ready:
                if key.fileobj is self._ear:
                    self._ear.recv(_READ_BYTES)
                elif not self._closed:
                    self._read()
            if self._unsent and not self._failure:
                self._flush()
            if self._closed or self._failure:
                return 0
            self._pump_will_write = bool(self._unsent)
            return selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
