"""The places that messages wait in, by name, and how a caller finds them."""

from enum import Enum
from typing import TypeAlias

from mantou.admin.errors import InvalidRequest, NotFound, Replaced
from mantou.admin.service.caller import Caller
from mantou.config import units
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic
from mantou.core.model.access import Right
from mantou.core.model.address import Address, queue, topic
from mantou.core.model.errors import Unsupported
from mantou.core.model.subscription_key import SubscriptionKey


class Schedule(Enum):
    SCHEDULED = "scheduled"


SCHEDULED = Schedule.SCHEDULED

Source: TypeAlias = Address | SubscriptionKey | Schedule


def find_queue(caller: Caller, name: str) -> Queue:
    check_is_no_subscription(caller, queue(name))
    found = _find(caller, queue(name))
    assert isinstance(found, Queue)
    return found


def find_topic(caller: Caller, name: str) -> Topic:
    found = _find(caller, topic(name))
    assert isinstance(found, Topic)
    return found


def find_subscription(caller: Caller, key: SubscriptionKey) -> Subscription:
    found = caller.broker.subscriptions.answering_to(key)
    if found is None or not caller.sees_subscription(found):
        raise NotFound(key.absence())
    if found.key != key:
        raise NotFound(key.absence(found.key))
    return found


def shared_behind(caller: Caller, address: Address) -> Subscription | None:
    """The one that `Mantou.Shared.NAME[.TOPIC]` stands for. None for any other address."""
    if (named := caller.broker.destinations.shared_by(address)) is None:
        return None
    key, topics = named
    found = caller.broker.subscriptions.get(key)
    if not (caller.sees(key.queue) or (found is not None and caller.sees_subscription(found))):
        caller.require(Right.READ, key.queue)
    if found is None:
        raise NotFound(key.absence())
    if caller.broker.subscriptions.shared_on(key, topics) is None:
        raise NotFound(f"There is no {key} on {str(topics)!r}. Write {key.queue.name} alone.")
    return found


def resolved(caller: Caller, source: Source) -> Source:
    """A shared subscription's key, in the place of its queue's name."""
    found = shared_behind(caller, source) if isinstance(source, Address) else None
    return source if found is None else found.key


def check_is_no_subscription(caller: Caller, source: Source) -> None:
    """For what only a real queue can do."""
    if isinstance(source, Address) and (named := caller.broker.destinations.shared_by(source)):
        raise Unsupported(
            f"{str(source)!r} stands for the {named[0]}, which is a position in its topic. It has "
            "no pause, and gives up no single messages. Purge it whole, move or copy its messages "
            "by a selector, or use mantou subscriptions."
        )


def topics_of(subscription: Subscription) -> list[Address]:
    """For its rights. An MQTT session's address only stands for its filters."""
    return subscription.names if subscription.key.is_mqtt else [subscription.address]


def shown_topic(subscription: Subscription) -> Address:
    return listed(subscription.names) if subscription.key.is_mqtt else subscription.address


def listed(topics: list[Address]) -> Address:
    return topic(",".join(sorted(each.name for each in topics)))


def subscription_to_change(caller: Caller, key: SubscriptionKey) -> Subscription:
    """For whatever takes messages from its backlog."""
    subscription = find_subscription(caller, key)
    caller.require_operator()
    if subscription.owner_name and not caller.is_administrator:
        for address in topics_of(subscription):
            caller.require(Right.READ, address)
    caller.broker.subscriptions.rights.check_may_destroy(subscription, caller.user)
    return subscription


def check_not_replaced(found: Destination | Subscription, through: int | None) -> None:
    """IDs and sequences are one series, so one that was made after a count has a higher ID."""
    if through is not None and found.id > through:
        is_subscription = isinstance(found, Subscription)
        raise Replaced(f"the {found}" if is_subscription else repr(str(found.address)))


def position_ms(to: str, now_ms: int) -> int | None:
    """The time of a subscription's position as people write it. 0 is the start, None the end."""
    if (word := to.strip().lower()) in ("start", "end"):
        return 0 if word == "start" else None
    try:
        to_ms = units.past_ms(to, now_ms)
    except ValueError as wanted:
        raise InvalidRequest(f"{to!r} is no position. Write start, end, or {wanted}.") from None
    if to_ms > now_ms:
        raise InvalidRequest(
            f"{to!r} is in the future, and would skip the whole backlog. A time is in UTC "
            "unless it names a zone, as in 2025-03-01T09:00+09:00. To skip, write end."
        )
    return to_ms


def _find(caller: Caller, address: Address) -> object:
    # The refusal comes first, so that it does not tell whether the name is in use.
    if not caller.sees(address):
        caller.require(Right.READ, address)
    found = caller.broker.destinations.get(address)
    if found is None:
        raise NotFound(f"There is no {address.kind.scheme} named {address.name!r}.")
    return found
