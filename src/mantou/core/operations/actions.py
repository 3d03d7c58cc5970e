"""What an operator does to stored messages. Each returns once the change is synced."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from mantou.core.destinations import backlog, dead_letter_headers, lineage
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic
from mantou.core.model.address import Address
from mantou.core.model.content import Content
from mantou.core.model.errors import IllegalState, InvalidDestination
from mantou.core.operations.bulk import Action
from mantou.core.operations.taking import QueueTaker, check_room
from mantou.core.persistence.group_commit import until_done
from mantou.core.persistence.log import Message

if TYPE_CHECKING:
    from mantou.core.broker import Broker


def discard(message: Message) -> list[Message]:
    return []


def send_to(broker: "Broker", address: Address, *, is_copy: bool = False) -> Action:
    def action(message: Message) -> list[Message]:
        content, origin = message.content, message.content.destination
        if (
            dead_letter_headers.CAUSE in content.properties
        ):  # so that it can be retried from there too
            origin = content.original_destination or origin
        moved = broker.publisher.with_new_identity(content)
        moved = replace(moved, destination=address, original_destination=origin)
        copies = broker.publisher.place_routed(moved, origin)
        _check_arrival(copies, address, must_be_stored=content.persistent and not is_copy)
        return copies

    return action


def retry(broker: "Broker", otherwise: Subscription | None = None) -> Action:
    """Send a dead letter to those who missed it. It takes no route, which would reach others.

    A topic's letter that does not say who they are is for the subscription `otherwise`.
    """

    def action(message: Message) -> list[Message]:
        letter, origin = message.content, origin_of(message.content)
        again = dead_letter_headers.revived(broker.publisher.with_new_identity(letter), origin)
        if origin.is_queue:
            copies = [broker.publisher.place_in(broker.destinations.open(origin), again)]
            _check_arrival(copies, origin, must_be_stored=again.persistent)
            return copies
        subscriptions = missed_by(broker, letter, origin, otherwise)
        return [broker.publisher.place_in(subscription, again) for subscription in subscriptions]

    return action


def origin_of(letter: Content) -> Address:
    if letter.original_destination is None or dead_letter_headers.CAUSE not in letter.properties:
        raise IllegalState(f"Message {letter.message_id!r} is no dead letter. Move it instead.")
    return letter.original_destination


async def apply_to_one(queue: Queue, seq: int, action: Action, *, remove: bool = True) -> bool:
    """Act on one message, atomically. False if it is gone."""
    message = await backlog.find(queue, seq)
    if message is None:
        return False
    if remove and QueueTaker(queue).is_in_flight(message):
        raise IllegalState(
            f"Message {message.content.message_id!r} is with a consumer. Wait until it is "
            "acknowledged, or close that consumer."
        )
    sends = action(message)
    if remove:
        await until_done(partial(QueueTaker(queue).take, message, sends))
    else:
        check_room(queue, sends, is_move=False)
        await queue.broker.publisher.commit(sends)
    return True


async def seek(
    subscription: Subscription, *, to_ms: int | None, through_seq: int | None = None
) -> int:
    """Move to the first message that arrived at or after a time. 0 is the start, None the end.

    No message that first came after `through_seq` is skipped. Returns the broker's sequence at
    the moment of the move.
    """

    def is_past(message: Message) -> bool:
        is_newer = through_seq is not None and message.seq > through_seq
        return is_newer or (to_ms is not None and message.stored_ms >= to_ms)

    positions = []
    for log in list(subscription.logs()):
        if to_ms is None and through_seq is None:
            positions.append(log.tail)
        elif to_ms is None or log is not subscription.private:
            positions.append(await backlog.locate(log, is_past))
    if subscription.deleted:
        raise InvalidDestination(f"The {subscription} was deleted.")
    subscription.move(positions, forwards=to_ms is None)
    at_seq = subscription.broker.commits.sequence
    if to_ms is None and through_seq is not None:
        await _skip_returned(subscription, through_seq)
    await subscription.broker.commits.commit()
    return at_seq


async def last_seq_before(subscription: Subscription, time_ms: int) -> int:
    """The sequence up to which a seek to this time skips."""
    through_seq = await subscription.broker.commits.last_shown_seq()
    for log in list(subscription.logs()):
        end = log.tail
        if log is not subscription.private:
            found = await backlog.locate(log, lambda message: message.stored_ms >= time_ms)
            if found.seq < end.seq:
                through_seq = min(through_seq, found.seq)
    return through_seq


async def _skip_returned(subscription: Subscription, through_seq: int) -> None:
    log, after_seq = subscription.private, through_seq
    end_seq = log.tail.seq if log else 0
    while log is not None and after_seq < end_seq:
        messages, after_seq = await backlog.page(log, after_seq)
        if log.dropped:
            return
        if refs := [each.ref for each in messages if lineage.first_seq(each) <= through_seq]:
            subscription.skip(refs)


def missed_by(
    broker: "Broker", letter: Content, origin: Address, otherwise: Subscription | None
) -> list[Subscription]:
    if dead_letter_headers.names_subscribers(letter):
        if found := broker.subscriptions.addressed_by(letter, origin):
            return found
        raise InvalidDestination(
            f"The durable subscription that missed {letter.message_id!r} no longer exists. "
            "Move or delete the message instead."
        )
    # A letter that ActiveMQ made names no subscriber, but the queue that it put it in may.
    policy, candidates = broker.policy_for(origin).dead_letters, broker.subscriptions.on(origin)
    if policy.individual and policy.per_subscriber:
        named = [
            c
            for c in candidates
            if dead_letter_headers.target_for(policy, origin, [c]) == letter.destination
        ]
        if len(named) == 1:
            return named
    if otherwise is not None and otherwise in candidates:
        return [otherwise]
    raise IllegalState(
        f"Message {letter.message_id!r} does not say which subscribers of {origin} missed it. "
        "Name one with mantou retry --client-id ID --durable NAME. To give it to all of them, "
        "move it to that topic."
    )


def _check_arrival(copies: list[Message], address: Address, *, must_be_stored: bool) -> None:
    if any(_is_kept(copy) and (copy.log.durable or not must_be_stored) for copy in copies):
        return
    if not any(_is_kept(copy) or _is_awaited(copy) for copy in copies):
        raise IllegalState(
            f"Nobody subscribes to {address} with a selector that takes the message, so it would "
            "be lost there. Check the name, create a subscription, or select other messages."
        )
    if must_be_stored:
        raise IllegalState(
            f"The message is persistent, and {address} would not store it. Name a queue that is "
            "not temporary, or a topic with a durable subscription that takes it, or copy it."
        )


def _is_kept(copy: Message) -> bool:
    owner = copy.log.owner
    return not isinstance(owner, Topic) or any(each.wanted([copy]) for each in owner.subscriptions)


def _is_awaited(copy: Message) -> bool:
    owner = copy.log.owner
    consumers = owner.consumers if isinstance(owner, Topic) else ()
    return any(each.filter is None or each.filter(copy) for each in consumers)
