"""Run blocking calls on one thread, in order, at little more than the cost of making them directly.

A future costs a quick call more than the call itself: the loop has to be woken, and the thread has
to win the GIL back from the loop after every step. So the loop first waits for the thread, briefly.
A call that takes longer is awaited as usual, and while calls are slow the loop does not wait.
So a disk that hangs costs the loop one such wait.

The thread is woken through a pipe, since writing to one lets go of the GIL first. Woken by a lock,
it would often find the GIL taken, and have to sleep and be woken again.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any, Final, TypeVar

T = TypeVar("T")

_WAIT_S: Final = 0.0015
_SLOW_CALLS_TO_STOP_WAITING: Final = 3
# A busy loop makes calls look slow, so it tries waiting again once in this many.
_RETRY_EVERY: Final = 16


class _Call:
    __slots__ = ("action", "done", "error", "finished", "future", "result")

    def __init__(self, action: Callable[[], Any]) -> None:
        self.action = action
        self.result: Any = None
        self.error: BaseException | None = None
        self.finished = False
        self.future: asyncio.Future[None] | None = None
        self.done = threading.Lock()
        self.done.acquire()


class Worker:
    def __init__(self) -> None:
        self._calls: deque[_Call | None] = deque()
        self._pipe = -1  # takes a byte for each call, while there is a thread
        self._slow_calls = 0
        # When the loop first waited in its current turn, or 0.
        self._waiting_since = 0.0

    async def run(self, action: Callable[[], T]) -> T:
        """Return what `action` returns, often without suspending. Cancelling does not stop it."""
        if self._waiting_since and perf_counter() - self._waiting_since > _WAIT_S / 3:
            await asyncio.sleep(0)
        call = _Call(action)
        loop = asyncio.get_running_loop()
        slow = self._slow_calls
        wait = slow < _SLOW_CALLS_TO_STOP_WAITING or slow % _RETRY_EVERY == 0
        if wait and not self._waiting_since:
            self._waiting_since = perf_counter()
            loop.call_soon(self._turn_ended)
        self._hand_over(call)
        if not (wait and call.done.acquire(True, _WAIT_S)):
            call.future = loop.create_future()
            if not call.finished:
                await call.future
        if call.error is not None:
            raise call.error
        result: T = call.result
        return result

    def stop(self) -> None:
        """Let the thread end after the calls that it has. A later `run` starts another."""
        if self._pipe >= 0:
            self._hand_over(None)
            os.close(self._pipe)
            self._pipe = -1
        self._waiting_since = 0.0

    def _turn_ended(self) -> None:
        self._waiting_since = 0.0

    def _hand_over(self, call: _Call | None) -> None:
        if self._pipe < 0:
            self._start()
        self._calls.append(call)
        os.write(self._pipe, b".")

    def _start(self) -> None:
        wake_ups, self._pipe = os.pipe()
        self._calls = deque()
        arguments = (self._calls, wake_ups)
        threading.Thread(
            target=self._serve, args=arguments, name="mantou-store", daemon=True
        ).start()

    def _serve(self, calls: deque[_Call | None], wake_ups: int) -> None:
        while os.read(wake_ups, 1) and (call := calls.popleft()) is not None:
            started = perf_counter()
            try:
                call.result = call.action()
            except BaseException as error:
                call.error = error
            self._slow_calls = self._slow_calls + 1 if perf_counter() - started > _WAIT_S else 0
            # `run` sets the future and then reads `finished`, so one side sees the other.
            call.finished = True
            if (future := call.future) is not None:
                with suppress(RuntimeError):  # the loop has closed
                    future.get_loop().call_soon_threadsafe(_wake, future)
            call.done.release()
            del call  # so that an idle thread does not keep a large batch alive
        os.close(wake_ups)


class InlineWorker(Worker):
    """For a store that never waits for a disk."""

    async def run(self, action: Callable[[], T]) -> T:
        return action()


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
