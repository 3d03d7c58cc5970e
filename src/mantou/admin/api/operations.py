"""Every operation of the JSON API. Its docstring is its summary in the OpenAPI document."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, TypeVar

from mantou.admin import views
from mantou.admin.api.binding import Operation
from mantou.admin.api.shapes import (
    Clearing,
    Dismissal,
    Messages,
    NewSubscription,
    Obstacle,
    Retry,
    Seek,
    Sent,
    Sharing,
    Target,
    Transfer,
)
from mantou.admin.errors import InvalidRequest
from mantou.admin.service import SCHEDULED, Management, Selection, Source, SubscriptionKey
from mantou.admin.service.drafts import NewMessage
from mantou.admin.service.listing import Query
from mantou.admin.views import Affected, MessagePage, Page
from mantou.core.model.access import Right
from mantou.core.model.address import Address, queue, topic
from mantou.core.model.subscription_key import Namespace

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

OPERATIONS: list[Operation] = []

_DURABLE = [each for each in Namespace if each is not Namespace.SHARED_NON_DURABLE]
_PATHS = {
    Namespace.UNSHARED: "/subscriptions/{client_id}/{name}",
    Namespace.MQTT_SESSION: "/mqtt-sessions/{client_id}",
}


def _route(method: str, path: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATIONS.append(Operation(method, path, function))
        return function

    return register


def _of_subscription(
    method: str, rest: str = "", namespaces: Iterable[Namespace] = Namespace
) -> Callable[[F], F]:
    def register(function: F) -> F:
        for each in namespaces:
            start = _PATHS.get(each, f"/{each.label}-subscriptions/{{name}}")
            OPERATIONS.append(Operation(method, start + rest, function, each))
        return function

    return register


@_route("GET", "/status")
async def get_status(admin: Management) -> views.Status:
    """The role, the store, totals, and what needs attention."""
    return await admin.status()


@_route("GET", "/history")
async def get_history(admin: Management) -> list[views.Sample]:
    """Rates and backlog over the last hour."""
    return admin.history()


@_route("GET", "/holders")
async def list_holders(admin: Management) -> list[views.Holder]:
    """The subscribers, retentions, queues and scheduled messages that keep the most on disk."""
    return await admin.holders()


@_route("GET", "/losses")
async def list_losses(admin: Management) -> views.Losses:
    """The messages that damage to the store has kept from their consumers."""
    return admin.losses.report()


@_route("POST", "/losses/dismiss")
async def dismiss_losses(admin: Management, body: Dismissal) -> views.Dismissed:
    """Delete the reports of loss that a list has shown. The quarantine keeps its messages."""
    return await admin.losses.dismiss(body.through)


@_route("GET", "/queues")
async def list_queues(admin: Management, query: Query) -> Page[views.Queue]:
    """List queues."""
    return await admin.destinations.queues(query)


@_route("GET", "/queues/{name}")
async def get_queue(admin: Management, name: str) -> views.Queue:
    """Describe a queue."""
    return await admin.destinations.queue(name)


@_route("PUT", "/queues/{name}")
async def create_queue(admin: Management, name: str) -> views.Queue:
    """Create a queue, unless it exists."""
    await admin.destinations.create(queue(name))
    return await admin.destinations.queue(name)


@_route("DELETE", "/queues/{name}")
async def delete_queue(admin: Management, name: str, through: int | None = None) -> None:
    """Delete a queue and its messages, held and scheduled ones too."""
    await admin.destinations.delete(queue(name), through)


@_route("GET", "/queues/{name}/obstacle")
async def get_queue_obstacle(admin: Management, name: str) -> Obstacle:
    """Say why a deletion of the queue would be refused now."""
    return Obstacle(admin.destinations.obstacle(queue(name)))


@_route("GET", "/queues/{name}/missing")
async def list_missing_queues(admin: Management, name: str) -> list[str]:
    """What a send to this name would create. A name that is forwarded needs no queue."""
    admin.caller.require(Right.WRITE, queue(name))
    return [str(each) for each in admin.destinations.would_create(queue(name))]


@_route("GET", "/queues/{name}/count")
async def count_queue(
    admin: Management, name: str, selector: str = "", group: str = ""
) -> views.Count:
    """Count what a purge, a move or a deletion would touch."""
    return await admin.counts.of(queue(name), Selection(selector, group))


@_route("GET", "/queues/{name}/causes")
async def list_causes(admin: Management, name: str) -> views.Causes:
    """Group a queue's dead letters by cause and origin."""
    return await admin.browsing.causes(queue(name))


