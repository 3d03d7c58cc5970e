"""The runtime of the blocking client.

One lock stands in for the event loop: a coroutine runs with it held, in its caller's thread, and
gives it up only to wait. These waits block, so a coroutine finishes without ever suspending.
A caller writes to the socket itself, and a thread for each socket reads.
"""

import inspect
import selectors
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar, cast

from mantou.client.runtime import GATHER_BYTES, Channel, Receiver, Signal
from mantou.client.url import Endpoint

T = TypeVar("T")

_READ_BYTES = 64 * 1024
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Driver(Protocol):
    """How a thread runs the client's code: `Threads`, or a worker's event loop on its behalf."""

    def run(self, work: Coroutine[Any, Any, T]) -> T: ...

    def run_unless_interrupting(self, work: Coroutine[Any, Any, None]) -> None: ...

    def do(self, action: Callable[..., None], *arguments: Any) -> None: ...

    def soon(self, action: Callable[[], None]) -> None: ...


class Threads:
    survives_fork = True

    def __init__(self) -> None:
        self._make_lock()

    def forked(self) -> None:
        # Not now: a server such as Gunicorn has gevent replace `threading` only after its fork.
        self._needs_lock = True

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._needs_lock:
            self._replace_lock()
        with self.lock:
            try:
                work.send(None)
            except StopIteration as finished:
                return cast(T, finished.value)
        raise AssertionError("A coroutine of the blocking client suspended.")

    def run_unless_interrupting(self, work: Coroutine[Any, Any, None]) -> None:
        """A signal handler that has interrupted the client's own code leaves it to a thread."""
        if self._is_interrupting():
            self.spawn(work, "mantou-close")
        else:
            self.run(work)

    def do(self, action: Callable[..., None], *arguments: Any) -> None:
        with self.lock:
            action(*arguments)

    def signal(self) -> Signal:
        return _Signal(self)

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
        def run() -> None:
            with suppress(SystemExit):  # a handler's, which `wait` raises
                self.run(work)

        try:
            threading.Thread(target=run, name=name, daemon=True).start()
        except RuntimeError:
            work.close()
            raise
        return lambda: None

    async def call(self, handler: Callable[[], Any]) -> None:
        with self._unlocked():
            result = handler()
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("The handler returned a coroutine. Use mantou.aio for async handlers.")

    def soon(self, action: Callable[[], None]) -> None:
        async def later() -> None:
            action()

        # A finalizer must not wait: its thread may hold a lock that the holder of ours needs.
        if not self._is_interrupting() and self.lock.acquire(blocking=False):
            try:
                action()
            finally:
                self.lock.release()
        elif not sys.is_finalizing():
            with suppress(RuntimeError):  # the program is exiting
                self.spawn(later(), "mantou-close")

    async def let_others_run(self) -> None:
        """The interpreter sees to that."""

    def caller(self) -> object:
        return threading.current_thread()

    def is_another(self, caller: object) -> bool:
        return caller is not self.caller() and cast(threading.Thread, caller).is_alive()

    def is_cancelled(self) -> bool:
        return False

    def _make_lock(self) -> None:
        # Re-entrant, because a signal handler or a finalizer may run in the middle of a call.
        self.lock = threading.RLock()
        self._probe = threading.Condition(self.lock)
        self._needs_lock = False

    def _replace_lock(self) -> None:
        with self.lock:
            if self._needs_lock:
                self._make_lock()

    def _is_interrupting(self) -> bool:
        try:
            self._probe.notify()  # which is allowed only to the thread that holds the lock
        except RuntimeError:
            return False
        return True

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()


class _Signal:
    __slots__ = ("_condition", "_lock", "_threads")

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._lock: object = None  # that the condition was made for, at the first wait

    def notify(self) -> None:
        if self._lock is self._threads.lock:
            self._condition.notify_all()

    def notify_one(self) -> None:
        if self._lock is self._threads.lock:
            self._condition.notify()

    async def wait(self, timeout_s: float | None) -> None:
        if self._lock is not self._threads.lock:
            self._lock = self._threads.lock
            self._condition: threading.Condition = threading.Condition(self._threads.lock)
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

    def disown(self) -> None:
        self._closed = True
        for each in self._socket, self._bell, self._ear:
            each.close()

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
            except (OSError, ValueError):
                if not self._closed:  # A greenlet outlives a fork, and finds its socket disowned.
                    raise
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
