"""A connected session's consumers.

The *durable* one reads its subscription. The *live* one has the filters that keep no backlog, and
leaves a topic to the other if both match. It also carries all retained messages. Each shared
subscription has one more.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Final, Protocol

from mantou.core.delivery.consumer import Consumer, Sink
from mantou.core.delivery.past import Pages, Past
from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.access import Right
from mantou.core.model.address import Address, topic
from mantou.core.model.errors import Done, LimitExceeded
from mantou.core.model.mqtt_names import filter_of
from mantou.core.model.subscription_key import Namespace
from mantou.core.model.topic_filters import TopicFilters, is_system
from mantou.core.mqtt.filters import Filter, Grant, RetainHandling
from mantou.core.mqtt.owed import OwedRetained
from mantou.core.mqtt.session import Session
from mantou.core.sessions.client import Client, limit_on
from mantou.core.sessions.context import SessionContext

EVERY_TOPIC: Final = topic(">")  # stands for filters where one address is needed
MAX_IN_FLIGHT: Final = 1_000
_SHARED_PREFETCH: Final = 100
_MAX_CACHED_GRANTS: Final = 1_000


class Lane(Sink, Protocol):
    """The sink of one consumer."""

    consumer: Consumer
    shared: Grant | None  # for all messages, if it reads a shared subscription


class Outlet(Protocol):
    """The protocol's end of a session."""

    def new_lane(self) -> Lane: ...

    def settle(self) -> None:
        """Consumers are about to close, so finish what they must not give back."""

    def stop_if_full(self, consumer: Consumer) -> None:
        """Until the client can take more."""


