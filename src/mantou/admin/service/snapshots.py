"""Describe the core's objects as views. Only counters are read, never the store."""

import base64
import codecs
import json
import math
from collections.abc import Iterable
from functools import cache
from typing import Any

from mantou.admin import causes, views
from mantou.admin.service.caller import Caller
from mantou.admin.service.listing import slices, subscriber_count
from mantou.admin.service.sources import listed, shown_topic
from mantou.core.delivery.consumer import Consumer
from mantou.core.destinations import backlog, dead_letter_headers
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic
from mantou.core.model.address import Address
from mantou.core.model.content import BodyKind, Float, Value
from mantou.core.model.errors import BrokerError
from mantou.core.model.mqtt_names import filter_of
from mantou.core.mqtt.filters import SHARE_PREFIX
from mantou.core.mqtt.session import NEVER, Session
from mantou.core.persistence.log import Message
from mantou.core.persistence.storage import SCHEDULER_ID
from mantou.core.publishing import job_headers
from mantou.core.sessions.client import Client

PREVIEW_LENGTH = 300
# A list does not decode a message larger than this just to show how it begins.
_MAX_PREVIEWED_BYTES = 1024 * 1024


def queue(queue: Queue, oldest_ms: int | None = None) -> views.Queue:
    return views.Queue(
        name=queue.address.name,
        pending=queue.count,
        pending_bytes=queue.volume,
        oldest_ms=oldest_ms,
        in_flight=queue.in_flight,
        consumers=len(queue.consumers),
        producers=queue.producer_count,
        enqueued=queue.enqueued,
        dispatched=queue.dispatched,
        dequeued=queue.dequeued,
        expired=queue.expired,
        paused=queue.paused,
        dead_letters=dead_letter_headers.is_dead_letter_destination(
            queue.context.delivery.settings.now, queue.address
        ),
        max_bytes=queue.policy.max_bytes,
    )


def as_queue(shared: Subscription, name: str, oldest_ms: int | None) -> views.Queue:
    """A shared one, for what knows only queues."""
    view = subscription(shared)
    return views.Queue(
        name=name,
        pending=view.pending,
        pending_bytes=view.pending_bytes,
        oldest_ms=oldest_ms,
        in_flight=view.in_flight,
        consumers=view.members,
        producers=0,
        enqueued=view.enqueued,
        dispatched=view.dispatched,
        dequeued=view.enqueued - view.pending,  # A queue's counts all that has left it.
        expired=shared.expired,
        paused=False,
        dead_letters=False,
        max_bytes=None,
    )


def topic(topic: Topic, caller: Caller | None = None) -> views.Topic:
    consumers, subscriptions = topic.active_consumers(), list(topic.subscriptions)
    # A wildcard's subscriber can be hidden from a user, though this topic is not.
    if caller is not None and not caller.sees_totals:
        sees = cache(caller.sees)  # Many subscribers follow the same few names.
        consumers = [
            each
            for each in consumers
            if sees(each.spec.address) or (each.topic_filters and caller.sees_consumer(each))
        ]
        subscriptions = [
            each
            for each in subscriptions
            if sees(each.address) or (each.key.is_mqtt and caller.sees_topics_of(each))
        ]
    return views.Topic(
        name=topic.address.name,
        stored=topic.count,
        stored_bytes=topic.volume,
        subscriptions=len(subscriptions),
        offline_subscriptions=len(subscriptions)
        - len({each.subscription for each in consumers} - {None}),
        in_flight=sum(each.in_flight_from(topic) for each in consumers),
        consumers=len(consumers),
        producers=topic.producer_count,
        enqueued=topic.enqueued,
        dispatched=topic.dispatched,
        dequeued=topic.dequeued,
        expired=topic.expired,
        retention_ms=topic.policy.retention_ms,
        retention_bytes=topic.policy.retention_bytes,
        max_bytes=topic.policy.max_bytes,
    )


async def topics(many: Iterable[Topic], caller: Caller) -> list[views.Topic]:
    return [topic(each, caller) async for part in slices(many, subscriber_count) for each in part]


def subscription(
    subscription: Subscription, oldest_ms: int | None = None, session: Session | None = None
) -> views.Subscription:
    consumers, selector = subscription.consumers, subscription.selector
    pending, pending_bytes = subscription.pending()
    key = subscription.key
    has_queue = key.is_shared and key.is_durable and not key.is_mqtt
    return views.Subscription(
        client_id=subscription.client_id,
        name=subscription.name,
        namespace=views.namespace_of(key),
        queue=key.queue_on(subscription.address).name if has_queue else None,
        topic=shown_topic(subscription).name,
        filters=filters(subscription, session),
        expiry_s=None if session is None or session.expiry_s == NEVER else session.expiry_s,
        selector=selector.expression if selector else None,
        no_local=subscription.no_local,
        owner=subscription.owner_name or None,
        active=subscription.is_connected,
        members=len(consumers),
        connection_id=consumers[0].client.connection_id
        if consumers and not key.is_shared
        else None,
        last_seen_ms=last_seen_ms(subscription),
        pending=pending,
        pending_bytes=pending_bytes,
        upper_bound=not subscription.is_counted,
        oldest_ms=oldest_ms,
        in_flight=sum(len(each.in_flight) for each in consumers),
        enqueued=pending + subscription.dequeued + subscription.expired + subscription.skipped,
        dispatched=subscription.dispatched,
        dequeued=subscription.dequeued,
    )


