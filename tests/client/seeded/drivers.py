"""The two clients behind one shape, so that one program drives both.

The program is a coroutine. With the blocking client it never suspends, and runs on a thread.
"""

import asyncio
import inspect
import signal
import sys
import threading
import time
from contextlib import asynccontextmanager

import mantou
import mantou.aio


async def done(result):
    """What a call of either client comes to."""
    return await result if inspect.isawaitable(result) else result


class Blocking:
    connect = staticmethod(mantou.connect)

    def __init__(self, history):
        self._on_signal = []

    def run(self, program):
        def on_signal(*_):
            while self._on_signal:
                _finish(self._on_signal.pop()())

        before = signal.signal(signal.SIGUSR1, on_signal)
        interval_s = sys.getswitchinterval()
        sys.setswitchinterval(1e-5)  # so that threads and signals meet at more points
        try:
            _finish(program)
        finally:
            sys.setswitchinterval(interval_s)
            signal.signal(signal.SIGUSR1, before)

    def spawn(self, work):
        thread = threading.Thread(target=_finish, args=(work,), name="program", daemon=True)
        thread.start()
        return thread

    async def join(self, thread):
        thread.join()

    async def sleep(self, seconds):
        time.sleep(seconds)

    def in_signal_handler(self, action):
        self._on_signal.append(action)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    @asynccontextmanager
    async def within(self, block):
        with block:
            yield

    async def loop(self, messages, body):
        for message in messages:
            if await body(message):
                break

    def handler(self, body):
        return lambda message: _finish(body(message))


class Asyncio:
    connect = staticmethod(mantou.aio.connect)
    spawn = staticmethod(asyncio.create_task)
    sleep = staticmethod(asyncio.sleep)

    def __init__(self, history):
        self._history = history

    def run(self, program):
        async def main():
            asyncio.get_running_loop().set_exception_handler(
                lambda _, context: self._history.accidents.append(repr(context))
            )
            await program
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                _, left = await asyncio.wait(others, timeout=self._history.patience_s)
                self._history.leaks += map(repr, left)

        asyncio.run(main())

    async def join(self, task):
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    def within(self, block):
        return block

    async def loop(self, messages, body):
        async for message in messages:
            if await body(message):
                break

    def handler(self, body):
        return body


DRIVERS = {"blocking": Blocking, "asyncio": Asyncio}


def _finish(work):
    try:
        work.send(None)
    except StopIteration:
        return
    raise AssertionError("A program of the blocking client suspended.")
