"""The last message of a topic that was sent with ActiveMQ.Retain, for retroactive consumers."""

import struct
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Final

from mantou.core.delivery.consumer import Consumer
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic
from mantou.core.model.address import Address, Kind, connection_of
from mantou.core.model.content import Content
from mantou.core.model.errors import LimitExceeded, MalformedMessage
from mantou.core.model.message import DIRECTED, PERSISTENT, RETAINED
from mantou.core.model.settings import MB
from mantou.core.persistence.checksums import seal_encoding
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import Message
from mantou.core.persistence.storage import Batch, NoteRecord

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.sessions.client import Client

RETAIN: Final = "ActiveMQ.Retain"
NOTE_PREFIX: Final = "retained:"
# A zero and the sealed encoding come before the payload. Older notes have the encoding alone.
_HEAD: Final = struct.Struct("<xq")
_MAX_BYTES: Final = 64 * MB


class Retained:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._messages: dict[Address, Message] = {}
        self._bytes = 0

    def restore(self) -> None:
        notes = self._broker.metadata
        for name in [name for name in notes.at_start if name.startswith(NOTE_PREFIX)]:
            key = NoteRecord, notes.reserve(name)
            where = f"the retained message of topic://{name.removeprefix(NOTE_PREFIX)}"
            if message := self._broker.quarantine.load(
                key, where, *unpack(notes.at_start.pop(name))
            ):
                self._set(message.address, message)
                self._broker.destinations.open(message.address)

    def __contains__(self, address: Address) -> bool:
        return address in self._messages

    def check_room(self, message: Message) -> None:
        if not _asks(message) or _is_empty(message.content):
            return
        old = self._messages.get(message.address)
        if self._bytes + len(message.payload) - (len(old.payload) if old else 0) > _MAX_BYTES:
            raise LimitExceeded(
                f"Retained messages may fill {_MAX_BYTES:,} bytes in all. Clear some by sending "
                f"an empty message with {RETAIN}, or give the topic a retention instead."
            )

    def marked(self, message: Message) -> Message:
        """A topic takes the property off, so that a subscriber who sends it on asks for nothing."""
        if not _asks(message):
            return message
        plain = self._broker.format.build(_without_request(message.content))
        plain.flags |= RETAINED
        return plain

    def write(self, message: Message) -> Callable[[Batch], None] | None:
        """What has to be stored along with a message that is being staged."""
        notes, name = self._broker.metadata, _note(message.address)
        if not message.flags & PERSISTENT or _is_empty(message.content):
            return notes.write(name, None) if name in notes else None
        notes.reserve(name)
        # By the time of the write the payload has its number.
        return lambda batch: notes.write(name, _pack(message.encoding, message.payload))(batch)

    def note(self, topic: Topic, message: Message) -> None:
        self._set(topic.address, None if _is_empty(message.content) else message)

    def holds(self, message: Message) -> bool:
        """Whether this is the message that its topic retains."""
        if not message.flags & (DIRECTED | RETAINED):  # An older store has only the first.
            return False
        retained = self._messages.get(message.log.owner.address)
        return retained is not None and retained.content.message_id == message.content.message_id

    def forget(self, address: Address) -> None:
        self._set(address, None)
        if address.kind == Kind.TOPIC and _note(address) in self._broker.metadata:
            write = self._broker.metadata.write(_note(address), None)
            self._broker.commits.submit(Change(lambda error: None, writes=(write,)))

    def replay(self, topic: Topic, consumer: Consumer) -> None:
        if (content := self._content(topic)) is not None:
            topic.replay(self._broker.format.build(content), consumer)

    def replay_virtual(self, queue: Address, consumer: Consumer) -> None:
        """Give the first consumer of a queue what the topics that feed it retain."""
        broker = self._broker
        patterns = broker.router.topics_mirrored_in(queue) if self._messages else []
        for topic in dict.fromkeys(t for p in patterns for t in broker.destinations.covered_by(p)):
            assert isinstance(topic, Topic)
            content = self._content(topic) if topic.looks_back(consumer.spec.retroactive) else None
            if content is not None:
                content = broker.publisher.with_new_identity(content)
                content = replace(content, destination=queue, original_destination=topic.address)
                topic.replay(broker.format.build(content), consumer)

    def copy(self, topic: Topic, subscription: Subscription, client: "Client | None") -> None:
        """Give a new subscription the retained message, unless it will read that anyway."""
        if (content := self._content(topic)) is None:
            return
        retained, publisher = self._messages[topic.address], self._broker.publisher
        log = topic.logs.get(topic.log_key(retained.flags & PERSISTENT != 0, retained.priority))
        if log is not None and subscription.floor(log).seq < retained.seq <= log.tail.seq:
            return
        # What its client sent before it had such a subscription bears no mark.
        sender = connection_of(content.producer_id)
        if subscription.no_local and client is not None and sender == client.connection_id:
            return
        if subscription.accepts(self._broker.format.build(content)):
            publisher.stage(Change(lambda error: None, [publisher.place_in(subscription, content)]))

    def _content(self, topic: Topic) -> Content | None:
        message = self._messages.get(topic.address)
        if message is None or 0 < message.due_ms <= self._broker.clock.now_ms():
            return None
        content = _without_request(message.content)
        return replace(content, properties={**content.properties, "ActiveMQ.Retained": True})

    def _set(self, address: Address, message: Message | None) -> None:
        if (old := self._messages.pop(address, None)) is not None:
            self._bytes -= len(old.payload)
        if message is not None:
            self._messages[address] = message
            self._bytes += len(message.payload)


def _note(address: Address) -> str:
    return NOTE_PREFIX + address.name


def _pack(encoding: int, payload: bytes) -> bytes:
    return _HEAD.pack(seal_encoding(encoding, payload)) + payload


def unpack(value: bytes) -> tuple[int, bytes]:
    """A note's sealed encoding, and its payload."""
    if value[0]:
        return value[0], value[1:]
    return _HEAD.unpack_from(value)[0], value[_HEAD.size :]


def _asks(message: Message) -> bool:
    content = message.content
    return content.destination.kind == Kind.TOPIC and content.properties.get(RETAIN) in (
        True,
        "true",
    )


def _without_request(content: Content) -> Content:
    return replace(content, properties={k: v for k, v in content.properties.items() if k != RETAIN})


def _is_empty(content: Content) -> bool:
    try:
        return not content.body.read()
    except MalformedMessage:
        return False
