"""The node's health and totals, as far as the caller may know them."""

from collections import Counter
from functools import cache
from importlib import metadata

from mantou.admin import views
from mantou.admin.node import Node
from mantou.admin.service import snapshots
from mantou.admin.service.backlogs import Backlogs, backlogs
from mantou.admin.service.caller import Caller
from mantou.admin.service.concerns import concerns
from mantou.admin.service.listing import consumer_count, slices
from mantou.admin.service.monitor import Monitor
from mantou.core.model.address import Kind


@cache
def version() -> str:
    return metadata.version("mantou")


def is_healthy(node: Node) -> bool:
    return node.store.healthy and node.damage is None


def is_ready(node: Node) -> bool:
    serving = node.role == "active" and node.broker is not None
    return serving and node.store.healthy and node.store.is_held()


async def report(caller: Caller, monitor: Monitor) -> views.Status:
    node = caller.node
    limits, store = (
        node.settings.broker.limits,
        views.StoreState(healthy=is_healthy(node), damage=caller.damage),
    )
    if caller.sees_everything:
        store.description = node.store.description
    if caller.sees_totals:
        store.size_bytes, store.limit_bytes = node.store.size_bytes, limits.max_store_bytes
        store.spill_bytes = 0 if node.broker is None else node.broker.spill_bytes
        store.spill_limit_bytes = limits.max_spill_bytes
    totals, attention = None, []
    if caller.is_served:
        waiting = await backlogs(caller.broker)
        totals = await _totals(caller, monitor, waiting)
        attention = await concerns(caller, monitor, waiting.counts)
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


async def _totals(caller: Caller, monitor: Monitor, waiting: Backlogs) -> views.Totals:
    broker, totals = caller.broker, views.Totals(started_ms=caller.broker.started_ms)
    async for destinations in slices(broker.destinations):
        for each in destinations:
            if caller.sees_totals or caller.sees(each.address):
                totals.queues += each.address.kind == Kind.QUEUE
                totals.topics += each.address.kind == Kind.TOPIC and not each.address.is_advisory
                if not (caller.sees_totals or each.address.is_advisory):
                    totals.enqueued += each.enqueued
                    totals.dequeued += each.dequeued
    protocols: Counter[tuple[str, str, views.Transport]] = Counter()
    async for clients in slices(broker.clients, consumer_count):
        for client in clients:
            if caller.sees_totals or caller.owns(client):
                totals.connections += 1
                protocols[client.protocol, client.version, snapshots.transport(client)] += 1
                totals.consumers += sum(not c.spec.address.is_advisory for c in client.consumers)
                totals.producers += len(client.producers)
    totals.protocols = [views.ProtocolUse(*use, count) for use, count in sorted(protocols.items())]
    async for addresses in slices(waiting.counts):
        for address in addresses:
            if caller.sees_totals or caller.sees(address):
                totals.backlog += waiting.counts[address]
                totals.backlog_upper_bound |= address in waiting.upper_bounds
    if not caller.sees_totals:
        async for subscriptions in slices(broker.subscriptions):
            totals.subscriptions += sum(map(caller.sees_subscription, subscriptions))
        return totals
    latest = monitor.samples[-1] if monitor.samples else None
    totals.subscriptions, totals.scheduled = len(broker.subscriptions), broker.scheduler.queue.count
    totals.enqueued, totals.dequeued = broker.counters.enqueued, broker.counters.dequeued
    totals.enqueued_per_second = latest.enqueued_per_second if latest else 0.0
    totals.dequeued_per_second = latest.dequeued_per_second if latest else 0.0
    index = broker.retained.index
    totals.retained, totals.retained_bytes = index.count, index.volume
    totals.retained_limit_bytes = broker.limits.max_retained_bytes
    totals.memory_bytes = broker.memory.used_bytes
    totals.memory_limit_bytes = broker.limits.max_memory_bytes
    return totals
