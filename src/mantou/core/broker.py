"""The broker: the core's parts, put together on one event loop.

All state belongs to that loop, and nothing awaits while a change is half visible, so there are no
locks.
"""

import asyncio
from collections.abc import Coroutine
from random import Random
from typing import Any

from mantou.core.background.advisories import Advisories
from mantou.core.background.audits import Audits
from mantou.core.background.backlog_expiry import BacklogExpiry
from mantou.core.background.cleaner import Cleaner
from mantou.core.background.dead_letters import DeadLetters
from mantou.core.background.holds import Holds
from mantou.core.background.quarantine import Quarantine
from mantou.core.background.scheduler import Scheduler
from mantou.core.delivery.context import DeliveryContext
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.retained import Retained
from mantou.core.destinations.router import Router
from mantou.core.destinations.routes import Routes
from mantou.core.destinations.subscriptions import Subscriptions
from mantou.core.model.access import Access, OpenAccess
from mantou.core.model.clock import Clock
from mantou.core.model.live_settings import LiveSettings, Snapshot
from mantou.core.model.runtime import Runtime
from mantou.core.model.settings import BrokerSettings, Limits
from mantou.core.model.sizes import Sizes
from mantou.core.mqtt.sessions import Sessions
from mantou.core.operations.actions import Actions
from mantou.core.operations.jobs import Jobs
from mantou.core.persistence.formats import MessageFormat
from mantou.core.persistence.group_commit import Change, GroupCommit
from mantou.core.persistence.losses import Losses
from mantou.core.persistence.memory import Memory
from mantou.core.persistence.metadata import Metadata
from mantou.core.persistence.pages import Pages
from mantou.core.persistence.storage import Store
from mantou.core.publishing.deduplicator import Deduplicator
from mantou.core.publishing.flow_control import FlowControl
from mantou.core.publishing.publisher import Publisher
from mantou.core.publishing.retroactive import Retroactive
from mantou.core.publishing.schedule import Schedule
from mantou.core.recovery import Recovering, Recovery
from mantou.core.sessions.clients import Clients
from mantou.core.sessions.context import SessionContext
from mantou.core.sessions.xa import Branches


