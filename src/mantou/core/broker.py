"""The broker: the core's parts, put together on one event loop.

All state belongs to that loop, and no change awaits halfway through, so there are no locks.
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import lru_cache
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
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.retained import Retained
from mantou.core.destinations.router import Router
from mantou.core.destinations.subscriptions import Subscriptions
from mantou.core.model.access import Access, OpenAccess
from mantou.core.model.address import QUARANTINE, Address
from mantou.core.model.clock import Clock
from mantou.core.model.errors import StoreError
from mantou.core.model.faults import Faults
from mantou.core.model.policies import PolicyMap
from mantou.core.model.settings import BrokerSettings, Policy
from mantou.core.operations.jobs import Jobs
from mantou.core.persistence.due_sweep import DueSweep
from mantou.core.persistence.formats import MessageFormat, variant
from mantou.core.persistence.group_commit import Change, GroupCommit
from mantou.core.persistence.log import Message
from mantou.core.persistence.losses import Losses
from mantou.core.persistence.memory import Memory
from mantou.core.persistence.metadata import Metadata
from mantou.core.persistence.storage import Store
from mantou.core.publishing.deduplicator import Deduplicator
from mantou.core.publishing.publisher import Publisher
from mantou.core.recovery import Recovery
from mantou.core.sessions.clients import Clients
from mantou.core.sessions.xa import Branches


@dataclass(slots=True)
class Counters:
    """Totals since the broker started."""

    enqueued: int = 0
    dequeued: int = 0
    expired: int = 0
    dead_letters: int = 0
    repeated_sends: int = 0  # that a failover client sent twice, and were stored once
    rejected_duplicates: int = 0  # that a failover client said it had already seen
    slow_dropped: int = 0
    slow_disconnected: int = 0


class Broker:
    def __init__(
        self,
        settings: BrokerSettings,
        store: Store,
        clock: Clock,
        format: MessageFormat,
        access: Access | None = None,
        random: Random | None = None,
    ) -> None:
        self.settings = settings
        self.limits = settings.limits
        self.store = store
        self.clock = clock
        self.format = format
        self.access = access or OpenAccess()
        self.random = random or Random()
        self.started_ms = clock.now_ms()
        self.id = f"ID:mantou-{self.started_ms}-{self.random.getrandbits(32):08x}"
        self.stopping = False
        self.counters = Counters()
        self.faults = Faults()
        self._policies = PolicyMap(settings.policies)
        self.policy_for: Callable[[Address], Policy] = lru_cache(4096)(self._find_policy)
        self.memory = Memory(self.limits)
        self.commits = GroupCommit(store, clock, format, self.memory, self.faults)
        self.metadata = Metadata(self.commits)
        self.advisories = Advisories(self)
        self.audits = Audits(self)
        self.branches = Branches(self)
        self.clients = Clients(self)
        self.dead_letters = DeadLetters(self)
        self.destinations = Directory(self)
        self.expiry = DueSweep(self, self.dead_letters.expire_due)
        self.backlog_expiry = BacklogExpiry(self)
        self.holds = Holds(self)
        self.losses = Losses(self.commits)
        self.publisher = Publisher(self)
        self.quarantine = Quarantine(self)
        self.deduplicator = Deduplicator(self)
        self.retained = Retained(self)
        self.router = Router(self)
        self.scheduler = Scheduler(self)
        self.jobs = Jobs(self.scheduler)
        self.subscriptions = Subscriptions(self)
        self._cleaner: Cleaner | None = None
        self._writer: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._deferred: dict[Callable[[], None], None] = {}
        self._connections = 0

    @property
    def can_spill(self) -> bool:
        has_room = self.store.spill_bytes < self.limits.max_spill_bytes
        return has_room and not self.memory.spill_is_refused

    async def start(self, *notes: tuple[str, bytes]) -> None:
        """Recover from the store, which the caller has acquired. `notes` join the first commit."""
        Recovery(self, await self.store.load()).run()
        self.commits.reserve_sequence()
        for address in self.settings.startup_destinations:
            for part in address.parts():
                self.destinations.open(part).record()
        for name, value in notes:
            self.commits.submit(Change(lambda _: None, writes=[self.metadata.write(name, value)]))
        self._writer = asyncio.create_task(self.commits.run())
        await self._commit()
        self._cleaner = Cleaner(self)
        self.quarantine.start()

    async def wait_failed(self) -> None:
        """Raises once the broker cannot go on: StoreLost, or a fault of its own."""
        assert self._writer is not None
        await asyncio.shield(self._writer)

    async def stop(self, *, flush: bool = True) -> None:
        """Close every client and store what they acknowledged. Without `flush`, act as a crash."""
        self.stopping = True
        if self._cleaner is not None:
            self._cleaner.stop()
        try:
            if flush and self._writer is not None:
                for client in list(self.clients):
                    client.close()
                await self._commit()
                await self._commit()  # dead letters that had to be read first
        finally:
            tasks = [*self._tasks, *filter(None, [self._writer])]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def settle(self) -> None:
        """Return once there is nothing left to do but wait for a timer or a client."""
        quiet_turns = 0
        while quiet_turns < 4:
            quiet_turns = quiet_turns + 1 if self.commits.is_idle and not self._deferred else 0
            await asyncio.sleep(0)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run background work, which ends with the broker."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def defer(self, action: Callable[[], None]) -> None:
        """Do something once, after the present change is complete."""
        if action not in self._deferred:
            self._deferred[action] = None
            asyncio.get_running_loop().call_soon(self._run_deferred, action)

    def new_connection_id(self) -> str:
        self._connections += 1
        return f"{self.id}-{self._connections}"

    def variant(self, message: Message, tag: int, **changes: Any) -> Message:
        return variant(self.format, self.faults, message, tag, **changes)

    def _find_policy(self, address: Address) -> Policy:
        if address == QUARANTINE:
            return Policy()
        parts = address.parts()
        return (parts and self._policies.get(parts[0])) or self.settings.default_policy

    async def _commit(self) -> None:
        assert self._writer is not None
        commit = asyncio.ensure_future(self.commits.commit())
        await asyncio.wait([commit, self._writer], return_when=asyncio.FIRST_COMPLETED)
        if not commit.done():
            commit.cancel()
            self._writer.result()
        commit.result()

    def _run_deferred(self, action: Callable[[], None]) -> None:
        del self._deferred[action]
        with self.faults.contained("A deferred step"):
            action()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, StoreError):
            self.faults.report("Background work", error)