@_route("POST", "/queues/{name}/pause")
async def pause_queue(admin: Management, name: str) -> None:
    """Stop delivering a queue's messages. Sends still succeed."""
    await admin.destinations.set_paused(name, True)


@_route("POST", "/queues/{name}/resume")
async def resume_queue(admin: Management, name: str) -> None:
    """Deliver a paused queue's messages again."""
    await admin.destinations.set_paused(name, False)


@_route("POST", "/queues/{name}/purge")
async def purge_queue(admin: Management, name: str, body: Messages) -> Affected:
    """Delete a queue's messages."""
    return await admin.messages.delete(queue(name), body.selection)


@_route("POST", "/queues/{name}/move")
async def move_messages(admin: Management, name: str, body: Transfer) -> Affected:
    """Move a queue's messages to another destination."""
    return await admin.messages.move(queue(name), body.selection, body.address)


@_route("POST", "/queues/{name}/copy")
async def copy_messages(admin: Management, name: str, body: Transfer) -> Affected:
    """Copy a queue's messages to another destination."""
    return await admin.messages.copy(queue(name), body.selection, body.address)


@_route("POST", "/queues/{name}/retry")
async def retry_messages(admin: Management, name: str, body: Retry) -> Affected:
    """Send dead letters back to the queue or subscriber that they came from."""
    return await admin.messages.retry(queue(name), body.selection, body.key)


@_route("GET", "/queues/{name}/messages")
async def browse_queue(
    admin: Management,
    name: str,
    selector: str = "",
    group: str = "",
    after: int = 0,
    before: int = 0,
    limit: int = 50,
) -> MessagePage:
    """Read a queue's messages without consuming them."""
    return await _browse(
        admin, queue(name), Selection(selector.strip(), group), after, before, limit
    )


@_route("POST", "/queues/{name}/messages")
async def send_to_queue(admin: Management, name: str, body: NewMessage) -> Sent:
    """Send a message. A persistent one is on disk when the reply comes."""
    return await _send(admin, queue(name), body)


@_route("GET", "/queues/{name}/messages/{seq}")
async def get_message(admin: Management, name: str, seq: int) -> views.Message:
    """Read one message in full."""
    return await admin.messages.get(queue(name), seq)


@_route("GET", "/queues/{name}/messages/{seq}/body")
async def get_message_body(admin: Management, name: str, seq: int) -> bytes:
    """Download a message's body."""
    return await admin.messages.body(queue(name), seq)


@_route("DELETE", "/queues/{name}/messages/{seq}")
async def delete_message(admin: Management, name: str, seq: int) -> None:
    """Delete one message."""
    await admin.messages.delete(queue(name), seq)


@_route("POST", "/queues/{name}/messages/{seq}/move")
async def move_message(admin: Management, name: str, seq: int, body: Target) -> None:
    """Move one message to another destination."""
    await admin.messages.move(queue(name), seq, body.address)


@_route("POST", "/queues/{name}/messages/{seq}/copy")
async def copy_message(admin: Management, name: str, seq: int, body: Target) -> None:
    """Copy one message to another destination."""
    await admin.messages.copy(queue(name), seq, body.address)


@_route("POST", "/queues/{name}/messages/{seq}/retry")
async def retry_message(admin: Management, name: str, seq: int) -> None:
    """Send one dead letter back to the queue or subscriber that it came from."""
    await admin.messages.retry(queue(name), seq)


@_route("GET", "/topics")
async def list_topics(admin: Management, query: Query) -> Page[views.Topic]:
    """List topics."""
    return await admin.destinations.topics(query)


@_route("GET", "/topics/{name}")
async def get_topic(admin: Management, name: str) -> views.Topic:
    """Describe a topic."""
    return admin.destinations.topic(name)


@_route("PUT", "/topics/{name}")
async def create_topic(admin: Management, name: str) -> views.Topic:
    """Create a topic, unless it exists."""
    await admin.destinations.create(topic(name))
    return admin.destinations.topic(name)


