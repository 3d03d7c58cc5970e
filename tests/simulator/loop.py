"""An event loop that has no sockets, threads or real time, and turns only when it is told to."""

import asyncio
import contextvars
import math
from collections import deque
from contextlib import contextmanager
from functools import partial

from tests.core.harness import FakeTimer


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, clock, on_error):
        self.tasks = {}  # in the order of their making, which `asyncio.all_tasks` does not keep
        self._clock = clock
        self._on_error = on_error
        self._ready = deque()

    @property
    def is_idle(self):
        return not self._ready

    @contextmanager
    def running(self):
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(None)

    def turn(self, is_cut_short=bool):
        for _ in range(len(self._ready)):
            if is_cut_short():
                return
            if (callback := self._ready.popleft().callback) is not None:
                callback()

    def run_newest(self):
        """Let the task that was just made take its first step, ahead of all else."""
        self._ready.pop().callback()

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append(handle := FakeTimer(_bind(callback, arguments, context)))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self._clock.call_later(math.ceil(delay * 1000), _bind(callback, arguments, context))

    def call_at(self, when, callback, *arguments, context=None):
        return self.call_later(when - self.time(), callback, *arguments, context=context)

    def time(self):
        return self._clock.monotonic_ms() / 1000

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def call_exception_handler(self, context):
        self._on_error(context)

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False


def _bind(callback, arguments, context):
    return partial((context or contextvars.copy_context()).run, callback, *arguments)
