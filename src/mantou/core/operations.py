"""What an operator does to stored messages. Each returns once the change is synced."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from mantou.core import backlog, letters
from mantou.core.address import Address
from mantou.core.errors import BrokerError, Done, IllegalState, InvalidDestination
from mantou.core.journal import Change, until_done
from mantou.core.message import Exposure, Message
from mantou.core.queue import Queue
from mantou.core.reader import Filter
from mantou.core.subscription import Subscription
from mantou.core.topic import Topic

if TYPE_CHECKING:
    from mantou.core.broker import Broker

Action = Callable[[Message], list[Message]]
"""Returns the messages to send in place of, or beside, the one that it is given."""


def discard(message: Message) -> list[Message]:
    return []


def send_to(broker: "Broker", address: Address) -> Action:
    def action(message: Message) -> list[Message]:
        content, origin = message.content, message.content.destination
        if letters.CAUSE in content.properties:  # so that it can be retried from there too
            origin = content.original_destination or origin
        moved = broker.publisher.with_new_identity(content)
        moved = replace(moved, destination=address, original_destination=origin)
        copies = broker.publisher.place_routed(moved, origin)
        if not any(map(_reaches_somebody, copies)):
            raise IllegalState(
                f"Nobody subscribes to {address}, so the message would be lost there. Check "
                "the name, or create a subscription first."
            )
        return copies

    return action


def retry(broker: "Broker") -> Action:
    """Send a dead letter to those who missed it. It takes no route, which would reach others."""

    def action(message: Message) -> list[Message]:
        letter, origin = message.content, message.content.original_destination
        if origin is None or letters.CAUSE not in letter.properties:
            raise IllegalState(f"Message {letter.message_id!r} is no dead letter. Move it instead.")
        again = letters.revived(broker.publisher.with_new_identity(letter), origin)
        if origin.is_queue:
            return [broker.publisher.place_in(broker.destinations.open(origin), again)]
        if not letters.names_subscribers(letter):
            raise IllegalState(
                f"Message {letter.message_id!r} does not say which subscribers of {origin} missed "
                "it. To give it to all of them, move it to that topic."
            )
        if not (subscriptions := broker.subscriptions.addressed_by(letter, origin)):
            raise InvalidDestination(
                f"The durable subscription that missed {letter.message_id!r} no longer exists. "
                "Move or delete the message instead."
            )
        return [broker.publisher.place_in(subscription, again) for subscription in subscriptions]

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
    await until_done(lambda done: _stage(queue, message, action, remove, done))
    return True


async def apply_to_all(
    queue: Queue, action: Action, *, accepts: Filter | None = None, remove: bool = True
) -> tuple[int, int]:
    """Act on the messages that are there now, a page at a time, each message atomically.

    Returns how many were done, and how many were left: with a consumer, or refused by the action.
    """
    done = left = 0
    for log, end_seq in [(log, log.tail.seq) for log in queue.logs.values()]:
        after_seq = 0
        while after_seq < end_seq and not log.dropped:
            page, after_seq = await backlog.page(log, after_seq)
            outcomes: list[BrokerError | None] = []
            for message in page:
                if message.seq > end_seq or (accepts is not None and not accepts(message)):
                    continue
                try:
                    if remove and message.seq in log.held:
                        raise IllegalState("It is with a consumer.")
                    _stage(queue, message, action, remove, outcomes.append)
                except BrokerError:
                    left += 1
                if queue.broker.memory.store_is_behind:  # One letter may be for many subscribers.
                    after_seq = message.seq
                    break
            await queue.broker.journal.commit()
            if failure := next(filter(None, outcomes), None):
                raise failure
            done += len(outcomes)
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


def _stage(queue: Queue, message: Message, action: Action, remove: bool, done: Done) -> None:
    """Raises if the action refuses, or if there is no room."""
    publisher, sends = queue.broker.publisher, action(message)
    if (shortage := publisher.shortage(sends, is_move=remove)) is not None:
        raise shortage.error()
    places = [message.place] if remove else []

    def finished(error: BrokerError | None) -> None:
        if error is not None:
            queue.release(places, Exposure.UNSEEN)
        done(error)

    if remove:
        queue.take(message.place)
    publisher.stage(Change(finished, sends, ((queue, places),), flush=True, is_move=remove))


def _reaches_somebody(message: Message) -> bool:
    owner = message.log.owner
    return message.log.kept or (isinstance(owner, Topic) and bool(owner.consumers))