@_route("DELETE", "/topics/{name}")
async def delete_topic(admin: Management, name: str, through: int | None = None) -> None:
    """Delete a topic and the messages that it keeps, scheduled ones too."""
    await admin.destinations.delete(topic(name), through)


@_route("GET", "/topics/{name}/obstacle")
async def get_topic_obstacle(admin: Management, name: str) -> Obstacle:
    """Say why a deletion of the topic would be refused now."""
    return Obstacle(admin.destinations.obstacle(topic(name)))


@_route("GET", "/topics/{name}/count")
async def count_topic(admin: Management, name: str) -> views.Count:
    """Count what deleting a topic would take, and from whom."""
    return await admin.counts.of(topic(name))


@_route("POST", "/topics/{name}/messages")
async def send_to_topic(admin: Management, name: str, body: NewMessage) -> Sent:
    """Publish a message. A persistent one is on disk when the reply comes."""
    return await _send(admin, topic(name), body)


@_route("GET", "/topics/{name}/retained")
async def get_retained(admin: Management, name: str) -> views.Message:
    """Read a topic's retained message in full. The topic need not be open."""
    return await admin.retained.get(name)


@_route("GET", "/topics/{name}/retained/body")
async def get_retained_body(admin: Management, name: str) -> bytes:
    """Download a retained message's body."""
    return await admin.retained.body(name)


@_route("GET", "/retained")
async def list_retained(
    admin: Management, topic: str = ">", after: str = "", limit: int = 50
) -> views.RetainedPage:
    """List retained messages: all, or those of a topic or a wildcard."""
    return await admin.retained.page(topic, after, limit)


@_route("GET", "/retained/count")
async def count_retained(admin: Management, topic: str = ">") -> views.Count:
    """Count the retained messages of a topic or a wildcard."""
    return await admin.retained.count(topic)


@_route("POST", "/retained/clear")
async def clear_retained(admin: Management, body: Clearing) -> Affected:
    """Delete the retained messages of a topic or a wildcard. No subscriber is told."""
    return await admin.retained.clear(body.topic, body.through)


@_route("GET", "/subscriptions")
async def list_subscriptions(
    admin: Management,
    query: Query,
    topic: str = "",
    state: Literal["all", "active", "offline"] = "all",
) -> Page[views.Subscription]:
    """List durable and shared subscriptions, and persistent MQTT sessions."""
    return await admin.subscriptions.page(query, topic=topic, state=state)


@_of_subscription("GET")
async def get_subscription(admin: Management, key: SubscriptionKey) -> views.Subscription:
    """Describe a subscription."""
    return await admin.subscriptions.get(key)


@_of_subscription("PUT", namespaces=[Namespace.UNSHARED, Namespace.SHARED])
async def create_subscription(
    admin: Management, key: SubscriptionKey, body: NewSubscription
) -> views.Subscription:
    """Create a durable subscription. One that exists with other settings is a conflict."""
    await admin.subscriptions.create(key, body.topic, body.selector, body.owner)
    return await admin.subscriptions.get(key)


@_of_subscription("DELETE", namespaces=_DURABLE)
async def delete_subscription(
    admin: Management, key: SubscriptionKey, through: int | None = None
) -> None:
    """Delete an offline subscription and its backlog."""
    await admin.subscriptions.delete(key, through)


@_of_subscription("POST", "/share", [Namespace.UNSHARED])
async def share_subscription(
    admin: Management, key: SubscriptionKey, body: Sharing
) -> views.Subscription:
    """Turn an offline subscription into a shared one, with its backlog."""
    shared = await admin.subscriptions.share(key, body.name, body.through)
    return await admin.subscriptions.get(shared)


@_of_subscription("GET", "/members")
async def list_members(
    admin: Management, key: SubscriptionKey, query: Query
) -> Page[views.Consumer]:
    """List a subscription's consumers."""
    return await admin.connections.consumers(query, of=key)


@_of_subscription("GET", "/count")
async def count_backlog(admin: Management, key: SubscriptionKey, to: str = "end") -> views.Count:
    """Count the pending messages that a seek would skip."""
    return await admin.counts.skipped_by(key, to)