def filters(subscription: Subscription, session: Session | None) -> list[views.TopicFilter]:
    if session is not None:
        return [views.TopicFilter(e.text, e.qos, e.is_durable) for e in session.filters.values()]
    is_group = subscription.key.is_mqtt and subscription.is_shared
    return [views.TopicFilter(SHARE_PREFIX + subscription.name, 1, True)] * is_group


def last_seen_ms(subscription: Subscription) -> int | None:
    is_away = subscription.has_connected and not subscription.is_connected
    return subscription.last_seen_ms if is_away else None


def consumer(consumer: Consumer) -> views.Consumer:
    # Not by its spec, in which a member may have the name from before a conversion.
    owner = consumer.subscription.owner if consumer.subscription else None
    key = owner.key if isinstance(owner, Subscription) else None
    return views.Consumer(
        id=consumer.spec.id,
        connection_id=consumer.client.connection_id,
        client_id=consumer.client.client_id,
        user=consumer.client.user.name if consumer.client.user else None,
        peer=consumer.client.peer.name,
        destination=str(destination_of(consumer)),
        filters=[] if consumer.topic_filters is None else sorted(map(filter_of, consumer.names)),
        subscription=key.name if key else None,
        namespace=views.namespace_of(key) if key else None,
        selector=consumer.selector.expression if consumer.selector else None,
        prefetch=consumer.prefetch,
        credit=max(consumer.wanted, 0) if consumer.client.protocol == "amqp" else None,
        in_flight=len(consumer.in_flight),
        dispatched=consumer.dispatched,
        dequeued=consumer.dequeued + consumer.rejected,
    )


def destination_of(consumer: Consumer) -> Address:
    return consumer.spec.address if consumer.topic_filters is None else listed(consumer.names)


def transport(client: Client) -> views.Transport:
    return "websocket" if client.is_websocket else "tcp"


def connection(client: Client) -> views.Connection:
    consumers = program_consumers(client)
    return views.Connection(
        id=client.connection_id,
        client_id=client.client_id,
        user=client.user.name if client.user else None,
        peer=client.peer.name,
        protocol=client.protocol,
        version=client.version,
        transport=transport(client),
        connected_ms=client.connected_ms,
        consumers=len(consumers),
        producers=len(client.producers),
        in_flight=sum(len(each.in_flight) for each in consumers),
    )


def program_consumers(client: Client) -> list[Consumer]:
    """All but the one that the Java client opens for itself, to hear of temporary destinations."""
    return [
        each
        for each in client.consumers
        if not (each.spec.address.is_advisory and ".Advisory.Temp" in each.spec.address.name)
    ]


def message(holder: Queue | Subscription, message: Message, *, whole: bool) -> views.Message:
    content = message.content
    value, truncated, error = None, False, None
    try:
        value, truncated = (content.body.read(), False) if whole else _beginning(message)
    except BrokerError as problem:
        error = str(problem)
    is_job = holder.id == SCHEDULER_ID
    origin = content.original_destination
    return views.Message(
        seq=job_headers.number(message) if is_job else message.seq,
        id=content.message_id,
        destination=str(content.destination),
        original_destination=str(origin) if origin else None,
        stored_ms=message.stored_ms,
        timestamp_ms=content.timestamp_ms,
        expiration_ms=content.expiration_ms or None,
        scheduled_ms=message.due_ms if is_job else None,
        size_bytes=len(message.payload),
        persistent=content.persistent,
        priority=content.priority,
        redeliveries=backlog.redeliveries(holder, message),
        in_flight=is_in_flight(holder, message),
        held=is_job and job_headers.is_held(message),
        cause=causes.summary(content),
        correlation_id=content.correlation_id,
        type=content.type,
        reply_to=str(content.reply_to) if content.reply_to else None,
        group_id=content.group_id,
        group_sequence=content.group_sequence,
        user_id=content.user_id,
        properties=plain(content.properties),
        body_kind=content.body.kind.value,
        body=plain(value),
        preview=None if content.body.kind is BodyKind.OBJECT else _preview(value),
        body_truncated=truncated,
        error=error,
    )


def is_in_flight(holder: Queue | Subscription, message: Message) -> bool:
    log, seq = message.log, message.seq
    if isinstance(holder, Queue):
        return holder.id != SCHEDULER_ID and holder.is_in_flight(message.ref)
    return holder.acks(log).is_in_flight(seq)


def plain(value: Value) -> Any:
    """A value as JSON can hold it: bytes in Base64, and NaN and the infinities by name."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Float):
        return value.as_written()
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    return value


def _beginning(message: Message) -> tuple[Value, bool]:
    body, size = message.content.body, len(message.payload)
    is_structured = body.kind in (BodyKind.MAP, BodyKind.STREAM)
    if size > (16 * PREVIEW_LENGTH if is_structured else _MAX_PREVIEWED_BYTES):
        return None, True
    value = body.read()
    if isinstance(value, str | bytes):
        return value[:PREVIEW_LENGTH], len(value) > PREVIEW_LENGTH
    return value, False


def _preview(value: Value) -> str | None:
    if isinstance(value, dict | list):
        value = json.dumps(plain(value), ensure_ascii=False)
    elif isinstance(value, bytes):
        value = as_text(value[:PREVIEW_LENGTH], is_whole=False)
    return value[:PREVIEW_LENGTH] if isinstance(value, str) else None


def as_text(raw: bytes, *, is_whole: bool = True) -> str | None:
    """None unless the bytes are text in UTF-8, as JSON from STOMP clients often is."""
    try:
        return None if b"\0" in raw else codecs.utf_8_decode(raw, "strict", is_whole)[0]
    except UnicodeDecodeError:
        return None
