"""Every durable subscription, by client ID and name."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mantou.core.access import User
from mantou.core.address import Address, Kind
from mantou.core.errors import AccessDenied, IllegalState, InvalidDestination, LimitExceeded
from mantou.core.patterns import PatternMap
from mantou.core.selector import Selector
from mantou.core.storage import SubscriptionRecord
from mantou.core.subscription import Subscription
from mantou.core.topic import Topic

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.client import Client


class Subscriptions:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._by_name: dict[tuple[str, str], Subscription] = {}
        self._by_topic: PatternMap[Subscription] = PatternMap()

    def __len__(self) -> int:
        return len(self._by_name)

    def __iter__(self) -> Iterator[Subscription]:
        return iter(self._by_name.values())

    def get(self, client_id: str, name: str) -> Subscription | None:
        return self._by_name.get((client_id, name))

    def on(self, address: Address) -> list[Subscription]:
        return self._by_topic.matching(address)

    def open(
        self,
        client_id: str,
        name: str,
        address: Address,
        selector: Selector | None,
        *,
        no_local: bool = False,
        retroactive: bool = False,
        client: "Client | None" = None,
    ) -> Subscription:
        """Return the subscription, which starts afresh if it is new or was defined otherwise.

        Flush the journal before anyone is told that it exists.
        """
        self._check(client_id, name, address)
        known = self.get(client_id, name)
        if known is not None:
            self._check_free(known, client)
        for part in address.parts():
            if not part.is_pattern:
                self._broker.destinations.open(part, client)
        owner = client.user.name if client is not None and client.user is not None else ""
        if known is not None:
            same_selector = _expression(known.selector) == _expression(selector)
            if known.address == address and same_selector and known.no_local == no_local:
                known.selector = selector
                known.owner = known.owner or owner
                return known
            self._remove(known)
        record = SubscriptionRecord(
            self._broker.journal.next_id(), client_id, name, "", "", no_local, owner, 0, 0, 0
        )
        subscription = self.add(Subscription(self._broker, record, address, selector))
        self._start(subscription, retroactive)
        return subscription

    def add(self, subscription: Subscription) -> Subscription:
        self._by_name[subscription.client_id, subscription.name] = subscription
        destinations = self._broker.destinations
        for part in subscription.address.parts():
            self._by_topic.add(part, subscription)
            for topic in (
                destinations.covered_by(part) if part.is_pattern else [destinations.open(part)]
            ):
                assert isinstance(topic, Topic)
                subscription.add_topic(topic)
        return subscription

    def delete(self, client_id: str, name: str, client: "Client | None" = None) -> Subscription:
        """Delete a subscription and its backlog. Flush the journal before saying so."""
        known = self.get(client_id, name)
        if known is None:
            raise InvalidDestination(
                f"Client {client_id!r} has no durable subscription named {name!r}."
            )
        self._check_free(known, client)
        self._remove(known)
        return known

    def check_owner(self, subscription: Subscription, user: User | None) -> None:
        mine = not subscription.owner or (user is not None and user.name == subscription.owner)
        if not (mine or self._broker.access.is_administrator(user)):
            raise AccessDenied(
                f"The {subscription} belongs to another user. Choose another client ID or name."
            )

    def _start(self, subscription: Subscription, retroactive: bool) -> None:
        journal = self._broker.journal
        journal.save_next(subscription)
        for topic in subscription.topics:
            wants_history = retroactive or topic.policy.always_retroactive
            if wants_history and topic.retains:
                continue
            for log in topic.logs.values():
                progress = subscription.progress(log)
                progress.place = log.tail
                if log.durable:
                    journal.save_next(progress)
            if wants_history:
                self._broker.retained.copy(topic, subscription)

    def _check(self, client_id: str, name: str, address: Address) -> None:
        limits = self._broker.limits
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

    def _check_free(self, subscription: Subscription, client: "Client | None") -> None:
        if client is not None:
            self.check_owner(subscription, client.user)
        if subscription.consumer is not None:
            raise IllegalState(
                f"The durable {subscription} is in use, and has one consumer at a time. "
                "Close that consumer first."
            )

    def _remove(self, subscription: Subscription) -> None:
        del self._by_name[subscription.client_id, subscription.name]
        for part in subscription.address.parts():
            self._by_topic.remove(part, subscription)
        subscription.drop()


def _expression(selector: Selector | None) -> str:
    return selector.expression if selector is not None else ""
