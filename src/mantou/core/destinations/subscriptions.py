"""Every durable subscription, by client ID and name.

A backlog is destroyed only for its owner or an administrator. While it has no owner, the admin
right on its topic stands in, as it does for the purge of a queue.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator

from mantou.core.delivery.connection import Connection
from mantou.core.destinations import dead_letter_headers
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic
from mantou.core.model.access import Right, User
from mantou.core.model.address import Address, Kind
from mantou.core.model.content import Content
from mantou.core.model.errors import AccessDenied, IllegalState, InvalidDestination, LimitExceeded
from mantou.core.persistence.storage import SubscriptionRecord
from mantou.core.selector import Selector

logger = logging.getLogger("mantou")


class Subscriptions:
    # Gives a new subscription what a topic retains. It is set by the part that can publish that.
    look_back: Callable[[Topic, Subscription, Connection | None], None]

    def __init__(self, context: DestinationContext, directory: Directory) -> None:
        self._context = context
        self._settings = context.delivery.settings
        self._commits = context.delivery.commits
        self._directory = directory
        self._by_name: dict[tuple[str, str], Subscription] = {}
        self.no_local_clients: Counter[str | None] = Counter()

    def __len__(self) -> int:
        return len(self._by_name)

    def __iter__(self) -> Iterator[Subscription]:
        return iter(self._by_name.values())

    def get(self, client_id: str, name: str) -> Subscription | None:
        return self._by_name.get((client_id, name))

    def on(self, address: Address) -> list[Subscription]:
        return self._directory.subscriptions_on(address)

    def addressed_by(self, letter: Content, topic: Address) -> list[Subscription]:
        """Those that a dead letter or a redelivery is for, if they still follow its topic."""
        name = letter.properties.get(dead_letter_headers.SUBSCRIBER_NAME)
        if name is not None:
            found = self.get(
                str(letter.properties.get(dead_letter_headers.SUBSCRIBER_CLIENT_ID)), str(name)
            )
            follows = found is not None and any(topic.overlaps(part) for part in found.names)
            return [found] if found is not None and follows else []
        known = self._directory.get(topic)
        return dead_letter_headers.listed(
            letter, list(known.subscriptions) if isinstance(known, Topic) else self.on(topic)
        )

    def open(
        self,
        client_id: str,
        name: str,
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
        self._check(client_id, name, address)
        known = self.get(client_id, name)
        if known is not None:
            if not (replace or known.is_defined_as(address, selector, no_local)):
                raise IllegalState(
                    f"The {known} has another topic, selector or noLocal. To replace it would "
                    "delete its backlog."
                )
            if client is not None and known.is_defined_as(address, selector, no_local):
                self.check_owner(known, client.user)
            elif client is not None:
                self.check_may_destroy(known, client.user)
            _check_free(known)
        for part in address.parts():
            if ">" in part.segments():
                if known is None or not known.is_defined_as(address, selector, no_local):
                    raise InvalidDestination(
                        f"In {str(part)!r}, > is not last, so it would match no other topic. End "
                        "the name with it, or write * for one segment."
                    )
            elif not part.is_pattern:
                self._directory.open(part, client)
        owner = client.user.name if client is not None and client.user is not None else ""
        if known is not None:
            if known.is_defined_as(address, selector, no_local):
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
        new_id, now_ms = self._commits.next_id(), self._commits.clock.now_ms()
        record = SubscriptionRecord(new_id, client_id, name, "", "", no_local, owner, -now_ms, 0, 0)
        subscription = self.add(Subscription(self._context, record, address, selector))
        self._start(subscription, retroactive, client)
        return subscription

    def add(self, subscription: Subscription) -> Subscription:
        self._by_name[subscription.client_id, subscription.name] = subscription
        if subscription.no_local:
            self.no_local_clients[subscription.client_id] += 1
        self._directory.follow(subscription)
        return subscription

    def delete(self, client_id: str, name: str, client: Connection | None = None) -> Subscription:
        """Delete a subscription and its backlog. Flush the commits before saying so."""
        known = self.get(client_id, name)
        if known is None:
            raise InvalidDestination(
                f"Client {client_id!r} has no durable subscription named {name!r}."
            )
        if client is not None:
            self.check_may_destroy(known, client.user)
        _check_free(known)
        if client is not None:
            logger.info(
                "Deleted the %s and its %d message(s), for %s.", known, known.pending()[0], client
            )
        self._remove(known)
        return known

    def check_owner(self, subscription: Subscription, user: User | None) -> None:
        mine = not subscription.owner_name or (
            user is not None and user.name == subscription.owner_name
        )
        if not (mine or self._settings.now.access.is_administrator(user)):
            raise AccessDenied(
                f"The {subscription} belongs to another user. Choose another client ID or name, "
                "or have an administrator hand it over with mantou subscriptions create --owner."
            )

    def check_may_destroy(self, subscription: Subscription, user: User | None) -> None:
        """For whatever deletes, replaces or moves it."""
        self.check_owner(subscription, user)
        if not subscription.owner_name and not self.manages_topics_of(subscription, user):
            raise AccessDenied(
                f"The {subscription} has no owner yet, so deleting, replacing or moving it takes "
                "the admin right on its topic. To resume it, give its own topic and selector."
            )

    def check_may_drop(self, destination: Destination, user: User | None) -> None:
        """A topic takes its share of a wildcard's backlog along. The user may not know whose."""
        if not isinstance(destination, Topic):
            return
        for subscription in destination.subscriptions:
            try:
                self.check_may_destroy(subscription, user)
            except AccessDenied:
                if subscription.pending_in(destination):
                    raise AccessDenied(
                        f"{str(destination.address)!r} holds messages for a durable subscription "
                        "that is not yours. Wait until it has them, or ask an administrator."
                    ) from None

    def manages_topics_of(self, subscription: Subscription, user: User | None) -> bool:
        access = self._settings.now.access
        return access.is_administrator(user) or all(
            access.allows(user, Right.ADMIN, name) for name in subscription.names
        )

    def _start(
        self, subscription: Subscription, retroactive: bool, client: Connection | None
    ) -> None:
        commits = self._commits
        commits.save_next(subscription)
        for topic in subscription.topics:
            assert isinstance(topic, Topic)
            looks_back = topic.looks_back(retroactive)
            for log in topic.logs.values() if not (looks_back and topic.retains) else ():
                others = (
                    each.floor(log) for each in topic.subscriptions if each is not subscription
                )
                start = log.tail
                if retroactive and log.durable:  # What others have yet to finish is still stored.
                    start = min(others, key=lambda ref: ref.seq, default=start)
                acks = subscription.acks(log)
                acks.start = start
                if log.durable:
                    commits.save_next(acks)
            for log in topic.logs.values():
                log.note_progress()
            if looks_back:
                self.look_back(topic, subscription, client)

    def _check(self, client_id: str, name: str, address: Address) -> None:
        limits = self._settings.now.limits
        if not address.parts() or any(part.kind != Kind.TOPIC for part in address.parts()):
            raise InvalidDestination(
                f"A durable subscription needs a topic that lasts, and {str(address)!r} is not one."
            )
        if not client_id or not name:
            raise IllegalState(
                "A durable subscription needs a client ID and a name. Set the client ID on the "
                "connection before it is used."
            )
        if max(len(name), len(client_id)) > limits.max_name_length:
            raise LimitExceeded(
                f"The client ID or subscription name is longer than {limits.max_name_length:,} "
                "characters. Shorten it, or raise max_name_length."
            )
        if len(self) >= limits.max_subscriptions and self.get(client_id, name) is None:
            raise LimitExceeded(
                f"The broker has its limit of {limits.max_subscriptions:,} durable subscriptions. "
                "Delete unused ones, or raise max_subscriptions."
            )

    def _remove(self, subscription: Subscription) -> None:
        del self._by_name[subscription.client_id, subscription.name]
        self._directory.unfollow(subscription)
        if subscription.no_local:
            self.no_local_clients[subscription.client_id] -= 1
            if not self.no_local_clients[subscription.client_id]:
                del self.no_local_clients[subscription.client_id]
        subscription.drop()


def _check_free(subscription: Subscription) -> None:
    if subscription.consumer is not None:
        raise IllegalState(
            f"The durable {subscription} is in use, and has one consumer at a time. "
            "Close that consumer first."
        )
