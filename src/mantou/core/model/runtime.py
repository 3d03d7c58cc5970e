"""What the core's parts need of the event loop: time, chance, and ways to do something later."""

import asyncio
from collections.abc import Callable, Coroutine
from random import Random
from typing import Any

from mantou.core.model.clock import Clock
from mantou.core.model.errors import StoreError
from mantou.core.model.faults import Faults


class Runtime:
    def __init__(self, clock: Clock, random: Random) -> None:
        self.clock = clock
        self.random = random
        self.faults = Faults()
        self.stopping = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._deferred: dict[Callable[[], object], None] = {}

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run background work, which ends with the broker."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def defer(self, action: Callable[[], object]) -> None:
        """Do something once, after the present change is complete."""
        if action not in self._deferred:
            self._deferred[action] = None
            asyncio.get_running_loop().call_soon(self._run_deferred, action)

    async def cancel(self, *others: asyncio.Task[None]) -> None:
        """End all background work, and these tasks too."""
        tasks = [*self._tasks, *others]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _run_deferred(self, action: Callable[[], object]) -> None:
        del self._deferred[action]
        with self.faults.contained("A deferred step"):
            action()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, StoreError):
            self.faults.report("Background work", error)
