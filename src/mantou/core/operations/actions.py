"""What an operator does to stored messages. Each returns once the change is synced."""

from dataclasses import replace
from functools import partial

from mantou.core.destinations import backlog, dead_letter_headers
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.subscriptions import Subscriptions
from mantou.core.destinations.topic import Topic
from mantou.core.model.address import Address
from mantou.core.model.content import Content
from mantou.core.model.errors import IllegalState, InvalidDestination
from mantou.core.model.live_settings import LiveSettings
from mantou.core.operations.bulk import Action
from mantou.core.operations.taking import QueueTaker, check_room
from mantou.core.persistence.group_commit import until_done
from mantou.core.persistence.log import Message
from mantou.core.publishing.publisher import Publisher


def discard(message: Message) -> list[Message]:
    return []


class Actions:
    def __init__(
        self,
        settings: LiveSettings,
        publisher: Publisher,
        directory: Directory,
        subscriptions: Subscriptions,
    ) -> None:
        self._settings = settings
        self._publisher = publisher
        self._directory = directory
        self._subscriptions = subscriptions

    def send_to(self, address: Address, *, is_copy: bool = False) -> Action:
        def action(message: Message) -> list[Message]:
            content, origin = message.content, message.content.destination
            if dead_letter_headers.CAUSE in content.properties:  # It can be retried from there too.
                origin = content.original_destination or origin
            moved = self._publisher.with_new_identity(content)
            moved = replace(moved, destination=address, original_destination=origin)
            copies = self._publisher.place_routed(moved, origin)
            _check_arrival(copies, address, must_be_stored=content.persistent and not is_copy)
            return copies

        return action

    def retry(self, otherwise: Subscription | None = None) -> Action:
        """Send a dead letter to those who missed it. It takes no route, which would reach others.

        A topic's letter that does not say who they are is for the subscription `otherwise`.
        """

        def action(message: Message) -> list[Message]:
            letter, origin = message.content, origin_of(message.content)
            again = dead_letter_headers.revived(self._publisher.with_new_identity(letter), origin)
            if origin.is_queue:
                copies = [self._publisher.place_in(self._directory.open(origin), again)]
                _check_arrival(copies, origin, must_be_stored=again.persistent)
                return copies
            subscriptions = self.missed_by(letter, origin, otherwise)
            return [self._publisher.place_in(subscription, again) for subscription in subscriptions]

        return action

    async def apply_to_one(
        self, queue: Queue, seq: int, action: Action, *, remove: bool = True
    ) -> bool:
        """Act on one message, atomically. False if it is gone."""
        message = await backlog.find(queue, seq)
        if message is None:
            return False
        taker = QueueTaker(self._publisher, queue)
        if remove and taker.is_in_flight(message):
            raise IllegalState(
                f"Message {message.content.message_id!r} is with a consumer. Wait until it is "
                "acknowledged, or close that consumer."
            )
        sends = action(message)
        if remove:
            await until_done(partial(taker.take, message, sends))
        else:
            check_room(self._publisher, sends, is_move=False)
            await self._publisher.commit(sends)
        return True

    def missed_by(
        self, letter: Content, origin: Address, otherwise: Subscription | None
    ) -> list[Subscription]:
        if dead_letter_headers.names_subscribers(letter):
            if found := self._subscriptions.addressed_by(letter, origin):
                return found
            raise InvalidDestination(
                f"The durable subscription that missed {letter.message_id!r} no longer exists. "
                "Move or delete the message instead."
            )
        # A letter that ActiveMQ made names no subscriber, but the queue that it put it in may.
        policy = self._settings.now.policy_for(origin).dead_letters
        candidates = self._subscriptions.on(origin)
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


def origin_of(letter: Content) -> Address:
    if letter.original_destination is None or dead_letter_headers.CAUSE not in letter.properties:
        raise IllegalState(f"Message {letter.message_id!r} is no dead letter. Move it instead.")
    return letter.original_destination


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
