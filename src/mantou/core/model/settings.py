"""The settings that shape the core: limits, policies for destinations, and virtual routes."""

import re
from dataclasses import dataclass, field

from mantou.core.model.address import Address, Kind, queue, topic

KB = 1024
MB = 1024 * KB
GB = 1024 * MB


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """A bound on everything that a client can grow. A refusal names the field."""

    max_frame_bytes: int = 100 * MB
    max_login_frame_bytes: int = 64 * KB
    login_timeout_ms: int = 10_000
    # How long a frame that has begun may take for each further megabyte.
    frame_timeout_ms: int = 60_000
    max_headers: int = 1_000
    max_header_bytes: int = 64 * KB
    max_property_depth: int = 32
    max_decompressed_bytes: int = 100 * MB
    max_selector_length: int = 64 * KB
    max_selector_depth: int = 100
    max_name_length: int = 1_024
    max_connections: int = 20_000
    max_consumers_per_connection: int = 20_000
    max_producers_per_connection: int = 20_000
    max_subscriptions: int = 200_000
    max_destinations: int = 100_000
    max_transactions_per_connection: int = 1_000
    max_prepared_transactions: int = 10_000
    max_transaction_messages: int = 200_000
    max_transaction_bytes: int = 512 * MB
    max_scheduled_messages: int = 10_000_000
    max_schedule_repeats: int = 1_000
    max_remembered_producers: int = 10_000
    max_message_groups: int = 65_536
    # What may wait for a non-durable subscriber, in memory and in the spill.
    max_slow_subscriber_bytes: int = 1 * GB
    max_store_bytes: int = 100 * GB
    max_retained_bytes: int = 10 * GB
    max_spill_bytes: int = 50 * GB
    # Messages held in memory, all told: open transactions, blocked sends, slow subscribers.
    max_memory_bytes: int = 1 * GB


@dataclass(frozen=True, slots=True, kw_only=True)
class DeadLetterPolicy:
    discard: bool = False
    shared: Address = field(default=queue("ActiveMQ.DLQ"))
    # One dead-letter destination for each source: prefix + name + suffix.
    individual: bool = False
    queue_prefix: str = "ActiveMQ.DLQ.Queue."
    queue_suffix: str = ""
    topic_prefix: str = "ActiveMQ.DLQ.Topic."
    topic_suffix: str = ""
    use_queue_for_queues: bool = True
    use_queue_for_topics: bool = True
    per_subscriber: bool = False
    process_expired: bool = True
    process_non_persistent: bool = False
    expiration_ms: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class RedeliveryPolicy:
    """Further attempts that the broker makes before it dead-letters a rejected message."""

    max_redeliveries: int = 6  # -1: no limit
    initial_delay_ms: int = 1_000
    delay_ms: int = 1_000
    backoff_multiplier: float = 1.0
    max_delay_ms: int | None = None
    jitter: float = 0.0  # a fraction of the delay, either way
    dead_letter_when_exhausted: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """How one destination behaves."""

    prioritized: bool = False
    use_consumer_priority: bool = True
    all_consumers_exclusive: bool = False
    always_retroactive: bool = False
    # An advisory about a message holds its body too.
    advisory_bodies: bool = False
    # What a program has taken, and not yet acknowledged or committed, leaves its prefetch.
    prefetch_extension: bool = True
    # Each replaces the client's prefetch, if the client asked for its own default.
    queue_prefetch: int | None = None
    browser_prefetch: int | None = None
    topic_prefetch: int | None = None
    durable_prefetch: int | None = None
    # Non-persistent messages beyond this spill to disk.
    memory_bytes: int = 32 * MB
    # A backlog beyond this makes the destination full.
    max_bytes: int | None = None
    # How long a send to a full destination waits before it is refused. None: for ever.
    full_timeout_ms: int | None = 0
    # A non-durable subscriber loses its oldest waiting message beyond its prefetch and this many,
    pending_limit: int | None = None
    # or else beyond its prefetch and this share of it.
    pending_share: float | None = None
    # Delete the destination once it has been empty and unused for this long.
    inactive_timeout_ms: int | None = None
    # Keep a topic's acknowledged messages, so that subscriptions can be rewound.
    retention_ms: int | None = None
    retention_bytes: int | None = None
    dead_letters: DeadLetterPolicy = DeadLetterPolicy()

    def pending_limit_for(self, prefetch: int) -> int | None:
        if self.pending_limit is None and self.pending_share is not None:
            return int(self.pending_share * prefetch)
        return self.pending_limit


@dataclass(frozen=True, slots=True, kw_only=True)
class VirtualTopic:
    """Copy what is sent to matching topics into each existing queue prefix + topic + postfix."""

    name: str = "VirtualTopic.>"
    prefix: str = "Consumer.*."
    postfix: str = ""
    selector_aware: bool = False
    # A queue that would refuse the send goes without its copy.
    drops_when_full: bool = False
    # Consumers see the topic as a copy's destination, not their queue.
    shows_topic: bool = False

    def topics(self) -> list[Address]:
        return topic(self.name).parts()

    def topic_of(self, consumer: Address) -> Address | None:
        """What one consumer's queue stands for, if it is named like one. It may be a pattern."""
        prefix, postfix = (
            re.escape(t).replace(r"\*", "[^.*>]*") for t in (self.prefix, self.postfix)
        )
        # The consumer's own wildcards may stand for the postfix.
        first, *segments = postfix.split(r"\.")
        postfix = first + "".join(rf"\.(?:{segment}|\*)" for segment in segments)
        match = re.fullmatch(rf"{prefix}(.+)(?:{postfix}|(?<=\.>))", consumer.name, re.DOTALL)
        return topic(match[1]) if match and consumer.kind == Kind.QUEUE else None


@dataclass(frozen=True, slots=True)
class Forward:
    address: Address
    selector: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class CompositeDestination:
    address: Address
    forward_to: tuple[Forward, ...]
    forward_only: bool = True
    send_when_not_matched: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerSettings:
    name: str = "localhost"
    advisories: bool = True
    populate_user_id: bool = False
    offline_subscriber_timeout_ms: int | None = None
    limits: Limits = Limits()
    default_policy: Policy = Policy()
    # One entry applies; see `policies`. With none, the default does.
    policies: tuple[tuple[Address, Policy], ...] = ()
    redelivery_policies: tuple[tuple[Address, RedeliveryPolicy], ...] = ()
    startup_destinations: tuple[Address, ...] = ()
    virtual_topics: tuple[VirtualTopic, ...] = (VirtualTopic(),)
    composites: tuple[CompositeDestination, ...] = ()
