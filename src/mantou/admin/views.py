"""Snapshots of the broker's state. The JSON API sends them as they are, so the fields are public.

Times are milliseconds since the epoch. Counts of traffic start at zero with the broker.
"""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar, cast

from mantou.core.model.subscription_key import NAMESPACES_BY_LABEL, SubscriptionKey

# Each has names of its own. A shared subscription has an empty client ID.
NamespaceLabel = Literal["unshared", "shared", "shared-non-durable", "mqtt-session", "mqtt-shared"]
Transport = Literal["tcp", "websocket"]

T = TypeVar("T")
U = TypeVar("U")


def namespace_of(key: SubscriptionKey) -> NamespaceLabel:
    return cast(NamespaceLabel, key.namespace.label)


def key_of(client_id: str, name: str, namespace: NamespaceLabel) -> SubscriptionKey:
    return SubscriptionKey(client_id, name, NAMESPACES_BY_LABEL[namespace])


@dataclass(slots=True)
class Page(Generic[T]):
    """Part of a list. `total` counts everything that matches the search."""

    items: list[T]
    total: int
    offset: int
    limit: int

    def holding(self, items: list[U]) -> "Page[U]":
        return Page(items, self.total, self.offset, self.limit)


@dataclass(slots=True, kw_only=True)
class Queue:
    """A queue. `pending` includes the messages that are in flight."""

    name: str
    pending: int
    pending_bytes: int
    oldest_ms: int | None
    in_flight: int
    consumers: int
    producers: int
    enqueued: int
    dispatched: int
    dequeued: int
    expired: int
    paused: bool
    dead_letters: bool
    max_bytes: int | None


@dataclass(slots=True, kw_only=True)
class Topic:
    """A topic. `stored` counts what it keeps for subscribers and retention, each message once."""

    name: str
    stored: int
    stored_bytes: int
    subscriptions: int
    offline_subscriptions: int
    in_flight: int
    consumers: int
    producers: int
    enqueued: int
    dispatched: int
    dequeued: int
    expired: int
    retention_ms: int | None
    retention_bytes: int | None
    max_bytes: int | None


@dataclass(slots=True)
class TopicFilter:
    """One of MQTT's, as its client wrote it."""

    text: str
    qos: int
    keeps_backlog: bool


@dataclass(slots=True, kw_only=True)
class Subscription:
    """A durable or shared subscription. While `upper_bound` is set, `pending` is being counted.

    `last_seen_ms` is null while it is active, and if it has never connected. A shared one has no
    `client_id`, `owner` or `connection_id`. If it is durable, programs join by its `queue`.

    MQTT's have `filters`. A session's `topic` lists those that keep a backlog, and it ends
    `expiry_s` after it was last seen, unless that is null.
    """

    client_id: str
    name: str
    namespace: NamespaceLabel
    queue: str | None
    topic: str
    filters: list[TopicFilter]
    expiry_s: int | None
    selector: str | None
    no_local: bool
    owner: str | None
    active: bool
    members: int
    connection_id: str | None
    last_seen_ms: int | None
    pending: int
    pending_bytes: int
    upper_bound: bool
    oldest_ms: int | None
    in_flight: int
    enqueued: int
    dispatched: int
    dequeued: int

    @property
    def key(self) -> SubscriptionKey:
        return key_of(self.client_id, self.name, self.namespace)


@dataclass(slots=True, kw_only=True)
class Holder:
    """Who keeps messages on disk, and what would be freed without it.

    A subscription is the one that is furthest behind of those that follow its `topic`.
    """

    kind: Literal["subscription", "retention", "queue", "scheduled", "retained"]
    destination: str | None = None
    topic: str | None = None
    client_id: str | None = None
    name: str | None = None
    namespace: NamespaceLabel | None = None
    active: bool | None = None
    last_seen_ms: int | None = None
    held_bytes: int
    freed_bytes: int


@dataclass(slots=True, kw_only=True)
class Consumer:
    """A connected consumer. One of MQTT's has `filters`, as its client wrote them.

    One of AMQP's has no prefetch, and `credit` is the link credit that it can use now.
    """

    id: str
    connection_id: str
    client_id: str | None
    user: str | None
    peer: str
    destination: str
    filters: list[str]
    subscription: str | None
    namespace: NamespaceLabel | None
    selector: str | None
    prefetch: int
    credit: int | None
    in_flight: int
    dispatched: int
    dequeued: int


@dataclass(slots=True, kw_only=True)
class Connection:
    """A connected client."""

    id: str
    client_id: str | None
    user: str | None
    peer: str
    protocol: str
    version: str
    transport: Transport
    connected_ms: int
    consumers: int
    producers: int
    in_flight: int


@dataclass(slots=True)
class ProtocolUse:
    """How many connections speak this version of a protocol."""

    protocol: str
    version: str
    transport: Transport
    connections: int


@dataclass(slots=True, kw_only=True)
class Message:
    """A stored message. `seq` addresses it; `id` is the JMSMessageID that programs see.

    Bytes are in Base64. A list cuts bodies short, and then sets `body_truncated`. `preview` is
    how the body begins, as text, if it can be read as that. `held` marks a scheduled one that
    waits for a retry, and `cause` is why a dead letter died.
    """

    seq: int
    id: str
    destination: str
    original_destination: str | None
    stored_ms: int
    timestamp_ms: int
    expiration_ms: int | None
    scheduled_ms: int | None
    size_bytes: int
    persistent: bool
    priority: int
    redeliveries: int
    in_flight: bool
    held: bool
    cause: str | None
    correlation_id: str | None
    type: str | None
    reply_to: str | None
    group_id: str | None
    group_sequence: int
    user_id: str | None
    properties: dict[str, Any]
    body_kind: Literal["none", "text", "bytes", "map", "stream", "object"]
    body: Any
    body_truncated: bool
    preview: str | None
    error: str | None


