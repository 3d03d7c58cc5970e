"""What a dead letter says about itself: why it died, where, and whom it was for."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import accumulate, pairwise

from mantou.core.destinations.subscription import Subscription
from mantou.core.model.address import Address, Kind
from mantou.core.model.content import Content, Long
from mantou.core.model.live_settings import Snapshot
from mantou.core.model.settings import DeadLetterPolicy
from mantou.core.model.subscription_key import NAMESPACES_BY_LABEL, Namespace, SubscriptionKey

CAUSE = "dlqDeliveryFailureCause"
# Which durable subscribers a dead letter was for, so that a retry reaches them alone: one by name,
# or several by their numbers. A thousand names would outweigh the message.
SUBSCRIBER_CLIENT_ID = "mantouClientId"
SUBSCRIBER_NAME = "mantouSubscriptionName"
SUBSCRIBER_NAMESPACE = "mantouSubscriptionNamespace"  # unless that is the first
SUBSCRIBER = (SUBSCRIBER_CLIENT_ID, SUBSCRIBER_NAME, SUBSCRIBER_NAMESPACE)
SUBSCRIBERS = "mantouSubscriptions"
_SUBSCRIBER_PROPERTIES = (*SUBSCRIBER, SUBSCRIBERS)
_PROPERTIES = (CAUSE, "originalExpiration", "originalDeliveryMode", "redeliveryDelay")
_MAX_CAUSE_LENGTH = 4_000
# "only N,N" or "all to N except N,N". Each number in a list is the step from the one before.
_LISTED = re.compile(r"(?:only|all to ([0-9]{1,19}) except) ([0-9,]*)")


def as_dead_letter(
    content: Content, target: Address, cause: str, expiration_ms: int, origin: Address
) -> Content:
    properties = {**content.properties, CAUSE: cause[:_MAX_CAUSE_LENGTH]}
    properties.setdefault("originalExpiration", Long(content.expiration_ms))
    if not content.persistent:
        properties["originalDeliveryMode"] = "NON_PERSISTENT"
    return replace(
        content,
        destination=target,
        original_destination=origin,
        properties=properties,
        persistent=True,
        expiration_ms=expiration_ms,
        redeliveries=0,
    )


def revived(letter: Content, origin: Address) -> Content:
    """The message as it was before it died, except that it no longer expires."""
    properties = addressed_to(letter, []).properties
    return replace(
        letter,
        destination=origin,
        original_destination=None,
        expiration_ms=0,
        redeliveries=0,
        properties={name: value for name, value in properties.items() if name not in _PROPERTIES},
    )


def addressed_to(
    content: Content, missed: list[Subscription], others: Collection[Subscription] = ()
) -> Content:
    """Say which subscriptions it is for, among all of its topic's."""
    kept = content.properties.items()
    properties = {name: value for name, value in kept if name not in _SUBSCRIBER_PROPERTIES}
    if len(missed) == 1:
        properties |= naming(missed[0].key)
    elif missed:
        properties[SUBSCRIBERS] = _list({each.id for each in missed}, {each.id for each in others})
    return replace(content, properties=properties)


def naming(key: SubscriptionKey) -> dict[str, str]:
    values = key.client_id, key.name, key.namespace.label if key.namespace else ""
    return {name: value for name, value in zip(SUBSCRIBER, values, strict=True) if value}


def subscriber(content: Content) -> SubscriptionKey | None:
    """The one subscription that it names, if it does."""
    return subscriber_in(content.properties)


def subscriber_in(properties: Mapping[str, object]) -> SubscriptionKey | None:
    if SUBSCRIBER_NAME not in properties:
        return None
    client_id, name, label = (str(properties.get(each, "")) for each in SUBSCRIBER)
    return SubscriptionKey(client_id, name, NAMESPACES_BY_LABEL.get(label, Namespace.UNSHARED))


def names_subscribers(content: Content) -> bool:
    return SUBSCRIBER_NAME in content.properties or SUBSCRIBERS in content.properties


def listed(content: Content, candidates: list[Subscription]) -> list[Subscription]:
    """Those of a topic's subscriptions that a letter lists by number."""
    if (found := _LISTED.fullmatch(str(content.properties.get(SUBSCRIBERS)))) is None:
        return []
    ids = set(accumulate(int(step) for step in re.findall("[0-9]{1,19}", found[2])))
    if found[1] is None:
        return [each for each in candidates if each.id in ids]
    return [each for each in candidates if each.id <= int(found[1]) and each.id not in ids]


def target_for(policy: DeadLetterPolicy, origin: Address, missed: list[Subscription]) -> Address:
    if not policy.individual or origin.is_temporary:
        return policy.shared
    prefix, suffix, kind = _affixes(policy, origin.is_queue)
    name = origin.name
    if policy.per_subscriber and missed:
        key = missed[0].key
        name += f".{key.queue.name}" if key.is_shared else f".{key.client_id}:{key.name}"
    return Address(kind, (prefix + name + suffix).translate(str.maketrans(",*>", "___")))


def is_dead_letter_destination(now: Snapshot, address: Address) -> bool:
    return any(is_target_of(policy, address) for policy in now.dead_letter_policies)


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


def _list(missed: set[int], everyone: set[int]) -> str:
    """A later subscription has a higher number, so the shorter of the two lists is enough."""
    newest = max(missed)
    spared = {each for each in everyone - missed if each < newest}
    start, ids = (
        ("only", missed) if len(missed) <= len(spared) else (f"all to {newest} except", spared)
    )
    return f"{start} {','.join(str(later - first) for first, later in pairwise([0, *sorted(ids)]))}"
