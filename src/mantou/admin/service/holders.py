"""Who keeps the most on disk: subscribers, retentions, queues, jobs and retained messages."""

import heapq
from collections.abc import AsyncIterator
from operator import attrgetter, itemgetter

from mantou.admin.service import snapshots
from mantou.admin.service.caller import Caller
from mantou.admin.service.listing import largest, slices, topic_count
from mantou.admin.service.sources import shown_topic
from mantou.admin.views import Holder, namespace_of
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic
from mantou.core.model.address import Address
from mantou.core.persistence.log import Log, MessageRef

# What a retention by age keeps takes reads to find. A subscriber's smaller logs go without.
_MAX_LOGS_READ = 50


async def holders(caller: Caller, limit: int) -> list[Holder]:
    ranking = _Ranking(caller, limit)
    rows = [row async for row in ranking.subscribers()]
    rows += [row async for row in ranking.destinations()]
    return heapq.nlargest(limit, filter(attrgetter("held_bytes"), rows), attrgetter("held_bytes"))


class _Ranking:
    def __init__(self, caller: Caller, limit: int) -> None:
        self._caller = caller
        self._limit = limit
        # For each log, the most that a subscriber holds of it, and the most that another does.
        self._largest: dict[Log, tuple[int, int]] = {}

    async def subscribers(self) -> AsyncIterator[Holder]:
        # Of those that follow the same name, one holds all that the others do.
        leaders: dict[Address, Subscription] = {}
        sizes: dict[Address, int] = {}
        async for subscriptions in slices(self._caller.broker.subscriptions, topic_count):
            for each in subscriptions:
                shares = _shares(each)
                for log, held in shares.items():
                    first, second = self._largest.get(log, (0, 0))
                    self._largest[log] = max(first, held), max(second, min(first, held))
                address = shown_topic(each)
                if (held := sum(shares.values())) > sizes.get(address, 0):
                    leaders[address], sizes[address] = each, held
        sees = self._caller.sees_topics_of
        for address in await largest(self._limit, sizes, lambda each: sees(leaders[each])):
            each, held = leaders[address], sizes[address]
            yield Holder(
                kind="subscription",
                destination=str(address),
                topic=address.name,
                client_id=each.client_id,
                name=each.name,
                namespace=namespace_of(each.key),
                active=each.is_connected,
                last_seen_ms=snapshots.last_seen_ms(each),
                held_bytes=held,
                freed_bytes=min(held, await self._freed_by(each)),
            )

    async def destinations(self) -> AsyncIterator[Holder]:
        caller, sizes = self._caller, dict[Destination, int]()
        async for destinations in slices(caller.broker.destinations):
            for each in destinations:
                is_holder = each.retains if isinstance(each, Topic) else True
                if is_holder and (size := _stored(each)) and caller.sees(each.address):
                    sizes[each] = size
        for each in await largest(self._limit, sizes):
            where, held = str(each.address), sizes[each]
            if not isinstance(each, Topic):
                yield Holder(kind="queue", destination=where, held_bytes=held, freed_bytes=held)
                continue
            kept = {log: await _retained(log) for log in list(each.logs.values())}
            # What a subscriber waits for is listed under its name.
            if freed := sum(max(0, n - self._largest.get(log, (0,))[0]) for log, n in kept.items()):
                yield Holder(
                    kind="retention",
                    destination=where,
                    topic=each.address.name,
                    held_bytes=sum(kept.values()),
                    freed_bytes=freed,
                )
        if caller.sees_totals:
            held = _stored(caller.broker.scheduler.queue)
            yield Holder(kind="scheduled", held_bytes=held, freed_bytes=held)
            held = caller.broker.retained.index.volume
            yield Holder(kind="retained", held_bytes=held, freed_bytes=held)

    async def _freed_by(self, subscription: Subscription) -> int:
        """What would go with its backlog, once the others and retention have kept their share."""
        freed = reads = 0
        for log, held in sorted(_shares(subscription).items(), key=itemgetter(1), reverse=True):
            first, second = self._largest.get(log, (0, 0))
            if held >= first and held > second:
                reads += _retains(log)
                if reads <= _MAX_LOGS_READ or not _retains(log):
                    freed += max(0, held - max(second, await _retained(log)))
        return freed


def _on_disk(log: Log, after: MessageRef) -> int:
    """Non-persistent messages are there only as far as they have spilled."""
    end = log.tail if log.durable else log.spill_edge
    return max(0, min(end.volume - after.volume, log.volume - (log.tail.volume - end.volume)))


def _shares(subscription: Subscription) -> dict[Log, int]:
    logs = (log for log in subscription.logs() if log.count)
    return {log: held for log in logs if (held := _on_disk(log, subscription.floor(log)))}


def _stored(destination: Destination) -> int:
    return sum(_on_disk(log, MessageRef(log, 0, 0, 0)) for log in destination.logs.values())


def _retains(log: Log) -> bool:
    return isinstance(log.owner, Topic) and log.owner.retains and log.durable


async def _retained(log: Log) -> int:
    """How much of the log its topic's retention would keep if there were no subscribers."""
    topic = log.owner
    if not (isinstance(topic, Topic) and _retains(log) and log.count):
        return 0
    age_ms, max_bytes = topic.policy.retention_ms, topic.policy.retention_bytes
    start = log.floor()
    if age_ms is not None and topic.commits.store.healthy:
        since_ms = topic.commits.clock.now_ms() - age_ms
        start = await topic.context.delivery.pages.locate(
            log, lambda message: message.stored_ms > since_ms
        )
    kept = _on_disk(log, start)
    # Each priority has its share of a limit.
    return kept if max_bytes is None else min(kept, max_bytes * log.volume // max(topic.volume, 1))