@_of_subscription("POST", "/seek")
async def seek_subscription(
    admin: Management, key: SubscriptionKey, body: Seek
) -> views.Subscription:
    """Rewind a subscription to the start or to a time, or skip its backlog."""
    await admin.subscriptions.seek(key, body.to, body.through)
    return await admin.subscriptions.get(key)


@_of_subscription("POST", "/move", _DURABLE)
async def move_backlog(admin: Management, key: SubscriptionKey, body: Transfer) -> Affected:
    """Move an offline subscription's pending messages to another destination."""
    return await admin.messages.move(key, body.selection, body.address)


@_of_subscription("POST", "/copy")
async def copy_backlog(admin: Management, key: SubscriptionKey, body: Transfer) -> Affected:
    """Copy a subscription's pending messages to another destination."""
    return await admin.messages.copy(key, body.selection, body.address)


@_of_subscription("GET", "/messages")
async def browse_subscription(
    admin: Management,
    key: SubscriptionKey,
    selector: str = "",
    after: int = 0,
    before: int = 0,
    limit: int = 50,
) -> MessagePage:
    """Read a subscription's pending messages without consuming them."""
    return await _browse(admin, key, Selection(selector.strip()), after, before, limit)


@_of_subscription("GET", "/messages/{seq}")
async def get_pending_message(admin: Management, key: SubscriptionKey, seq: int) -> views.Message:
    """Read one pending message in full."""
    return await admin.messages.get(key, seq)


@_of_subscription("GET", "/messages/{seq}/body")
async def get_pending_body(admin: Management, key: SubscriptionKey, seq: int) -> bytes:
    """Download a pending message's body."""
    return await admin.messages.body(key, seq)


@_route("GET", "/connections")
async def list_connections(admin: Management, query: Query) -> Page[views.Connection]:
    """List connected clients."""
    return await admin.connections.page(query)


@_route("GET", "/connections/{id}")
async def get_connection(admin: Management, id: str) -> views.Connection:
    """Describe a connection."""
    return admin.connections.get(id)


@_route("DELETE", "/connections/{id}")
async def close_connection(admin: Management, id: str) -> None:
    """Close a connection. Its unacknowledged messages are delivered again."""
    admin.connections.close(id)


@_route("GET", "/consumers")
async def list_consumers(
    admin: Management, query: Query, connection_id: str = "", destination: str = ""
) -> Page[views.Consumer]:
    """List consumers: all, one connection's, or those of a `queue://` or `topic://` address."""
    address = Address.parse(destination) if destination else None
    return await admin.connections.consumers(query, connection_id=connection_id, of=address)


@_route("GET", "/scheduled")
async def browse_scheduled(
    admin: Management, selector: str = "", after: int = 0, limit: int = 50
) -> MessagePage:
    """List the messages that wait for their time."""
    return await admin.browsing.after(SCHEDULED, Selection(selector.strip()), after, limit)


@_route("GET", "/scheduled/due")
async def list_due(
    admin: Management, selector: str = "", offset: int = 0, limit: int = 50
) -> views.Schedule:
    """List scheduled messages by their time, the next first, with a total."""
    return await admin.browsing.scheduled(Selection(selector.strip()), offset, limit)


@_route("GET", "/scheduled/{seq}")
async def get_scheduled(admin: Management, seq: int) -> views.Message:
    """Read one scheduled message in full."""
    return await admin.messages.get(SCHEDULED, seq)


@_route("GET", "/scheduled/{seq}/body")
async def get_scheduled_body(admin: Management, seq: int) -> bytes:
    """Download a scheduled message's body."""
    return await admin.messages.body(SCHEDULED, seq)


@_route("DELETE", "/scheduled/{seq}")
async def delete_scheduled(admin: Management, seq: int) -> None:
    """Cancel a scheduled message and its repeats."""
    await admin.messages.delete(SCHEDULED, seq)


async def _send(admin: Management, address: Address, draft: NewMessage) -> Sent:
    now_ms = admin.now_ms()
    return Sent(await admin.messages.send(address, draft), draft.warning(), draft.due_ms(now_ms))


async def _browse(
    admin: Management, source: Source, selection: Selection, after: int, before: int, limit: int
) -> MessagePage:
    if after and before:
        raise InvalidRequest("Give after or before, not both.")
    if before:
        return await admin.browsing.before(source, selection, before, limit)
    return await admin.browsing.after(source, selection, after, limit)