class Broker:
    def __init__(
        self,
        settings: BrokerSettings,
        store: Store,
        clock: Clock,
        format: MessageFormat,
        access: Access | None = None,
        random: Random | None = None,
        sizes: Sizes | None = None,
    ) -> None:
        sizes = sizes or Sizes()
        self.store = store
        self.clock = clock
        self.format = format
        self.runtime = runtime = Runtime(clock, random or Random())
        self.faults = runtime.faults
        self.started_ms = clock.now_ms()
        self.id = f"ID:mantou-{self.started_ms}-{runtime.random.getrandbits(32):08x}"
        self._live = live = LiveSettings(Snapshot(settings, access or OpenAccess()))

        self.memory = Memory(live, sizes)
        self.commits = commits = GroupCommit(store, clock, self.memory, runtime.faults, sizes)
        self.pages = Pages(commits, format, sizes)
        self.metadata = Metadata(commits)
        self.losses = Losses(commits)

        delivery = DeliveryContext(runtime, live, commits, self.pages, format)
        self.counters = delivery.counters

        self._context = context = DestinationContext(delivery)
        self.retained = retained = Retained(context)
        self.routes = routes = Routes(live)
        self.destinations = directory = Directory(context, routes, retained)
        self.subscriptions = subscriptions = Subscriptions(context, directory)
        self.router = Router(routes, directory, clock)

        self.schedule = schedule = Schedule(context)
        flow_control = FlowControl(delivery, directory, schedule.queue)
        self.publisher = publisher = Publisher(
            self.id, context, self.router, subscriptions, schedule, retained, flow_control
        )
        self.deduplicator = Deduplicator(commits, live)
        self.retroactive = retroactive = Retroactive(
            retained, publisher, directory, routes, self.metadata
        )
        subscriptions.look_back = retroactive.look_back

        advisories = Advisories(live, publisher, directory, routes)
        self.scheduler = Scheduler(schedule, publisher, directory, subscriptions)
        self.quarantine = Quarantine(delivery, self.losses, publisher, directory)
        self.audits = Audits(runtime, self.losses, self.quarantine, schedule.queue)
        self.pages.inspector = self.audits
        self.dead_letters = DeadLetters(context, publisher, schedule, advisories, self.quarantine)
        self.backlog_expiry = BacklogExpiry(context, self.dead_letters)

        self.branches = Branches(delivery, publisher)
        sessions = SessionContext(
            delivery=delivery,
            directory=directory,
            subscriptions=subscriptions,
            publisher=publisher,
            deduplicator=self.deduplicator,
            retroactive=retroactive,
            advisories=advisories,
            dead_letters=self.dead_letters,
            holds=Holds(runtime, self.dead_letters),
        )

        self.clients = Clients(sessions)
        self.mqtt = Sessions(sessions, self.clients)

        self.actions = Actions(live, publisher, directory, subscriptions)
        self.jobs = Jobs(self.scheduler, publisher, routes, subscriptions)
        self._cleaner: Cleaner | None = None
        self._writer: asyncio.Task[None] | None = None

    @property
    def settings(self) -> BrokerSettings:
        return self._live.now.settings

    @property
    def limits(self) -> Limits:
        return self._live.now.limits

    @property
    def access(self) -> Access:
        return self._live.now.access

    @property
    def spill_bytes(self) -> int:
        """What counts towards `max_spill_bytes`."""
        return self._context.delivery.spill_bytes

    def reconfigure(self, settings: BrokerSettings, access: Access | None = None) -> None:
        """Put other settings in force. An open consumer keeps what it was granted."""
        self._live.swap(Snapshot(settings, access or self.access))
        self._open_startup_destinations()

    async def start(self, *notes: tuple[str, bytes]) -> None:
        """Recover from the store, which the caller has acquired. `notes` join the first commit."""
        parts = Recovering(
            context=self._context,
            metadata=self.metadata,
            losses=self.losses,
            directory=self.destinations,
            subscriptions=self.subscriptions,
            jobs=self.schedule.queue,
            retained=self.retained,
            retroactive=self.retroactive,
            mqtt=self.mqtt,
            deduplicator=self.deduplicator,
            quarantine=self.quarantine,
            audits=self.audits,
            branches=self.branches,
        )
        recovery = Recovery(parts, await self.store.load())
        recovery.run()
        self.commits.reserve_sequence()
        for name, value in notes:
            self.commits.submit(Change(lambda _: None, writes=[self.metadata.write(name, value)]))
        self._writer = asyncio.create_task(self.commits.run())
        await self._unless_failed(recovery.finish())
        self._open_startup_destinations()
        await self._commit()
        delivery = self._context.delivery
        self._cleaner = Cleaner(delivery, self.destinations, self.subscriptions, self.audits)
        self.quarantine.start()
        self.mqtt.start()

    async def wait_failed(self) -> None:
        """Raises once the broker cannot go on: StoreLost, or a fault of its own."""
        assert self._writer is not None
        await asyncio.shield(self._writer)

    async def stop(self, *, flush: bool = True) -> None:
        """Close every client and store what they acknowledged. Without `flush`, act as a crash."""
        self.runtime.stopping = True
        if self._cleaner is not None:
            self._cleaner.stop()
        try:
            if flush and self._writer is not None:
                for client in list(self.clients):
                    client.close()
                await self._commit()
                await self._commit()  # dead letters that had to be read first
        finally:
            await self.runtime.cancel(*filter(None, [self._writer]))

    def _open_startup_destinations(self) -> None:
        for address in self.settings.startup_destinations:
            if (found := self.destinations.shared_by(address)) is None:
                for part in address.parts():
                    if not part.is_pattern:  # That of a shared one may cover stored queues.
                        self.destinations.open(part).declare()
            elif self.subscriptions.get(found[0]) is None:
                self.subscriptions.open(*found, None)

    async def _commit(self) -> None:
        await self._unless_failed(self.commits.commit())

    async def _unless_failed(self, work: Coroutine[Any, Any, None]) -> None:
        """Await what needs the store loop, or raise what has ended that."""
        assert self._writer is not None
        task = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, self._writer], return_when=asyncio.FIRST_COMPLETED)
        finally:
            is_done = task.done()
            task.cancel()
        if not is_done:
            self._writer.result()
        task.result()
