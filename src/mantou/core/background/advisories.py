"""ActiveMQ's advisory topics. While nobody listens, an event costs one lookup."""

from collections.abc import Iterator
from dataclasses import replace

from mantou.core.delivery.connection import Connection
from mantou.core.delivery.consumer import Consumer, ConsumerHost
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.routes import Routes
from mantou.core.destinations.topic import Topic
from mantou.core.model.address import Address, Kind, topic
from mantou.core.model.content import Body, Content, Value
from mantou.core.model.errors import BrokerError
from mantou.core.model.events import (
    ConnectionEvent,
    ConsumerEvent,
    DestinationEvent,
    ProducerEvent,
    UnsubscribeEvent,
)
from mantou.core.model.live_settings import LiveSettings
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import Message
from mantou.core.publishing.publisher import Publisher

_PREFIX = "ActiveMQ.Advisory."
_CONNECTIONS = topic(_PREFIX + "Connection")
_DESTINATIONS = {
    Kind.QUEUE: topic(_PREFIX + "Queue"),
    Kind.TOPIC: topic(_PREFIX + "Topic"),
    Kind.TEMP_QUEUE: topic(_PREFIX + "TempQueue"),
    Kind.TEMP_TOPIC: topic(_PREFIX + "TempTopic"),
}

Advisory = tuple[Address, object, dict[str, Value]]
Producers = dict[str, tuple[Address | None, list[Destination]]]  # by ID, with those that it names


