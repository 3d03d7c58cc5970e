"""One run of a worker: start, connect, listen, and stop within a time limit."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from threading import Event
from typing import Any

from mantou.client import errors
from mantou.client.runtime import seconds
from mantou.worker import probes
from mantou.worker.handlers import Handler
from mantou.worker.health import BEAT_S, Health, State
from mantou.worker.lifespan import lifespan
from mantou.worker.listening import Connections, Listening
from mantou.worker.session import StandbySession
from mantou.worker.settings import Settings, stuck_seconds

logger = logging.getLogger("mantou.worker")

# After the handlers' time is up: for the broker to confirm, and for that and the lifespans.
_GOODBYE_S = 2
_CLEAN_UP_S = 5
POLL_S = 0.02


class Service:
    """`run` belongs to an event loop. Any thread, or a signal handler, may use the rest."""

    def __init__(
        self,
        handlers: Sequence[Handler],
        lifespans: Sequence[Callable[[], Any]],
        settings: Settings,
        notify_socket: str | None = None,
    ) -> None:
        self.has_started = Event()  # It has subscribed, or has found that it must wait.
        self.has_ended = Event()
        self._handlers = handlers
        self._lifespans = lifespans
        self._settings = settings
        self._notify_socket = notify_socket
        self._health = Health(stuck_seconds(settings.stuck_after))
        self._failure: BaseException | None = None
        self._deadline: float | None = None  # for the handlers, once it is stopping
        self._session: StandbySession | None = None  # once the lifespans have begun
        self._listenings: list[Listening] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._working: asyncio.Timeout | None = None

    @property
    def is_over(self) -> bool:
        """It has ended, or has had all the time that a stop may take."""
        is_late = self._deadline is not None and time.monotonic() > self._deadline + _CLEAN_UP_S
        return is_late or self.has_ended.is_set()

    def stop(self, *, hurry: bool = False) -> None:
        timeout_s = 0 if hurry else seconds(self._settings.stop_timeout, "stop_timeout")
        deadline = time.monotonic() + timeout_s
        self._deadline = min(deadline, self._deadline or deadline)
        if self._loop is not None:
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._interrupt)

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.stop()

    def conclude(self) -> None:
        """Once it is over: raise what ended it, unless that was a stop."""
        if not self.has_ended.is_set():
            names = ", ".join(map(str, self._health.running())) or "its event loop"
            logger.error("The worker's time to stop is up. It no longer waits for %s.", names)
        if self._failure is not None:
            raise self._failure

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        beating = asyncio.create_task(self._beat())
        try:
            async with AsyncExitStack() as stack:
                await self._work_until_stopped(stack)
        except (Exception, SystemExit) as error:
            if self._failure is not None:
                logger.exception("A lifespan failed as the worker stopped.")
            self.fail(error)
        finally:
            beating.cancel()
            self.has_ended.set()

    async def _work_until_stopped(self, stack: AsyncExitStack) -> None:
        """A stop cancels this by a timeout, so that a lifespan begins and ends in one task."""
        working = asyncio.timeout(None)
        try:
            async with working:
                self._working = working
                if self._deadline is None:
                    await self._work(stack)
        except (Exception, SystemExit) as error:
            if not (working.expired() and isinstance(error, TimeoutError)):
                self.fail(error)
        finally:
            self._working = None
            self.stop()

    async def _work(self, stack: AsyncExitStack) -> None:
        settings, health = self._settings, self._health
        session = StandbySession(settings)
        connections = Connections(session)
        listenings = [Listening(each, connections, health, self.fail) for each in self._handlers]
        for listening in listenings:
            stack.callback(listening.close)
        stack.enter_context(probes.monitoring(health, self._notify_socket))
        if settings.health_port is not None:
            stack.enter_context(probes.serving(health, settings.health_host, settings.health_port))
        for function in self._lifespans:
            await stack.enter_async_context(lifespan(function, health))
        self._session, self._listenings = session, listenings
        stack.push_async_callback(self._drain, connections)
        await session.open_as_after_a_loss()
        # No handler begins until the broker has agreed to all of them.
        for listening in listenings:
            await listening.subscribe()
        tasks = [asyncio.create_task(listening.listen()) for listening in listenings]
        try:
            health.beat(State.WORKING)
            logger.info("Working on %s: %s.", session.url, ", ".join(map(str, listenings)))
            self.has_started.set()
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    def _interrupt(self) -> None:
        if (working := self._working) is not None and working.when() is None:
            working.reschedule(0)

    async def _drain(self, connections: Connections) -> None:
        assert self._deadline is not None
        connection, health = connections.for_tasks, self._health
        if running := len(health.running()):
            left_s = max(self._deadline - time.monotonic(), 0)
            logger.info("Stopping. Handlers that are running (%d) get %.0f s.", running, left_s)
        closing = asyncio.create_task(connection.close())
        while not closing.done() and time.monotonic() < self._deadline:
            await asyncio.wait([closing], timeout=POLL_S)
        stuck = health.stuck()
        for job in health.running():
            logger.warning("Not waiting for %s. The message goes back to the broker.", job)
            if job in stuck and job.message is not None:
                # Or a message that wedges every worker would never become a dead letter.
                with suppress(errors.MantouError):
                    await job.message.nack(f"The handler ran for more than {job.limit_s:g} s.")
        with suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_S):
                await connection.close(timeout=0)
                await closing
                while health.running():  # A cancelled task may still need what a lifespan holds.
                    await asyncio.sleep(POLL_S)
        closing.cancel()

    async def _beat(self) -> None:
        while True:
            if self._deadline is not None:
                self._health.beat(State.STOPPING)
            elif self._session is None:
                self._health.beat(State.STARTING)
            elif self._session.link and any(each.is_cut_off for each in self._listenings):
                self._health.beat(State.CUT_OFF)
            else:
                self._health.beat(self._session.state)
                if self._session.has_waited and self._session.link is None:
                    self.has_started.set()
            await asyncio.sleep(BEAT_S)