class Subscriber:
    def __init__(
        self,
        context: SessionContext,
        session: Session,
        client: Client,
        outlet: Outlet,
        prefetch: int | None,
    ) -> None:
        self.session = session
        self.client = client
        self.grants: dict[str, Grant] = {}  # by a topic's name, as `grant_for` has found them
        self.durable: Consumer | None = None
        self.live: Consumer | None = None
        self.owed: OwedRetained | None = None
        self._context = context
        self._outlet = outlet
        self._prefetch = prefetch
        self._shared: dict[str, Lane] = {}
        self._opened = 0
        self._is_started = False
        # Its CONNECT has changed the store, though the session itself may not be there.
        self.must_flush = False

    def resume(self) -> None:
        """Open what the session has. Raises if its user has lost a right since."""
        filters = self.session.filters.values()
        for each in filters:
            self.client.require(Right.READ, each.name)
        if self.session.subscription is not None:
            self.durable = self._attach(self.session.subscription, MAX_IN_FLIGHT).consumer
        for each in filters:
            if each.group is not None:
                self._join(each)
            elif not each.is_durable:
                if not (each.name.is_pattern or is_system(each.name)):
                    self._context.directory.open(each.name)
                self._add_name(self._live(), each.name)
        for text, (_, after) in list(self.session.owed.items()):
            if text in self.session.filters:
                self._owe(text, after)
            else:  # A salvage has lost it.
                self.session.pay(text)

    def start(self) -> None:
        self._is_started = True
        for consumer in list(self.client.consumers):
            consumer.start()

    def subscribe(self, asked: Filter, handling: RetainHandling) -> int:
        """Return the QoS that is granted. Flush before saying so."""
        is_new = asked.text not in self.session.filters
        new = self._subscribe(replace(asked))
        wants = handling is RetainHandling.ALWAYS or (is_new and handling is RetainHandling.IF_NEW)
        retroactive = self._context.retroactive
        if wants and new.group is None and retroactive.may_find(new.name):
            self._cancel_retained(new.text)
            if new.is_durable:
                self._owe(new.text, "")
            elif (pages := retroactive.copies_for(new.name)) is not None:
                self.give(new.text, pages)
        return new.qos

    def unsubscribe(self, text: str) -> bool:
        """False if there was no such filter. Flush before saying so."""
        if (old := self.session.filters.get(text)) is None:
            return False
        if (lane := self._shared.pop(text, None)) is not None:
            self._outlet.settle()
            lane.consumer.close()
        else:
            self._remove_name(self.durable if old.is_durable else self.live, old.name)
        self._cancel_retained(text)
        self.session.remove(text)
        self.grants.clear()
        return True

    def flush(self, done: Done) -> None:
        """Call `done` once what the session has to remember is stored, in a later turn."""
        runtime = self.client.context.runtime
        must_flush, self.must_flush = self.must_flush, False
        if self.session.subscription is None and not must_flush:
            runtime.defer(lambda: done(None))
        else:
            self.client.context.commits.flush(lambda error: runtime.defer(lambda: done(error)))

    def give(self, key: Hashable, pages: Pages) -> None:
        """Deliver messages that no log keeps, ahead of anything new."""
        Past.of(live := self._live()).add(key, pages)
        self._outlet.stop_if_full(live)

    def grant_for(self, address: Address) -> Grant:
        found = [
            self.session.filters[filter_of(name)]
            for consumer in (self.durable, self.live)
            if consumer is not None and consumer.topic_filters is not None
            for name in consumer.topic_filters.matching(address)
        ]
        if len(self.grants) >= _MAX_CACHED_GRANTS:
            self.grants.clear()
        grant = self.grants[address.name] = Grant(found)
        return grant

    def close(self) -> None:
        """A device that drops out is no reason to suspect a message, so none is blamed."""
        self._outlet.settle()
        if self.owed is not None:
            self.owed.close()
        for consumer in list(self.client.consumers):
            consumer.close()

    def _subscribe(self, new: Filter) -> Filter:
        session, client, directory = self.session, self.client, self._context.directory
        new.check()
        name, old = new.name, session.filters.get(new.text)
        directory.check_name(name)
        client.require(Right.READ, name)
        if old is None:
            self._check_room()
        if new.group is not None:
            new.qos = min(new.qos, 1)  # Exactly once would tie a message to a member that is away.
            self._join(new)
            session.put(new)
            return new
        if not (name.is_pattern or is_system(name)):
            directory.open(name, client)
        # One that is lowered to QoS 0 keeps its backlog.
        keeps_backlog = new.qos > 0 or (old is not None and old.is_durable)
        new.is_durable = keeps_backlog and self.durable is not None and not new.is_system
        session.put(new)
        self.grants.clear()
        if old is None or old.is_durable != new.is_durable:
            if old is not None:
                self._remove_name(self.live, name)
            self._add_name(self.durable if new.is_durable else self._live(), name)
        return new

    def _owe(self, text: str, after: str) -> None:
        if self.owed is None:
            assert self.durable is not None
            parts = self.session, self.durable, self._live(), self.give
            self.owed = OwedRetained(self._context, *parts)
        self.owed.add(text, after)

    def _cancel_retained(self, text: str) -> None:
        if self.owed is not None:
            self.owed.cancel(text)
        if self.live is not None and isinstance(self.live.past, Past):
            self.live.past.cancel(text)

    def _check_room(self) -> None:
        limits = self.client.context.settings.now.limits
        limit, setting = limit_on("consumers", limits, self.client.max_consumers)
        if len(self.session.filters) >= limit:
            raise LimitExceeded(
                f"The session has its limit of {limit:,} topic filters. Unsubscribe from some, use "
                f"wildcards, or raise {setting}."
            )

    def _join(self, member: Filter) -> None:
        assert member.group is not None
        if member.text not in self._shared:
            subscriptions = self._context.subscriptions
            group = subscriptions.open(member.group, member.name, None, client=self.client)
            self._shared[member.text] = self._attach(group, _SHARED_PREFETCH)
            if self._is_started:  # It must not deliver before it has its grant.
                self.client.context.runtime.defer(self._shared[member.text].consumer.start)
        self._shared[member.text].shared = Grant([member])

    def _live(self) -> Consumer:
        if self.live is None:
            self.live = self._open(EVERY_TOPIC, None, None).consumer
            self.live.topic_filters = TopicFilters()
            self._context.directory.watch(self.live)
            if self._is_started:
                self.live.start()
        return self.live

    def _attach(self, subscription: Subscription, prefetch: int) -> Lane:
        lane = self._open(subscription.address, subscription, self._prefetch or prefetch)
        subscription.attach(lane.consumer)
        self._context.advisories.consumer(lane.consumer, opened=True)
        return lane

    def _open(self, address: Address, source: Subscription | None, prefetch: int | None) -> Lane:
        self._opened += 1
        spec = ConsumerSpec(
            id=f"{self.client.connection_id}:-1:{self._opened}",
            address=address,
            subscription_name=None if source is None else source.name,
            namespace=Namespace.UNSHARED if source is None else source.key.namespace,
        )
        lane = self._outlet.new_lane()
        lane.consumer = Consumer(self.client, spec, lane, None)
        self.client.consumers[lane.consumer] = None
        self.client.set_prefetch(lane.consumer, prefetch)
        if not lane.consumer.prefetch:  # A policy may ask for pulling, which MQTT cannot do.
            lane.consumer.set_prefetch(1)
        return lane

    def _add_name(self, consumer: Consumer | None, name: Address) -> None:
        assert consumer is not None
        self._context.directory.add_filter(self._reader(consumer), name)
        self._context.advisories.consumer(consumer, opened=True, name=name)

    def _remove_name(self, consumer: Consumer | None, name: Address) -> None:
        assert consumer is not None
        self._context.directory.remove_filter(self._reader(consumer), name)
        self._context.advisories.consumer(consumer, opened=False, name=name)

    def _reader(self, consumer: Consumer) -> Consumer | Subscription:
        subscription = self.session.subscription
        return consumer if subscription is None or consumer is self.live else subscription