class Advisories:
    def __init__(
        self, settings: LiveSettings, publisher: Publisher, directory: Directory, routes: Routes
    ) -> None:
        self._settings = settings
        self._publisher = publisher
        self._directory = directory
        self._routes = routes
        self._clients: dict[ConsumerHost, Producers] = {}
        directory.on_change.append(self._note_destination)

    def connected(self, client: ConsumerHost, producers: Producers) -> None:
        self._clients[client] = producers
        if self._is_heard(_CONNECTIONS):
            self._publish(_connection(client, True))

    def disconnected(self, client: ConsumerHost) -> None:
        del self._clients[client]
        if self._is_heard(_CONNECTIONS):
            self._publish(_connection(client, False))

    def consumer(self, consumer: Consumer, *, opened: bool, name: Address | None = None) -> None:
        """With a name, only that one of its names has come or gone."""
        for address in consumer.names if name is None else [name]:
            if not address.is_advisory and self._is_heard(_topic_for("Consumer", address)):
                self._publish(self._consumer(consumer, address, opened))

    def producer(self, producer_id: str, destination: Destination, *, opened: bool) -> None:
        address = destination.address
        if not address.is_advisory and self._is_heard(_topic_for("Producer", address)):
            self._publish(_producer(producer_id, destination, opened))

    def unsubscribed(self, client: Connection, name: str, address: Address) -> None:
        event = UnsubscribeEvent(client.connection_id, client.client_id or "", name)
        for part in address.parts():
            if self._is_heard(_topic_for("Consumer", part)):
                self._publish((_topic_for("Consumer", part), event, {}))

    def about_message(self, event: str, origin: Address, message: Message) -> list[Message]:
        """Return the advisory, if it is heard, for the caller to stage with its own change."""
        address = _topic_for(event, origin)
        if origin.is_advisory or not self._is_heard(address):
            return []
        content = message.content
        properties: dict[str, Value] = {
            "orignalMessageId": content.message_id,  # ActiveMQ spells it so
            "orignalDestination": str(origin),
        }
        keeps_body = self._settings.now.policy_for(origin).advisory_bodies
        body = content.body if keeps_body else Body(content.body.kind)
        return self._build((address, replace(content, body=body, attachment=None), properties))

    def replay(self, listener: Consumer) -> None:
        """Tell a new listener what already exists."""
        wanted = [part for part in listener.names if part.is_advisory]
        if (
            not (self._settings.now.settings.advisories and wanted)
            or listener.subscription is not None
        ):
            return
        for advisory in self._present_state(wanted):
            if any(pattern.matches(advisory[0]) for pattern in wanted):
                for message in self._build(advisory):
                    if (
                        isinstance(owner := message.log.owner, Topic)
                        and owner in listener.attachments
                    ):
                        owner.replay(message, listener)

    def _note_destination(self, destination: Destination, created: bool) -> None:
        address = destination.address
        if not address.is_advisory and self._is_heard(_DESTINATIONS[address.kind]):
            self._publish(_destination(address, created))

    def _present_state(self, wanted: list[Address]) -> Iterator[Advisory]:
        for kind, address in _DESTINATIONS.items():
            if any(pattern.matches(address) for pattern in wanted):
                for destination in self._directory.covered_by(Address(kind, ">")):
                    if not destination.address.is_advisory:
                        yield _destination(destination.address, True)
        # Every Java connection listens for temporary destinations, and for nothing else.
        if all(pattern in _DESTINATIONS.values() for pattern in wanted):
            return
        for client, producers in list(self._clients.items()):
            yield _connection(client, True)
            for consumer in client.consumers:
                for address in consumer.names:
                    if not address.is_advisory:
                        yield self._consumer(consumer, address, True)
            for producer_id, (_, destinations) in producers.items():
                yield from (_producer(producer_id, d, True) for d in destinations)

    def _is_heard(self, address: Address) -> bool:
        return self._settings.now.settings.advisories and (
            self._directory.has_listeners(address) or self._routes.forwards(address)
        )

    def _publish(self, advisory: Advisory) -> None:
        publisher = self._publisher
        copies = self._build(advisory)
        if not publisher.show(copies):
            publisher.stage(Change(lambda error: None, copies))

    def _build(self, advisory: Advisory) -> list[Message]:
        address, subject, properties = advisory
        producer_id, sequence = self._publisher.new_identity()
        content = Content(
            destination=address,
            properties={
                **properties,
                "originBrokerId": self._publisher.broker_id,
                "originBrokerName": self._settings.now.settings.name,
            },
            producer_id=producer_id,
            producer_sequence=sequence,
            persistent=False,
            priority=0,
            type="Advisory",
            attachment=subject,
        )
        try:
            copies = self._publisher.place_routed(content)
        except BrokerError:  # its topic's name would be too long
            return []
        for copy in copies:  # Decoding would give the subject in one protocol's terms.
            copy.decoded = replace(copy.content, attachment=subject)
        return copies

    def _consumer(self, consumer: Consumer, address: Address, opened: bool) -> Advisory:
        spec = consumer.spec
        destinations = self._directory.covered_by(address)
        count = len({c for d in destinations for c in d.active_consumers()})
        event = ConsumerEvent(
            opened,
            spec.id,
            address,
            spec.selector,
            consumer.client.client_id,
            spec.subscription_name,
            consumer.prefetch,
            spec.no_local,
            spec.browser,
            spec.exclusive,
        )
        return _topic_for("Consumer", address), event, {"consumerCount": count}


def _topic_for(event: str, address: Address) -> Address:
    kind = "Queue" if address.is_queue else "Topic"
    name = address.name.replace("*", "&ast;").replace(">", "&gt;").replace(",", "&sbquo;")
    return topic(f"{_PREFIX}{event}.{kind}.{name}")


def _connection(client: Connection, opened: bool) -> Advisory:
    user_name = client.user.name if client.user else None
    event = ConnectionEvent(
        opened, client.connection_id, client.client_id, user_name, client.peer.name
    )
    return _CONNECTIONS, event, {}


def _destination(address: Address, created: bool) -> Advisory:
    return _DESTINATIONS[address.kind], DestinationEvent(created, address), {}


def _producer(producer_id: str, destination: Destination, opened: bool) -> Advisory:
    event = ProducerEvent(opened, producer_id, destination.address)
    count = destination.producer_count
    return _topic_for("Producer", destination.address), event, {"producerCount": count}
