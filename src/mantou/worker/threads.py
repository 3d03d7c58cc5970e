"""Run plain functions beside the event loop, and let them use its connection."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from mantou.client.errors import Closed, IllegalState

T = TypeVar("T")


class Pool:
    """As many threads as there are calls at once. Unlike an executor's, they hold up no exit."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._inboxes: list[SimpleQueue[Callable[[], None] | None]] = []
        self._idle: list[SimpleQueue[Callable[[], None] | None]] = []

    async def call(self, function: Callable[[], T]) -> T:
        """If this is cancelled, the function goes on, and its thread is not used again."""
        loop, context = asyncio.get_running_loop(), copy_context()
        ended = asyncio.Event()
        outcome: Future[T] = Future()

        def work() -> None:
            try:
                outcome.set_result(context.run(function))
            except BaseException as error:
                outcome.set_exception(error)
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(ended.set)

        inbox = self._idle.pop() if self._idle else self._add_thread()
        inbox.put(work)
        await ended.wait()
        self._idle.append(inbox)
        return outcome.result()

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)

    def _add_thread(self) -> SimpleQueue[Callable[[], None] | None]:
        inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

        def serve() -> None:
            while (work := inbox.get()) is not None:
                work()
                del work  # and with it the message

        threading.Thread(target=serve, name=self._name, daemon=True).start()
        self._inboxes.append(inbox)
        return inbox


class Bridge:
    """Drives the blocking client's objects by the event loop that owns their session.

    Each call takes its thread's context along, and with that the thread's transaction.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.current_thread()
        self._process_id = os.getpid()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            self._check_caller()
            outcome = asyncio.run_coroutine_threadsafe(work, self._loop)
        except IllegalState:
            work.close()
            raise
        except RuntimeError:  # the loop is closed
            work.close()
            raise _stopped() from None
        try:
            return outcome.result()
        except CancelledError:
            raise _stopped() from None

    def run_unless_interrupting(self, work: Coroutine[Any, Any, None]) -> None:
        self.run(work)

    def do(self, action: Callable[..., None], *arguments: Any) -> None:
        async def work() -> None:
            action(*arguments)

        self.run(work())

    def soon(self, action: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(action)

    def _check_caller(self) -> None:
        """Either of these would wait for ever."""
        if os.getpid() != self._process_id:
            raise IllegalState("This is the worker's connection. Connect after the fork.")
        if threading.current_thread() is self._thread:
            raise IllegalState(
                "A plain handler's connection or message would block the worker's event loop "
                "here. Declare the handler with async def."
            )


def _stopped() -> Closed:
    return Closed("The worker has stopped.")
