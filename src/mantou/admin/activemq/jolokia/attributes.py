"""What can be read from each kind of MBean. A figure that Mantou does not keep is left out."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from mantou.admin import views
from mantou.admin.activemq.jolokia import beans
from mantou.admin.activemq.jolokia.beans import Bean, BeanKind, reference
from mantou.admin.activemq.jolokia.errors import NoSuchAttribute
from mantou.admin.errors import NotActive
from mantou.admin.formats import span
from mantou.admin.service import Management
from mantou.core.model.address import Address, Kind

# Gets the service and the bean's view, and returns a value or something to await.
Getter = Callable[[Management, Any], Any]


async def read(admin: Management, bean: Bean, attribute: str) -> Any:
    if attribute not in ATTRIBUTES[bean.kind]:
        raise NoSuchAttribute(f"No such attribute: {attribute}")
    value = ATTRIBUTES[bean.kind][attribute](admin, bean.view)
    return await value if inspect.isawaitable(value) else value


def _field(name: str) -> Getter:
    return lambda admin, view: getattr(view, name)


def _totals(status: views.Status) -> views.Totals:
    if status.totals is None:
        raise NotActive("This broker is not active, so it has no figures.")
    return status.totals


def _total(name: str) -> Getter:
    return lambda admin, status: getattr(_totals(status), name)


def _percent(used: int | None, limit: int | None) -> int | None:
    return None if used is None or limit is None else used * 100 // limit


def health(admin: Management, status: views.Status) -> str:
    problems = [each.text for each in status.attention if each.kind in ("store", "memory")]
    return f"Getting Worried {{{' '.join(problems)}}}" if problems else "Good"


async def _messages_in_queues(admin: Management, status: views.Status) -> int:
    return sum([each.pending async for each in admin.destinations.every_queue()])


async def _queues(admin: Management, status: views.Status) -> list[object]:
    return [
        reference(beans.destination_keys(admin, Address(Kind.QUEUE, each.name)))
        async for each in admin.destinations.every_queue()
    ]


async def _topics(admin: Management, status: views.Status) -> list[object]:
    return [
        reference(beans.destination_keys(admin, Address(Kind.TOPIC, each.name)))
        async for each in admin.destinations.every_topic()
    ]


async def _durables(active: bool, admin: Management, status: views.Status) -> list[object]:
    durables = beans.durables(admin)
    return [reference(each.keys) async for each in durables if each.view.active == active]


def _is_durable(consumer: views.Consumer) -> bool:
    return consumer.namespace not in (None, "shared-non-durable")


async def _consumers(kind: Kind, admin: Management, status: views.Status) -> list[object]:
    return [
        reference(beans.consumer_keys(admin, each))
        async for each in admin.connections.every_consumer()
        if not _is_durable(each) and Address.parse(each.destination).kind == kind
    ]


async def _subscriptions(kind: Kind, admin: Management, view: Any) -> list[object]:
    found: list[object] = [
        reference(beans.consumer_keys(admin, each))
        async for each in admin.connections.every_consumer(Address(kind, view.name))
        if kind == Kind.QUEUE or not _is_durable(each)
    ]
    if kind == Kind.TOPIC:
        found += [reference(each.keys) async for each in beans.durables(admin, view.name)]
    return found


def _destination(kind: Kind) -> dict[str, Getter]:
    def memory(admin: Management, view: Any) -> tuple[int, int]:
        return admin.destinations.memory(Address(kind, view.name))

    return {
        "Name": _field("name"),
        "EnqueueCount": _field("enqueued"),
        "DispatchCount": _field("dispatched"),
        "DequeueCount": _field("dequeued"),
        "ExpiredCount": _field("expired"),
        "ConsumerCount": _field("consumers"),
        "ProducerCount": _field("producers"),
        "InFlightCount": _field("in_flight"),
        "MemoryUsageByteCount": lambda admin, view: memory(admin, view)[0],
        "MemoryLimit": lambda admin, view: memory(admin, view)[1],
        "MemoryPercentUsage": lambda admin, view: _percent(*memory(admin, view)),
        "Subscriptions": partial(_subscriptions, kind),
    }


_SUBSCRIBER: dict[str, Getter] = {
    "Selector": _field("selector"),
    "DispatchedQueueSize": _field("in_flight"),
    "MessageCountAwaitingAcknowledge": _field("in_flight"),
    "DispatchedCounter": _field("dispatched"),
    "DequeueCounter": _field("dequeued"),
    "ConnectionId": lambda admin, view: view.connection_id or "NOTSET",
}

ATTRIBUTES: dict[BeanKind, dict[str, Getter]] = {
    "broker": {
        "BrokerName": _field("name"),
        "BrokerVersion": _field("version"),
        "BrokerId": lambda admin, status: admin.caller.broker.id,
        "Slave": lambda admin, status: status.role != "active",
        "Persistent": lambda admin, status: admin.node.settings.store != "memory:",
        "Uptime": lambda admin, status: span(status.now_ms - _totals(status).started_ms),
        "UptimeMillis": lambda admin, status: status.now_ms - _totals(status).started_ms,
        "CurrentConnectionsCount": _total("connections"),
        "TotalConsumerCount": _total("consumers"),
        "TotalProducerCount": _total("producers"),
        "TotalMessageCount": _messages_in_queues,
        "TotalEnqueueCount": _total("enqueued"),
        "TotalDequeueCount": _total("dequeued"),
        "MemoryLimit": _total("memory_limit_bytes"),
        "MemoryPercentUsage": lambda admin, status: _percent(
            _totals(status).memory_bytes, _totals(status).memory_limit_bytes
        ),
        "StoreLimit": lambda admin, status: status.store.limit_bytes,
        "StorePercentUsage": lambda admin, status: _percent(
            status.store.size_bytes, status.store.limit_bytes
        ),
        "TempLimit": lambda admin, status: status.store.spill_limit_bytes,
        "TempPercentUsage": lambda admin, status: _percent(
            status.store.spill_bytes, status.store.spill_limit_bytes
        ),
        "Queues": _queues,
        "Topics": _topics,
        "DurableTopicSubscribers": partial(_durables, True),
        "InactiveDurableTopicSubscribers": partial(_durables, False),
        "QueueSubscribers": partial(_consumers, Kind.QUEUE),
        "TopicSubscribers": partial(_consumers, Kind.TOPIC),
    },
    "health": {"CurrentStatus": health},
    "scheduler": {"ScheduledMessageCount": _total("scheduled")},
    "queue": {
        **_destination(Kind.QUEUE),
        "QueueSize": _field("pending"),
        "StoreMessageSize": _field("pending_bytes"),
        "Paused": _field("paused"),
        "DLQ": _field("dead_letters"),
    },
    "topic": {
        **_destination(Kind.TOPIC),
        # As in ActiveMQ, a topic has no size, and its offline subscribers count as consumers.
        "QueueSize": lambda admin, view: 0,
        "ConsumerCount": lambda admin, view: view.consumers + view.offline_subscriptions,
        "StoreMessageSize": _field("stored_bytes"),
    },
    "consumer": {
        **_SUBSCRIBER,
        "DestinationName": lambda admin, view: Address.parse(view.destination).name,
        "DestinationQueue": lambda admin, view: Address.parse(view.destination).is_queue,
        "DestinationTopic": lambda admin, view: not Address.parse(view.destination).is_queue,
        "Active": lambda admin, view: True,
        "ClientId": lambda admin, view: view.client_id or view.connection_id,
        "Durable": lambda admin, view: _is_durable(view),
        "PrefetchSize": lambda admin, view: view.credit or view.prefetch,
    },
    "durable": {
        **_SUBSCRIBER,
        "ClientId": _field("client_id"),
        "Shared": lambda admin, view: view.key.is_shared,
        "ConsumerCount": _field("members"),
        "SubscriptionName": _field("name"),
        "DestinationName": _field("topic"),
        "DestinationQueue": lambda admin, view: False,
        "DestinationTopic": lambda admin, view: True,
        "Active": _field("active"),
        "Durable": lambda admin, view: True,
        "NoLocal": _field("no_local"),
        "UserName": _field("owner"),
        "PendingQueueSize": lambda admin, view: max(0, view.pending - view.in_flight),
        "EnqueueCounter": _field("enqueued"),
    },
}
