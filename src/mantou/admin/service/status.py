"""The node's health and totals, and what an operator should look at."""

import heapq
from collections.abc import Iterator
from functools import cache
from importlib import metadata

from mantou.admin import views
from mantou.admin.formats import counted, size, span
from mantou.admin.node import Node
from mantou.admin.service.caller import Caller
from mantou.admin.service.listing import slices
from mantou.admin.service.monitor import GROWTH_MINUTES, Monitor, backlogs
from mantou.admin.views import Concern
from mantou.core.address import Address, Kind
from mantou.core.broker import Broker
from mantou.core.subscription import Subscription

_NEARLY_FULL = 0.8
_LONG_AWAY_MS = 3_600_000
_CONCERNS_OF_A_KIND = 5


@cache
def version() -> str:
    return metadata.version("mantou")


def is_ready(node: Node) -> bool:
    serving = node.role == "active" and node.broker is not None
    return serving and node.store.healthy and node.store.is_held()


async def report(caller: Caller, monitor: Monitor) -> views.Status:
    node = caller.node
    limits = node.settings.broker.limits
    store = views.StoreState(
        description=node.store.description,
        healthy=node.store.healthy,
        size_bytes=node.store.size_bytes,
        limit_bytes=limits.max_store_bytes,
        spill_bytes=node.store.spill_bytes,
        spill_limit_bytes=limits.max_spill_bytes,
    )
    totals, attention = None, []
    if caller.is_served:
        broker = caller.broker
        waiting = await backlogs(broker)
        totals = await _totals(broker, monitor, sum(waiting.values()))
        attention = [
            *_shortages(store, totals),
            *await _stuck_queues(caller, waiting),
            *_growing(caller, monitor, waiting),
            *await _long_away(caller),
        ]
    return views.Status(
        name=node.settings.broker.name,
        version=version(),
        role=node.role,
        ready=is_ready(node),
        now_ms=caller.now_ms(),
        ports=dict(node.ports),
        store=store,
        totals=totals,
        attention=attention,
    )


async def _totals(broker: Broker, monitor: Monitor, backlog: int) -> views.Totals:
    queues = topics = consumers = producers = 0
    async for destinations in slices(broker.destinations):
        queues += sum(d.address.kind == Kind.QUEUE for d in destinations)
        topics += sum(
            d.address.kind == Kind.TOPIC and not d.address.is_advisory for d in destinations
        )
    async for clients in slices(broker.clients):
        consumers += sum(not c.spec.address.is_advisory for each in clients for c in each.consumers)
        producers += sum(len(each.producers) for each in clients)
    latest = monitor.samples[-1] if monitor.samples else None
    return views.Totals(
        started_ms=broker.started_ms,
        connections=len(broker.clients),
        consumers=consumers,
        producers=producers,
        queues=queues,
        topics=topics,
        subscriptions=len(broker.subscriptions),
        scheduled=broker.scheduler.queue.count,
        backlog=backlog,
        enqueued=broker.counters.enqueued,
        dequeued=broker.counters.dequeued,
        enqueued_per_second=latest.enqueued_per_second if latest else 0.0,
        dequeued_per_second=latest.dequeued_per_second if latest else 0.0,
        memory_bytes=broker.memory.used_bytes,
        memory_limit_bytes=broker.limits.max_memory_bytes,
    )


def _shortages(store: views.StoreState, totals: views.Totals) -> Iterator[Concern]:
    if not store.healthy:
        yield Concern(kind="store", text="The store is failing, so sends are refused. See the log.")
    if store.size_bytes > _NEARLY_FULL * store.limit_bytes:
        text = f"The store holds {size(store.size_bytes)} of its {size(store.limit_bytes)}."
        yield Concern(kind="store", text=text)
    if totals.memory_bytes > _NEARLY_FULL * totals.memory_limit_bytes:
        text = f"Messages fill {size(totals.memory_bytes)} of {size(totals.memory_limit_bytes)}."
        yield Concern(kind="memory", text=text)


async def _stuck_queues(caller: Caller, waiting: dict[Address, int]) -> list[Concern]:
    broker = caller.broker
    dead: dict[Address, int] = {}
    paused: dict[Address, int] = {}
    async for addresses in slices(waiting):
        for address in addresses:
            found = broker.destinations.get(address)
            if found is not None and address.kind == Kind.QUEUE:
                if broker.dead_letters.is_dead_letter_destination(address):
                    dead[address] = waiting[address]
                elif found.paused:
                    paused[address] = waiting[address]
    concerns = []
    for address, count in _largest(caller, dead):
        text = f"{address.name} holds {counted(count, 'dead letter')}."
        concerns.append(Concern(kind="dead_letters", text=text, destination=str(address)))
    for address, count in _largest(caller, paused):
        text = f"{address.name} is paused, with {counted(count, 'message')} waiting."
        concerns.append(Concern(kind="paused", text=text, destination=str(address)))
    return concerns


def _growing(caller: Caller, monitor: Monitor, waiting: dict[Address, int]) -> Iterator[Concern]:
    exists = caller.broker.destinations.get
    growth = {a: n for a, n in monitor.growth().items() if a in waiting and not a.is_temporary}
    for address, count in _largest(caller, growth):
        if exists(address):
            text = f"{address.name} gained {counted(count, 'message')} in {GROWTH_MINUTES} minutes."
            yield Concern(kind="growing", text=text, destination=str(address))


async def _long_away(caller: Caller) -> list[Concern]:
    now_ms = caller.now_ms()
    pending: dict[Subscription, int] = {}
    async for subscriptions in slices(caller.broker.subscriptions):
        for each in subscriptions:
            away = each.consumer is None and now_ms - each.last_seen_ms >= _LONG_AWAY_MS
            if away and (count := each.pending()[0]) and caller.sees(each.address):
                pending[each] = count
    return [
        Concern(
            kind="away",
            text=f"{each.client_id} / {each.name} has been away for "
            f"{span(now_ms - each.last_seen_ms)}, with {counted(pending[each], 'message')} kept.",
            destination=str(each.address),
            client_id=each.client_id,
            subscription=each.name,
        )
        for each in heapq.nlargest(_CONCERNS_OF_A_KIND, pending, key=pending.__getitem__)
    ]


def _largest(caller: Caller, counts: dict[Address, int]) -> list[tuple[Address, int]]:
    seen = ((address, count) for address, count in counts.items() if caller.sees(address))
    return heapq.nlargest(_CONCERNS_OF_A_KIND, seen, key=lambda entry: entry[1])
