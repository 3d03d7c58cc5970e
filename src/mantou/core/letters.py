"""What a dead letter says about itself: why it died, where, and whom it was for."""

import base64
import json
import zlib
from dataclasses import replace
from functools import lru_cache

from mantou.core.address import Address, Kind
from mantou.core.content import Content, Long, Value
from mantou.core.settings import MB, DeadLetterPolicy

CAUSE = "dlqDeliveryFailureCause"
# Which durable subscribers a dead letter was for, so that a retry reaches them alone: one by name,
# or several as a compressed list, since a thousand that are away would outweigh the message.
SUBSCRIBER_CLIENT_ID = "mantouClientId"
SUBSCRIBER_NAME = "mantouSubscriptionName"
SUBSCRIBERS = "mantouSubscriptions"
MAX_SUBSCRIBERS = 2_000  # of one letter
_SUBSCRIBER_PROPERTIES = (SUBSCRIBER_CLIENT_ID, SUBSCRIBER_NAME, SUBSCRIBERS)
_PROPERTIES = (CAUSE, "originalExpiration", "originalDeliveryMode", "redeliveryDelay")
_MAX_CAUSE_LENGTH = 4_000
_MAX_LIST_BYTES = 64 * MB

Subscribers = tuple[tuple[str, str], ...]
"""Client IDs and subscription names."""


def as_dead_letter(content: Content, target: Address, cause: str, expiration_ms: int) -> Content:
    properties = {**content.properties, CAUSE: cause[:_MAX_CAUSE_LENGTH]}
    properties.setdefault("originalExpiration", Long(content.expiration_ms))
    if not content.persistent:
        properties["originalDeliveryMode"] = "NON_PERSISTENT"
    return replace(
        content,
        destination=target,
        original_destination=content.destination,
        properties=properties,
        persistent=True,
        expiration_ms=expiration_ms,
        redeliveries=0,
    )


def revived(letter: Content, origin: Address) -> Content:
    """The message as it was before it died, except that it no longer expires."""
    properties = addressed_to(letter, ()).properties
    return replace(
        letter,
        destination=origin,
        original_destination=None,
        expiration_ms=0,
        properties={name: value for name, value in properties.items() if name not in _PROPERTIES},
    )


def addressed_to(content: Content, subscribers: Subscribers) -> Content:
    kept = content.properties.items()
    properties = {name: value for name, value in kept if name not in _SUBSCRIBER_PROPERTIES}
    return replace(content, properties=properties | _naming(subscribers))


def subscribers_of(content: Content) -> Subscribers:
    properties = content.properties
    if SUBSCRIBER_NAME in properties:
        return ((str(properties.get(SUBSCRIBER_CLIENT_ID)), str(properties[SUBSCRIBER_NAME])),)
    try:
        packed = base64.b64decode(str(properties.get(SUBSCRIBERS, "")))
        listed = json.loads(zlib.decompressobj().decompress(packed, _MAX_LIST_BYTES))
        return tuple((str(client_id), str(name)) for client_id, name in listed)
    except (ValueError, TypeError, RecursionError, zlib.error):  # Any sender can set a property.
        return ()


def target_for(policy: DeadLetterPolicy, origin: Address, subscribers: Subscribers) -> Address:
    if not policy.individual or origin.is_temporary:
        return policy.shared
    prefix, suffix, kind = _affixes(policy, origin.is_queue)
    name = origin.name
    if policy.per_subscriber and subscribers:
        name += ".{}:{}".format(*subscribers[0])
    return Address(kind, (prefix + name + suffix).translate(str.maketrans(",*>", "___")))


def is_target_of(policy: DeadLetterPolicy, address: Address) -> bool:
    """Whether the policy gives names like this one to its dead-letter destinations."""
    if not policy.individual:
        return address == policy.shared
    return any(
        address.kind == kind and address.name.startswith(prefix) and address.name.endswith(suffix)
        for prefix, suffix, kind in (_affixes(policy, True), _affixes(policy, False))
        if prefix or suffix
    )


def _affixes(policy: DeadLetterPolicy, for_queue: bool) -> tuple[str, str, Kind]:
    uses_queue = policy.use_queue_for_queues if for_queue else policy.use_queue_for_topics
    kind = Kind.QUEUE if uses_queue else Kind.TOPIC
    if for_queue:
        return policy.queue_prefix, policy.queue_suffix, kind
    return policy.topic_prefix, policy.topic_suffix, kind


@lru_cache(64)
def _naming(subscribers: Subscribers) -> dict[str, Value]:
    if len(subscribers) > 1:
        return {
            SUBSCRIBERS: base64.b64encode(zlib.compress(json.dumps(subscribers).encode())).decode()
        }
    if subscribers:
        return {SUBSCRIBER_CLIENT_ID: subscribers[0][0], SUBSCRIBER_NAME: subscribers[0][1]}
    return {}
