"""Every durable and every shared subscription, by its key."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from mantou.core.delivery.connection import Connection
from mantou.core.destinations import dead_letter_headers
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.conversions import Conversions
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.subscription_rights import SubscriptionRights
from mantou.core.destinations.topic import Topic
from mantou.core.model.access import Right
from mantou.core.model.address import Address, Kind
from mantou.core.model.content import Content
from mantou.core.model.errors import (
    IllegalState,
    InvalidDestination,
    LimitExceeded,
    Unsupported,
)
from mantou.core.model.subscription_key import (
    WOULD_START_AFRESH,
    SubscriptionKey,
    check_shared_name,
    shared,
)
from mantou.core.persistence.storage import SubscriptionRecord, subscription_flags
from mantou.core.selector import CONVERT_STRINGS, Selector

logger = logging.getLogger("mantou")

_DROP_AGAIN_MS: Final = 100


class Subscriptions:
    # Gives a new subscription what its topics retain. It is set by the part that can publish that.
    look_back: Callable[[Subscription, bool, Connection | None], None]

    def __init__(self, context: DestinationContext, directory: Directory) -> None:
        self._context = context
        self._settings = context.delivery.settings
        self._commits = context.delivery.commits
        self._directory = directory
        self._by_key: dict[SubscriptionKey, Subscription] = {}
        self.rights = SubscriptionRights(self._settings)
        self.conversions = Conversions(self._commits)
        self.no_local_clients: Counter[str | None] = Counter()
        self.on_remove: list[Callable[[Subscription], None]] = []

    def __len__(self) -> int:
        return len(self._by_key)

    def __iter__(self) -> Iterator[Subscription]:
        return iter(self._by_key.values())

    def get(self, key: SubscriptionKey) -> Subscription | None:
        return self._by_key.get(key)

    def answering_to(self, key: SubscriptionKey) -> Subscription | None:
        """The one that has this name, or had it before it was shared."""
        return self.holder_for(key, self._commits.sequence)

    def shared_on(self, key: SubscriptionKey, topic: Address) -> Subscription | None:
        """The one of this name, unless a topic is named and it is on another."""
        found = self.get(key)
        return found if found is not None and (not topic.name or found.is_on(topic)) else None

    def holder_for(self, key: SubscriptionKey, seq: int) -> Subscription | None:
        """The one that a message is for, which was given this name at that sequence."""
        found = self.get(key)
        if found is not None and found.answers_for(seq):
            return found
        successor = self.conversions.successor_of(key, seq)
        return None if successor is None else self.get(successor)

    def on(self, address: Address) -> list[Subscription]:
        return self._directory.subscriptions_on(address)

    def addressed_by(self, letter: Content, topic: Address) -> list[Subscription]:
        """Those that a dead letter or a redelivery is for, if they still follow its topic."""
        if (key := dead_letter_headers.subscriber(letter)) is not None:
            found = self.answering_to(key)
            follows = found is not None and any(topic.overlaps(part) for part in found.names)
            return [found] if found is not None and follows else []
        known = self._directory.get(topic)
        return dead_letter_headers.listed(
            letter, list(known.subscriptions) if isinstance(known, Topic) else self.on(topic)
        )

    def open(
        self,
        key: SubscriptionKey,
        address: Address,
        selector: Selector | None,
        *,
        no_local: bool = False,
        retroactive: bool = False,
        replace: bool = True,
        client: Connection | None = None,
    ) -> Subscription:
        """Return the subscription, which starts afresh if it is new or was defined otherwise.

        Flush the commits before anyone is told that it exists.
        """
        self._check(key, address, no_local)
        user = None if client is None else client.user
        known = self.answering_to(key)
        is_same = known is not None and known.is_defined_as(address, selector, no_local)
        if client is not None and (asked := key if known is None else known.key).is_shared:
            client.require(Right.READ, asked.queue, f", which stands for the {asked}")
        if known is None:
            self._check_room()
        elif known.key != key and not (is_same and client is not None):
            raise IllegalState(
                f"The {key} has become the {known}. A program can join that by its former name "
                "only with the same topic and selector. For a new subscription, choose another "
                "name."
            )
        elif not is_same:
            self._check_may_replace(known, replace, client)
        elif not known.is_shared:
            if client is not None:
                self.rights.check_may_read(known, user)
            check_free(known)
        for part in address.parts():
            if ">" in part.segments():
                if not is_same:
                    raise InvalidDestination(
                        f"In {str(part)!r}, > is not last, so it would match no other topic. End "
                        "the name with it, or write * for one segment."
                    )
            elif not part.is_pattern:
                self._directory.open(part, client)
        owner = "" if user is None or key.is_shared else user.name
        if known is not None:
            if is_same:
                if not known.is_shared:
                    known.respell(selector)
                    known.owner_name = known.owner_name or owner
                return known
            logger.warning(
                "Replaced the %s and deleted its %d message(s), since %s subscribed with another "
                "topic, selector or noLocal.",
                known,
                known.pending()[0],
                client or "an operator",
            )
            self._remove(known)
        if key.is_shared and selector is not None and not selector.converts_strings:
            # Its members may be STOMP's, whoever makes it, and they would miss messages otherwise.
            selector = Selector(CONVERT_STRINGS + selector.text, self._settings.now.limits)
        new_id, now_ms = self._commits.next_id(), self._commits.clock.now_ms()
        flags = subscription_flags(key.namespace, no_local)
        record = SubscriptionRecord(
            new_id, key.client_id, key.name, "", "", flags, owner, -now_ms, 0, 0
        )
        subscription = self.add(Subscription(self._context, record, address, selector))
        if known is not None and known.is_shared:  # A held message may be due, and on its way.
            subscription.first_id = known.first_id
        self._start(subscription, retroactive, client)
        return subscription

    def add(self, subscription: Subscription) -> Subscription:
        self._by_key[subscription.key] = subscription
        if subscription.no_local:
            self.count_no_local(subscription.client_id, 1)
        self._directory.follow(subscription)
        return subscription

    def count_no_local(self, client_id: str, change: int) -> None:
        """While a client has subscriptions with noLocal, what it sends is marked."""
        self.no_local_clients[client_id] += change
        if not self.no_local_clients[client_id]:
            del self.no_local_clients[client_id]

    def delete(self, key: SubscriptionKey, client: Connection | None = None) -> Subscription:
        """Delete a subscription and its backlog. Flush the commits before saying so."""
        known = self.get(key)
        if known is None:
            raise InvalidDestination(key.absence(self.conversions.successor_of(key)))
        if client is not None:
            self.rights.check_may_destroy(known, client.user)
        check_free(known)
        if client is not None:
            logger.info(
                "Deleted the %s and its %d message(s), for %s.", known, known.pending()[0], client
            )
        self._remove(known)
        self.conversions.end(key)
        return known

    def end_if_deserted(self, subscription: Subscription) -> None:
        """A non-durable one ends with its last member. A start may find one that had ended."""
        has_namesake = self.get(subscription.key) not in (subscription, None)
        is_deserted = not (subscription.key.is_durable or subscription.is_connected)
        if is_deserted or (has_namesake and not subscription.deleted):
            self._remove(subscription)

    def share(self, subscription: Subscription, name: str) -> None:
        """Make an unshared one shared, with its backlog. Flush the commits before saying so."""
        former, key = subscription.key, shared(name)
        if subscription.is_shared:
            raise IllegalState(f"The {subscription} is shared already.")
        if subscription.key.is_mqtt:
            raise IllegalState(
                f"The {subscription} cannot be shared. Have its client subscribe to $share/NAME/."
            )
        if subscription.no_local:
            raise IllegalState(
                f"The {subscription} has noLocal, which a shared one cannot have. Create a shared "
                "one beside it, and delete this one once it is drained."
            )
        self._check(key, subscription.address, no_local=False)
        if key in self._by_key:
            raise IllegalState(f"There is a {key} already. Choose another name.")
        if self._directory.shared_by(queue := key.queue_on(subscription.address)) is None:
            raise IllegalState(
                f"{str(queue)!r} is taken by a stored queue, so programs could not join by it. "
                "Choose another name."
            )
        check_free(subscription)
        self._by_key[key] = self._by_key.pop(former)
        subscription.key, subscription.owner_name = key, ""
        self.conversions.add(former, subscription.id, key)
        self._commits.save_next(subscription)

    def _start(
        self, subscription: Subscription, retroactive: bool, client: Connection | None
    ) -> None:
        self._commits.save_next(subscription)
        for topic in subscription.topics:
            assert isinstance(topic, Topic)
            looks_back = topic.looks_back(retroactive) and not subscription.key.is_mqtt
            for log in topic.logs.values() if not (looks_back and topic.retains) else ():
                others = (
                    each.floor(log) for each in topic.subscriptions if each is not subscription
                )
                start = log.tail
                if retroactive and log.durable:  # What others have yet to finish is still stored.
                    start = min(others, key=lambda ref: ref.seq, default=start)
                subscription.start_at(start)
            for log in topic.logs.values():
                log.note_progress()
        if not subscription.key.is_mqtt:
            self.look_back(subscription, retroactive, client)

    def _check_may_replace(
        self, known: Subscription, replace: bool, client: Connection | None
    ) -> None:
        if known.is_shared:
            if client is not None:
                self.rights.check_may_read_topics(known, client.user)
            _check_nothing_is_at_stake(known)
            if not replace:
                raise IllegalState(
                    f"{_definition(known)}. To join with another topic or selector "
                    f"{WOULD_START_AFRESH}."
                )
            return
        if not replace:
            raise IllegalState(
                f"The {known} has another topic, selector or noLocal. To replace it would "
                "delete its backlog."
            )
        if client is not None:
            self.rights.check_may_destroy(known, client.user)
        check_free(known)

    def _check(self, key: SubscriptionKey, address: Address, no_local: bool) -> None:
        limits = self._settings.now.limits
        if not address.parts() or any(part.kind != Kind.TOPIC for part in address.parts()):
            raise InvalidDestination(
                f"A durable subscription needs a topic that lasts, and {str(address)!r} is not one."
            )
        if key.is_shared:
            if not key.is_mqtt:
                check_shared_name(key.name)
            if no_local:
                raise Unsupported(
                    "A shared subscription cannot have noLocal, since it belongs to no "
                    "connection. Tell your own messages apart by a property and a selector."
                )
        elif not key.client_id or not key.name:
            raise IllegalState(
                "A durable subscription needs a client ID and a name. Set the client ID on the "
                "connection before it is used."
            )
        if max(len(key.name), len(key.client_id)) > limits.max_name_length:
            raise LimitExceeded(
                f"The client ID or subscription name is longer than {limits.max_name_length:,} "
                "characters. Shorten it, or raise max_name_length."
            )

    def _check_room(self) -> None:
        limits = self._settings.now.limits
        if len(self) >= limits.max_subscriptions:
            raise LimitExceeded(
                f"The broker has its limit of {limits.max_subscriptions:,} durable subscriptions. "
                "Delete unused ones, or raise max_subscriptions."
            )

    def _remove(self, subscription: Subscription) -> None:
        subscription.deleted = True
        if self.get(subscription.key) is subscription:  # A start may find one that had yet to go.
            del self._by_key[subscription.key]
        if subscription.no_local:
            self.count_no_local(subscription.client_id, -1)
        for listener in self.on_remove:
            listener(subscription)
        self._drop(subscription)

    def _drop(self, subscription: Subscription) -> None:
        """Nobody has asked to delete a non-durable one, so its dead letters are stored first."""
        key = subscription.key
        if (not key.is_durable or (key.is_mqtt and key.is_shared)) and subscription.has_moving:
            self._commits.clock.call_later(_DROP_AGAIN_MS, partial(self._drop, subscription))
            return
        self._directory.unfollow(subscription)
        subscription.drop()


def check_free(subscription: Subscription) -> None:
    if subscription.key.is_mqtt and not subscription.is_shared and subscription.is_connected:
        raise IllegalState(f"The {subscription} is connected. Close its connection first.")
    if subscription.is_shared and subscription.is_connected:
        raise IllegalState(
            f"The {subscription} has {len(subscription.consumers):,} member(s). Close them first."
        )
    if subscription.is_connected:
        raise IllegalState(
            f"The durable {subscription} is in use, and has one consumer at a time. "
            "Close that consumer first."
        )


def _check_nothing_is_at_stake(known: Subscription) -> None:
    """One member's typo must cost the others nothing."""
    pending = known.pending()[0] + sum(log.staged for log in known.logs())
    if known.is_connected:
        stake = f"{len(known.consumers):,} member(s)"
    elif pending:
        stake = f"a backlog of {'' if known.is_counted else 'up to '}{pending:,}"
    elif known.held_until_ms > known.commits.clock.now_ms():
        stake = "messages that wait for a retry"
    else:
        return
    raise IllegalState(
        f"{_definition(known)}, and has {stake}. Join with that topic and selector, or choose "
        "another name. To change them, drain or delete it."
    )


def _definition(known: Subscription) -> str:
    selector = f"the selector {known.selector.expression!r}" if known.selector else "no selector"
    return f"The {known} is on {str(known.address)!r} with {selector}"