@dataclass(slots=True)
class MessagePage:
    """Messages, oldest first. Pass `next` as `after` to go on, even if `items` is empty.

    Pass `previous` as `before` to go back.
    """

    items: list[Message]
    next: int | None
    previous: int | None = None


@dataclass(slots=True)
class Retained:
    """A topic's retained message. `message` is null unless the user may read the topic."""

    topic: str
    mqtt_topic: str
    size_bytes: int
    message: Message | None


@dataclass(slots=True)
class RetainedPage:
    """Retained messages, by their topics' names. Pass `next` as `after` to go on."""

    items: list[Retained]
    next: str | None


@dataclass(slots=True)
class Schedule:
    """Scheduled messages, the next to be sent first. `total` counts all that match."""

    items: list[Message]
    total: int
    offset: int
    limit: int


@dataclass(slots=True, kw_only=True)
class Cause:
    """The dead letters of one cause and origin. `group` selects them."""

    group: str
    cause: str
    origin: str | None
    client_id: str | None
    subscription: str | None
    namespace: NamespaceLabel | None
    messages: int


@dataclass(slots=True)
class Causes:
    """Dead letters by cause. Unless `complete`, only the oldest were `examined`."""

    items: list[Cause]
    examined: int
    complete: bool


@dataclass(slots=True)
class Share:
    """What a subscription has pending in a topic."""

    client_id: str
    name: str
    messages: int
    namespace: NamespaceLabel = "unshared"


@dataclass(slots=True, kw_only=True)
class Count:
    """What a change would touch. Pass `through` to it, and it leaves what has come since.

    `in_flight` are among `messages`. `held` for a retry and `scheduled` come on top, as do
    `shared`, which are scheduled for other destinations as well, and `mirrored`, which are
    scheduled for a virtual topic that feeds this queue.
    """

    messages: int
    upper_bound: bool = False
    in_flight: int = 0
    held: int = 0
    scheduled: int = 0
    shared: int = 0
    mirrored: int = 0
    subscriptions: list[Share] = field(default_factory=list)
    through: int


@dataclass(slots=True)
class Affected:
    """How many messages were touched, and how many were left, and why those were.

    Of those deleted, consumers still had `in_flight`, and `held` waited for a retry.
    """

    messages: int
    skipped: int
    reason: str | None = None
    in_flight: int = 0
    held: int = 0


@dataclass(slots=True, kw_only=True)
class Concern:
    """Something that an operator should look at."""

    kind: Literal[
        "store", "memory", "full", "dead_letters", "growing", "away", "paused", "loss", "quarantine"
    ]
    text: str
    destination: str | None = None
    client_id: str | None = None
    subscription: str | None = None
    namespace: NamespaceLabel | None = None


@dataclass(slots=True, kw_only=True)
class Totals:
    """Figures for all that the user sees. Those that only the whole broker has may be null.

    `backlog` counts a message once, however many wait for it.
    """

    started_ms: int
    connections: int = 0
    protocols: list[ProtocolUse] = field(default_factory=list)
    consumers: int = 0
    producers: int = 0
    queues: int = 0
    topics: int = 0
    subscriptions: int = 0
    scheduled: int | None = None
    retained: int | None = None
    retained_bytes: int | None = None
    retained_limit_bytes: int | None = None
    backlog: int = 0
    backlog_upper_bound: bool = False
    enqueued: int = 0
    dequeued: int = 0
    enqueued_per_second: float | None = None
    dequeued_per_second: float | None = None
    memory_bytes: int | None = None
    memory_limit_bytes: int | None = None


@dataclass(slots=True, kw_only=True)
class StoreState:
    """Where the messages are, and how much room they take. Null is hidden from this user."""

    description: str | None = None
    healthy: bool
    damage: str | None = None  # why the broker has stopped serving, in the role "damaged"
    size_bytes: int | None = None
    limit_bytes: int | None = None
    spill_bytes: int | None = None
    spill_limit_bytes: int | None = None


@dataclass(slots=True, kw_only=True)
class Loss:
    """Messages that damage has taken. `where` is empty, or `messages` null, if nobody can tell."""

    found_ms: int
    where: str
    messages: int | None
    cause: str


@dataclass(slots=True, kw_only=True)
class Losses:
    """The losses that are not dismissed, newest first. `items` is for users who see everything.

    `messages` adds up the known counts, and `uncounted` says that one is unknown. A dismissal with
    this `through` takes these and no later ones.
    """

    count: int
    messages: int
    uncounted: bool
    quarantined: int
    through: int
    items: list[Loss]


@dataclass(slots=True, kw_only=True)
class Dismissed:
    """How many losses were dismissed, and how many are left."""

    dismissed: int
    left: int


@dataclass(slots=True, kw_only=True)
class Status:
    """The node's health. `totals` is null unless it is active."""

    name: str
    version: str
    role: str
    ready: bool
    now_ms: int
    ports: dict[str, int]
    store: StoreState
    totals: Totals | None
    attention: list[Concern]


@dataclass(slots=True, kw_only=True)
class Sample:
    """One point of the last hour."""

    time_ms: int
    enqueued_per_second: float
    dequeued_per_second: float
    backlog: int
