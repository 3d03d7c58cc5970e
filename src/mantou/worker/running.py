"""The ways to run a service: as a process's work, on a thread, or on the caller's event loop.

Where it can, the event loop gets a thread of its own. Then a handler that blocks it cannot keep a
signal from being heard, or a stop from ending.
"""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mantou.worker.service import POLL_S, Service

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_LOOP_CLOSE_S = 1
# systemd signals a wrapper such as `uv run` too, which passes it on. That is not a second signal.
_ECHO_S = 1


def run_until_signalled(service: Service) -> None:
    with _stopping_at_signals(service):
        _finish(service, _start(service))


class Running:
    """For `with` or `async with`. The end of the block stops the worker, and raises its failure."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def __enter__(self) -> None:
        service = self._service
        self._thread = _start(service)
        try:
            while not service.has_started.wait(POLL_S):
                if service.is_over:
                    return _finish(service, self._thread)
        except BaseException:
            service.stop(hurry=True)
            raise

    def __exit__(self, *exception: object) -> None:
        self._service.stop()
        _finish(self._service, self._thread)

    async def __aenter__(self) -> None:
        service = self._service
        self._task = asyncio.create_task(service.run())
        try:
            while not service.has_started.is_set():
                if service.is_over:
                    return await self.__aexit__()
                await asyncio.sleep(POLL_S)
        except BaseException:
            service.stop(hurry=True)
            raise

    async def __aexit__(self, *exception: object) -> None:
        service = self._service
        service.stop()
        while not service.is_over:
            await asyncio.wait([self._task], timeout=POLL_S)
        self._task.cancel()
        service.conclude()


def _start(service: Service) -> threading.Thread:
    def run() -> None:
        try:
            asyncio.run(service.run())
        except BaseException as error:  # such as SystemExit, from a task of the program's own
            service.fail(error)

    thread = threading.Thread(target=run, name="mantou-worker", daemon=True)
    thread.start()
    return thread


def _finish(service: Service, thread: threading.Thread) -> None:
    while not service.is_over:
        service.has_ended.wait(0.1)
    if service.has_ended.is_set():
        thread.join(_LOOP_CLOSE_S)
    service.conclude()


@contextmanager
def _stopping_at_signals(service: Service) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError("Only the main thread gets signals. Use `with worker.running():` here.")
    process_id = os.getpid()
    first_at: float | None = None

    def stop(number: int, frame: object) -> None:
        nonlocal first_at
        if os.getpid() != process_id:  # A handler has forked, and its child is to end.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if first_at is None:
            first_at = time.monotonic()
            service.stop()
        elif number == signal.SIGINT or time.monotonic() - first_at > _ECHO_S:
            service.stop(hurry=True)

    previous = {number: signal.signal(number, stop) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
