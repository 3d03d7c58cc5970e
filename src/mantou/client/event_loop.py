"""The runtime of the asyncio client."""

import asyncio
import inspect
import os
from collections.abc import Callable, Coroutine
from contextlib import nullcontext, suppress
from pathlib import Path
from ssl import SSLContext
from typing import Any, cast

from mantou.client.runtime import GATHER_BYTES, Channel, Receiver, Signal
from mantou.client.url import Endpoint


class EventLoop:
    lock = nullcontext()
    survives_fork = False  # The child shares the loop's selector with its parent.

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()  # the loop itself holds them only weakly

    def forked(self) -> None:
        """Nothing of it is used again."""

    def signal(self) -> Signal:
        return _Signal(self._loop)

    async def dial(
        self, endpoint: Endpoint, tls: SSLContext | None, timeout_s: float, receiver: Receiver
    ) -> Channel:
        channel = _Channel(self._loop, receiver)
        async with asyncio.timeout(timeout_s):
            await self._loop.create_connection(
                lambda: channel, endpoint.host, endpoint.port, ssl=tls
            )
        return channel

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> Callable[[], object]:
        task = self._loop.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task.cancel

    async def call(self, handler: Callable[[], Any]) -> None:
        result = handler()
        if inspect.isawaitable(result):
            await result

    def soon(self, action: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(action)

    async def let_others_run(self) -> None:
        await asyncio.sleep(0)

    def caller(self) -> object:
        return asyncio.current_task()

    def is_another(self, caller: object) -> bool:
        return caller is not self.caller() and not cast(asyncio.Task[Any], caller).done()

    def is_cancelled(self) -> bool:
        task = asyncio.current_task(self._loop)
        return task is not None and task.cancelling() > 0


class _Signal:
    __slots__ = ("_loop", "_sleepers")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._sleepers: list[asyncio.Future[None]] = []

    def notify(self) -> None:
        while self._sleepers:
            _wake(self._sleepers.pop(0))

    def notify_one(self) -> None:
        if self._sleepers:
            _wake(self._sleepers.pop(0))

    async def wait(self, timeout_s: float | None) -> None:
        sleeper = self._loop.create_future()
        self._sleepers.append(sleeper)
        timer = None if timeout_s is None else self._loop.call_later(timeout_s, _wake, sleeper)
        try:
            await sleeper
        finally:
            if timer is not None:
                timer.cancel()
            if sleeper in self._sleepers:
                self._sleepers.remove(sleeper)


def _wake(sleeper: asyncio.Future[None]) -> None:
    if not sleeper.done():
        sleeper.set_result(None)


class _Channel(asyncio.Protocol):
    def __init__(self, loop: asyncio.AbstractEventLoop, receiver: Receiver) -> None:
        self._loop = loop
        self._receiver = receiver
        self._gathered = bytearray()
        self._is_ours = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._receiver.received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._receiver.lost(getattr(exc, "strerror", None) or str(exc or "the broker closed it"))

    def write(self, data: bytes, *, gather: bool = False) -> None:
        if gather and not self._gathered:
            self._loop.call_soon(self._flush)
        self._gathered += data
        if not gather or len(self._gathered) >= GATHER_BYTES:
            self._flush()

    def close(self) -> None:
        if self._is_ours:
            self._transport.abort()

    def disown(self) -> None:
        self._is_ours = False
        # To close the transport would take the socket out of the parent's selector too.
        if not self._transport.is_closing():
            with Path(os.devnull).open("rb") as nothing:
                descriptor = self._transport.get_extra_info("socket").fileno()
                os.dup2(nothing.fileno(), descriptor, inheritable=False)

    def _flush(self) -> None:
        data, self._gathered = self._gathered, bytearray()
        if data and self._is_ours and not self._transport.is_closing():
            self._transport.write(data)
