"""One broker process: take the store, serve until stopped, and take the store again if lost."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import replace
from importlib import import_module
from time import monotonic
from typing import TYPE_CHECKING, Any

from mantou import security
from mantou.config import predecessor
from mantou.config.errors import ConfigError
from mantou.config.settings import Listener, Settings
from mantou.core.broker import Broker
from mantou.core.model.clock import Clock
from mantou.core.model.errors import StoreDamaged, StoreError
from mantou.core.persistence.metadata import UNFINISHED_MIGRATION
from mantou.core.persistence.storage import Batch, NoteRecord
from mantou.protocols.inflow import Inflow
from mantou.server.clock import LoopClock
from mantou.server.listener import ListenError, Ports
from mantou.server.origins import OriginRule
from mantou.store import open_store
from mantou.wire.encodings import Encodings

if TYPE_CHECKING:
    from mantou.admin.web import WebServer

logger = logging.getLogger("mantou")

_RETRY_S = 1.0
_FLUSH_S = 20.0
# From the order to stop. With the log's last lines, this fits in the usual 30 seconds.
_RELEASE_S = 25.0
# First used while serving, when an import would have the loop wait for the disk.
_NEEDED_LATER = (
    "concurrent.futures.thread",
    "cronsim",
    *(f"encodings.{name}" for name in ("ascii", "idna", "latin_1", "utf_16", "utf_16_le")),
)


class Server:
    def __init__(self, settings: Settings, clock: Clock | None = None) -> None:
        for module in _NEEDED_LATER:
            import_module(module)
        self.settings = settings
        self.store = open_store(settings.store, settings.data, start_empty=settings.start_empty)
        self.broker: Broker | None = None
        self.inflow: Inflow | None = None
        self.role = "starting"
        self.damage: str | None = None
        # With the ports that they really got, which they keep from one takeover to the next.
        self._wanted = list(settings.listeners)
        self.listeners: list[Listener] = []  # those that could be opened
        self.ports: dict[str, int] = {}
        self._clock = clock or LoopClock()
        self._guard = security.build(settings.security)
        self.access = self._guard.access
        self._web: WebServer | None = None
        self._stop = asyncio.Event()
        self._release_by = 0.0
        self._roles: asyncio.Queue[str] = asyncio.Queue()

    def stop(self) -> None:
        """Make `run` store what is pending, and return."""
        if not self._stop.is_set():
            self._release_by = monotonic() + _RELEASE_S
            self._stop.set()

    async def run(self, announce: Callable[[str], None], *, console: bool = True) -> None:
        """Serve until stopped, and announce each new role once its ports are open.

        Raises ListenError, ConfigError or StoreError if the broker cannot start.
        """
        try:
            await _first(self._serve_in_turns(), self._announce(announce, console))
        finally:
            if self._web is not None:
                await self._web.stop()

    async def open_console(self) -> None:
        http = self.settings.http
        if http is None or self._web is not None:
            return
        # Loading the web libraries takes longer than all the rest, and clients need not wait.
        web = (await asyncio.to_thread(_load_web_server))(http, self, self._guard.console)
        try:
            self.ports["http"] = await web.start()
        except OSError as error:
            raise ListenError("the console", http.host, http.port, "--http-port", error) from None
        self._web = web

    async def _announce(self, announce: Callable[[str], None], console: bool) -> None:
        while True:
            role = await self._roles.get()
            if console:
                await self.open_console()
            announce(role)

    def _become(self, role: str) -> None:
        if role != self.role:
            self.role = role
            self._roles.put_nowait(role)

    async def _serve_in_turns(self) -> None:
        while not self._stop.is_set():
            try:
                await _first(self._acquire(), self._stop.wait())
                if not self._stop.is_set():
                    await self._serve()
                    continue
            except StoreError as error:
                if self.role == "starting" or self._stop.is_set():
                    raise
                self._step_down(error)
            finally:
                await _first(self._release(), self._give_up_releasing())
            if self.damage is not None:  # Trying again would get in the way of a repair.
                await self._stop.wait()
            await _first(asyncio.sleep(_RETRY_S), self._stop.wait())

    def _step_down(self, error: StoreError) -> None:
        if isinstance(error, StoreDamaged):
            logger.error("Not serving until the store is repaired and Mantou restarted: %s", error)
            self.damage = str(error)
            self._become("damaged")
        else:
            logger.error("Not serving, and trying for the store again: %s", error)
            self._become("standby")

    async def _release(self) -> None:
        try:
            await self.store.release()
        except StoreDamaged as error:
            if self.role == "starting" or self._stop.is_set():
                raise
            self._step_down(error)

    async def _give_up_releasing(self) -> None:
        await self._stop.wait()
        await asyncio.sleep(max(self._release_by - monotonic(), _RETRY_S))
        logger.warning(
            "The store does not answer, and is left as after a crash. The next start recovers it."
        )

    async def _acquire(self) -> None:
        settings = self.settings
        stands_by = (lambda: self._become("standby")) if settings.wait_for_store else None
        await self.store.acquire(on_standby=stands_by)
        if settings.old_store and not settings.start_empty and not await self.store.load():
            raise predecessor.refusal(settings.old_store)
        if (note_id := await self.store.note_id(UNFINISHED_MIGRATION)) is not None:
            await self._accept_partial_migration(note_id)

    async def _accept_partial_migration(self, note_id: int) -> None:
        if not self.settings.accept_partial_migration:
            # Not a StoreError, on which a standby would try again and keep the migration out.
            raise ConfigError(
                f"A migration into {self.store.description} did not finish, so messages may still "
                "be in ActiveMQ, and newer ones would overtake them. Run mantou migrate again to "
                "its end. Or serve what has arrived, with --accept-partial-migration."
            )
        await self.store.commit(Batch(records={(NoteRecord, note_id): None}))
        logger.warning(
            "A migration into this store did not finish, and what has arrived is served, as asked. "
            "A later mantou migrate adds the rest behind it."
        )

    async def _serve(self) -> None:
        settings = self.settings.broker
        broker = Broker(settings, self.store, self._clock, Encodings(settings.limits), self.access)
        folder = None if self.settings.store == "memory:" else self.settings.data
        ports = Ports(broker, self._guard.authenticator, OriginRule(self.settings), folder)
        flush = True
        try:
            await broker.start()
            await self._listen(ports)
            self.broker, self.inflow = broker, ports.inflow
            self._become("active")
            await _first(broker.wait_failed(), self._wait_lost(broker), self._stop.wait())
        except (ListenError, asyncio.CancelledError):
            raise
        except Exception:
            flush = False
            raise
        finally:
            self.broker = self.inflow = None
            await _shut_down(broker, ports, flush=flush)

    async def _listen(self, ports: Ports) -> None:
        self.listeners = []
        for index, listener in enumerate(self._wanted):
            try:
                self._wanted[index] = replace(listener, port=await ports.open(listener))
            except ListenError as error:
                if not listener.is_optional:
                    raise
                self.ports.pop(listener.protocol, None)
                logger.warning(
                    "%s The broker goes on without it; --%s-port off closes it.",
                    error,
                    listener.protocol,
                )
            else:
                self.listeners.append(self._wanted[index])
        for listener in reversed(self.listeners):
            self.ports.update(dict.fromkeys(listener.protocols, listener.port))

    async def _wait_lost(self, broker: Broker) -> None:
        await self.store.wait_lost()
        raise broker.faults.damage or StoreError("This broker has lost its hold on the store.")


def _load_web_server() -> "type[WebServer]":
    from mantou.admin.console import rendering
    from mantou.admin.web import WebServer

    rendering.read_files()
    return WebServer


async def _shut_down(broker: Broker, ports: Ports, *, flush: bool) -> None:
    ports.stop_reading()
    if not flush:
        broker.runtime.stopping = True
        ports.abort()
    try:
        await asyncio.wait_for(broker.stop(flush=flush), _FLUSH_S)
    except (StoreError, TimeoutError) as error:
        logger.warning(
            "The last acknowledgements were not stored, so some messages will come again. %s",
            str(error) or "The store did not answer.",
        )
    finally:
        await ports.close()


async def _first(*work: Coroutine[Any, Any, object]) -> None:
    """Run these until one ends, then cancel the others. Raises what any of them raised."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
