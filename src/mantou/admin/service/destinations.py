"""List, create, pause and delete queues and topics."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from mantou.admin import views
from mantou.admin.errors import InvalidRequest, MoreHasCome, NotFound
from mantou.admin.formats import counted
from mantou.admin.service import snapshots
from mantou.admin.service.ages import Ages
from mantou.admin.service.caller import Caller
from mantou.admin.service.listing import Query, select, slices, subscriber_count
from mantou.admin.service.selection import Selection
from mantou.admin.service.sources import check_not_replaced, find_queue, find_topic, shared_behind
from mantou.admin.service.subscriptions import Subscriptions
from mantou.admin.service.waiting import Waiting
from mantou.admin.views import Page
from mantou.core.destinations import backlog, lineage
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.topic import Topic, subscriptions_of
from mantou.core.model.access import Right
from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import AccessDenied, IllegalState, InvalidDestination
from mantou.core.model.subscription_key import SubscriptionKey, check_has_topic, is_reserved
from mantou.core.operations.recipients import Tie
from mantou.core.publishing import job_headers

_COLUMNS: dict[str, Callable[[Any], Any]] = {
    "name": lambda each: each.address.name.casefold(),
    "producers": lambda each: each.producer_count,
    "enqueued": lambda each: each.enqueued,
    "dequeued": lambda each: each.dequeued,
    "expired": lambda each: each.expired,
}
_QUEUE_COLUMNS: dict[str, Callable[[Queue], Any]] = _COLUMNS | {
    "pending": lambda queue: queue.count,
    "pending_bytes": lambda queue: queue.volume,
    "consumers": lambda queue: len(queue.consumers),
}
_TOPIC_COLUMNS: dict[str, Callable[[Topic], Any]] = _COLUMNS | {
    "stored": lambda topic: topic.count,
    "stored_bytes": lambda topic: topic.volume,
    "subscriptions": lambda topic: len(topic.subscriptions),
    "consumers": lambda topic: len(topic.active_consumers()),
}


class Destinations:
    """A shared subscription is in no list here, but answers to the name of its queue."""

    def __init__(self, caller: Caller, ages: Ages, subscriptions: Subscriptions) -> None:
        self._caller = caller
        self._ages = ages
        self._subscriptions = subscriptions

    async def queues(self, query: Query) -> Page[views.Queue]:
        queues = [each async for part in self._queues() for each in part]
        page = await select(queues, query, keep=self._is_seen, text=_name, columns=_QUEUE_COLUMNS)
        return page.holding([await self._describe(each) for each in page.items])

    async def topics(self, query: Query) -> Page[views.Topic]:
        """Advisory topics come and go with every destination, so they show only when sought."""
        parts = self._topics(advisories="advisory" in query.search.casefold())
        page = await select(
            [each async for part in parts for each in part],
            query,
            keep=self._is_seen,
            text=_name,
            columns=_TOPIC_COLUMNS,
            weight=subscriber_count,
        )
        return page.holding(await snapshots.topics(page.items, self._caller))

    async def every_queue(self, *, ages_until_ms: int = 0) -> AsyncIterator[views.Queue]:
        async for queues in self._queues():
            for each in filter(self._is_seen, queues):
                oldest_ms = (
                    await self._ages.oldest_ms(each, ages_until_ms) if ages_until_ms else None
                )
                yield snapshots.queue(each, oldest_ms)

    async def every_topic(self) -> AsyncIterator[views.Topic]:
        async for topics in self._topics(advisories=False):
            for each in filter(self._is_seen, topics):
                yield snapshots.topic(each, self._caller)

    async def queue(self, name: str) -> views.Queue:
        if (shared := shared_behind(self._caller, Address(Kind.QUEUE, name))) is not None:
            return snapshots.as_queue(shared, name, await self._ages.oldest_ms(shared))
        return await self._describe(find_queue(self._caller, name))

    def topic(self, name: str) -> views.Topic:
        return snapshots.topic(find_topic(self._caller, name), self._caller)

    def exists(self, address: Address) -> bool:
        found = self._caller.broker.destinations.get(address)
        return self.stands_for(address) is not None if found is None else self._is_seen(found)

    def stands_for(self, address: Address) -> SubscriptionKey | None:
        """The shared subscription that has this for its queue's name, if the caller sees one."""
        try:
            found = shared_behind(self._caller, address)
        except (AccessDenied, InvalidDestination, NotFound):
            return None
        return None if found is None else found.key

    def memory(self, address: Address) -> tuple[int, int]:
        """The bytes of non-persistent messages in memory, and the point at which they spill."""
        if (shared := shared_behind(self._caller, address)) is not None:
            return sum(log.cache_bytes for log in shared.logs()), shared.policy.memory_bytes
        found = self._find(address)
        return sum(log.cache_bytes for log in found.logs.values()), found.policy.memory_bytes

    def reset_counters(self, address: Address | None) -> None:
        """Start a destination's counts of traffic from zero, or those of the whole broker."""
        caller = self._caller
        caller.require(Right.ADMIN, address or Address(Kind.QUEUE, ">"))
        counters = self._find(address) if address else caller.broker.counters
        counters.enqueued = counters.dequeued = counters.expired = 0
        if isinstance(counters, Destination):
            counters.dispatched = 0

    async def create(self, address: Address) -> None:
        if address.is_temporary:
            raise InvalidRequest("Only a connection can create a temporary destination.")
        if (named := self._caller.broker.destinations.shared_by(address)) is not None:
            await self._create_shared(address, *named)
            return
        self._caller.require(Right.ADMIN, address)
        self._caller.client.create_destination(address)
        await self._caller.broker.commits.commit()

    def would_create(self, address: Address) -> list[Address]:
        """The destinations that a send to this address, or a subscription to it, would make."""
        routes = self._caller.broker.routes
        return [
            part
            for part in address.parts()
            if not (part.is_pattern or part.is_temporary or is_reserved(part))
            and not (self.exists(part) or routes.forwards(part))
        ]

    async def delete(
        self,
        address: Address,
        through: int | None = None,
        *,
        with_newer: bool = False,
        keep_scheduled: bool = False,
    ) -> None:
        """What is held or scheduled for it goes too, or it would make the destination again."""
        caller, broker = self._caller, self._caller.broker
        if (shared := shared_behind(caller, address)) is not None:
            await self._subscriptions.delete(shared.key, through, with_newer=with_newer)
            return
        caller.require(Right.ADMIN, address)
        check_not_replaced(self._find(address), through)
        with broker.scheduler.holding_back(lambda job: bool(broker.jobs.tie(job, address))):
            await broker.commits.commit()
            if through is not None and not with_newer:
                await self._check_nothing_came(address, through)
            check_not_replaced(self._find(address), through)
            self._check_deletable(address)
            broker.destinations.delete(self._find(address))
            caller.log(f"deleted {str(address)!r}")
            through = broker.commits.sequence if through is None or with_newer else through
            waiting = Waiting(caller, address, Selection(through=through))
            if cancelled := await (waiting.cancel_held if keep_scheduled else waiting.cancel_all)():
                caller.log(f"cancelled {counted(cancelled, 'message')} for {str(address)!r}")
        await broker.commits.commit()

    def obstacle(self, address: Address) -> str | None:
        """Why a deletion would be refused now."""
        try:
            if (shared := shared_behind(self._caller, address)) is not None:
                self._subscriptions.check_deletable(shared.key)
            else:
                self._caller.require(Right.ADMIN, address)
                self._check_deletable(address)
        except (AccessDenied, IllegalState) as error:
            return str(error)
        return None

    async def _create_shared(self, address: Address, key: SubscriptionKey, topic: Address) -> None:
        """One that exists is left as it is, whatever its selector."""
        if self.exists(address):
            self._caller.require_operator()
        else:
            check_has_topic(key, topic)
            await self._subscriptions.create(key, str(topic), None)

    def _check_deletable(self, address: Address) -> None:
        caller, broker = self._caller, self._caller.broker
        found = self._find(address)
        broker.subscriptions.rights.check_may_drop(found, caller.user)
        if any(
            address in each.names and not caller.sees_topics_of(each)
            for each in subscriptions_of(found)
        ):
            raise AccessDenied(
                f"{str(address)!r} has a durable subscription that is not yours. Ask an "
                "administrator."
            )
        broker.destinations.check_unused(found)

    async def _check_nothing_came(self, address: Address, through: int) -> None:
        """What a counted schedule has sent since is no news, if that schedule goes too."""
        broker, what = self._caller.broker, repr(str(address))
        job_ids = set()
        async for job in broker.jobs.waiting_for(address):
            tie = broker.jobs.tie(job, address)
            if tie is not Tie.MIRRORED and job_headers.first_seq(job) > through:
                raise MoreHasCome(what)
            if tie is Tie.OWN:
                job_ids.add(job.content.message_id)
        found = self._find(address)
        read_through = await broker.commits.last_shown_seq()
        async for message in backlog.scan([found], through):
            job_id = str(message.content.properties.get(job_headers.JOB_ID))
            if lineage.first_seq(message) > through and job_id not in job_ids:
                raise MoreHasCome(what)
        await broker.commits.last_shown_seq()
        for log in found.logs.values():
            if log.staged or (log.count and log.tail.seq > read_through):
                raise MoreHasCome(what)

    async def set_paused(self, name: str, paused: bool) -> None:
        found = find_queue(self._caller, name)
        self._caller.require(Right.ADMIN, found.address)
        found.set_paused(paused)
        await found.commits.commit()

    async def _describe(self, queue: Queue) -> views.Queue:
        return snapshots.queue(queue, await self._ages.oldest_ms(queue))

    def _find(self, address: Address) -> Destination:
        return (find_queue if address.is_queue else find_topic)(self._caller, address.name)

    async def _queues(self) -> AsyncIterator[list[Queue]]:
        async for part in slices(self._caller.broker.destinations):
            yield [d for d in part if isinstance(d, Queue) and d.address.kind == Kind.QUEUE]

    async def _topics(self, *, advisories: bool) -> AsyncIterator[list[Topic]]:
        async for part in slices(self._caller.broker.destinations, subscriber_count):
            topics = [d for d in part if isinstance(d, Topic) and d.address.kind == Kind.TOPIC]
            yield [each for each in topics if advisories or not each.address.is_advisory]

    def _is_seen(self, destination: Destination) -> bool:
        return not destination.deleted and self._caller.sees(destination.address)


def _name(destination: Destination) -> str:
    return destination.address.name
