"""What an operator does to stored messages. Each returns once the change is synced."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from mantou.core import backlog
from mantou.core.address import Address
from mantou.core.content import Content
from mantou.core.dead_letters import CAUSE, SUBSCRIBER_CLIENT_ID, SUBSCRIBER_NAME, subscriber_of
from mantou.core.errors import BrokerError, IllegalState, InvalidDestination
from mantou.core.message import Exposure, Message
from mantou.core.queue import Queue
from mantou.core.reader import Filter
from mantou.core.subscription import Subscription

if TYPE_CHECKING:
    from mantou.core.broker import Broker

Action = Callable[[Message], list[Message]]
"""Returns the messages to send in place of, or beside, the one that it is given."""

_DEAD_LETTER_PROPERTIES = (
    CAUSE,
    SUBSCRIBER_CLIENT_ID,
    SUBSCRIBER_NAME,
    "originalExpiration",
    "originalDeliveryMode",
    "redeliveryDelay",
)


def discard(message: Message) -> list[Message]:
    return []


def send_to(broker: "Broker", address: Address) -> Action:
    def action(message: Message) -> list[Message]:
        content = message.content
        moved = replace(
            broker.with_new_identity(content),
            destination=address,
            original_destination=content.original_destination or content.destination,
        )
        return broker.router.expand(broker.format.build(moved), broker.router.resolve(address))

    return action


def retry_target(broker: "Broker", content: Content) -> Address | Subscription:
    """Where a dead letter came from. Raises if it cannot go back."""
    origin = content.original_destination
    if origin is None or CAUSE not in content.properties:
        raise IllegalState(f"Message {content.message_id!r} is no dead letter. Move it instead.")
    if origin.is_queue or SUBSCRIBER_NAME not in content.properties:
        return origin
    subscription = subscriber_of(broker, content, origin)
    if subscription is None:
        raise InvalidDestination(
            f"The durable subscription that rejected {content.message_id!r} no longer exists. "
            "Move or delete the message instead."
        )
    return subscription


def retry(broker: "Broker") -> Action:
    def action(message: Message) -> list[Message]:
        content = message.content
        target = retry_target(broker, content)
        assert content.original_destination is not None
        again = replace(
            broker.with_new_identity(content),
            destination=content.original_destination,
            original_destination=None,
            expiration_ms=0,
            properties={
                name: value
                for name, value in content.properties.items()
                if name not in _DEAD_LETTER_PROPERTIES
            },
        )
        holder = broker.destinations.open(target) if isinstance(target, Address) else target
        return [broker.message_for(holder, again)]

    return action


async def apply_to_one(queue: Queue, seq: int, action: Action, *, remove: bool = True) -> bool:
    """Act on one message, atomically. False if it is gone."""
    message = await backlog.find(queue, seq)
    if message is None:
        return False
    if remove and seq in message.log.held:
        raise IllegalState(
            f"Message {message.content.message_id!r} is with a consumer. Wait until it is "
            "acknowledged, or close that consumer."
        )
    await _commit(queue, [message], action(message), remove)
    return True


async def apply_to_all(
    queue: Queue, action: Action, *, accepts: Filter | None = None, remove: bool = True
) -> tuple[int, int]:
    """Act on the messages that are there now, a page at a time, each page atomically.

    Returns how many were done, and how many were left: with a consumer, or refused by the action.
    """
    done = left = 0
    for log, end_seq in [(log, log.tail.seq) for log in queue.logs.values()]:
        after_seq = 0
        while after_seq < end_seq and not log.dropped:
            page, after_seq = await backlog.page(log, after_seq)
            chosen, sends = [], []
            for message in page:
                if message.seq > end_seq or (accepts is not None and not accepts(message)):
                    continue
                try:
                    if remove and message.seq in log.held:
                        raise IllegalState("It is with a consumer.")
                    sends += action(message)
                    chosen.append(message)
                except BrokerError:
                    left += 1
            if chosen:
                await _commit(queue, chosen, sends, remove)
                done += len(chosen)
    return done, left


async def purge(queue: Queue) -> int:
    count = queue.purge()
    await queue.broker.journal.commit()
    return count


async def seek(subscription: Subscription, *, to_ms: int | None) -> None:
    """Move to the first message that arrived at or after a time. 0 is the start, None the end."""
    positions = []
    for log in list(subscription.logs()):
        if to_ms is None:
            positions.append(log.tail)
        elif log is not subscription.private:
            positions.append(await backlog.locate(log, lambda m: m.stored_ms >= to_ms))
    if subscription.deleted:
        raise InvalidDestination(f"The {subscription} was deleted.")
    subscription.move(positions)
    await subscription.broker.journal.commit()


async def _commit(queue: Queue, chosen: list[Message], sends: list[Message], remove: bool) -> None:
    places = [message.place for message in chosen] if remove else []
    for message in chosen if remove else ():
        queue.take(message.place)
    try:
        await queue.broker.journal.commit(sends, ((queue, places),))
    except BrokerError:
        queue.release(places, Exposure.UNSEEN)
        raise
