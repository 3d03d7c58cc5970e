"""The last message of a topic that was sent with ActiveMQ.Retain, for retroactive consumers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Final

from mantou.core.address import Address, Kind
from mantou.core.consumer import Consumer
from mantou.core.content import Content
from mantou.core.errors import LimitExceeded, MalformedMessage
from mantou.core.journal import Change
from mantou.core.message import DIRECTED, PERSISTENT, Message
from mantou.core.settings import MB
from mantou.core.storage import Batch
from mantou.core.subscription import Subscription
from mantou.core.topic import Topic

if TYPE_CHECKING:
    from mantou.core.broker import Broker

RETAIN: Final = "ActiveMQ.Retain"
_NOTE_PREFIX: Final = "retained:"
_MAX_BYTES: Final = 64 * MB


class Retained:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._messages: dict[Address, Message] = {}
        self._bytes = 0

    def restore(self) -> None:
        notes = self._broker.notes.at_start
        for name in [name for name in notes if name.startswith(_NOTE_PREFIX)]:
            value = notes.pop(name)
            message = self._broker.format.load(value[0], value[1:])
            self._set(message.address, message)
            self._broker.destinations.open(message.address)

    def check_room(self, message: Message) -> None:
        if _asks(message) and self._bytes + len(message.payload) > _MAX_BYTES:
            raise LimitExceeded(
                f"Retained messages may fill {_MAX_BYTES:,} bytes in all. Clear some by sending "
                f"an empty message with {RETAIN}, or give the topic a retention instead."
            )

    def writes(self, messages: Sequence[Message]) -> list[Callable[[Batch], None]]:
        """What has to be stored along with these messages."""
        writes = []
        for message in messages:
            if message.flags & DIRECTED and isinstance(message.log.owner, Topic) and _asks(message):
                keep = message.flags & PERSISTENT and not _is_empty(message.content)
                value = bytes([self._broker.format.encoding]) + message.payload if keep else None
                if keep or message.address in self._messages:
                    writes.append(self._broker.notes.write(_note(message.address), value))
        return writes

    def note(self, topic: Topic, message: Message) -> None:
        if _asks(message):
            self._set(topic.address, None if _is_empty(message.content) else message)

    def holds(self, message: Message) -> bool:
        """Whether this is the message that its topic retains."""
        if not message.flags & DIRECTED:
            return False
        retained = self._messages.get(message.log.owner.address)
        return retained is not None and retained.content.message_id == message.content.message_id

    def forget(self, address: Address) -> None:
        if address in self._messages:
            self._set(address, None)
            write = self._broker.notes.write(_note(address), None)
            self._broker.journal.submit(Change(lambda error: None, writes=(write,)))

    def replay(self, topic: Topic, consumer: Consumer) -> None:
        if (content := self._content(topic)) is not None:
            topic.replay(self._broker.format.build(content), consumer)

    def copy(self, topic: Topic, subscription: Subscription) -> None:
        if (content := self._content(topic)) is not None:
            message = self._broker.message_for(subscription, content)
            self._broker.journal.submit(Change(lambda error: None, [message]))

    def _content(self, topic: Topic) -> Content | None:
        message = self._messages.get(topic.address)
        if message is None or 0 < message.due_ms <= self._broker.clock.now_ms():
            return None
        properties = {k: v for k, v in message.content.properties.items() if k != RETAIN}
        return replace(message.content, properties={**properties, "ActiveMQ.Retained": True})

    def _set(self, address: Address, message: Message | None) -> None:
        if (old := self._messages.pop(address, None)) is not None:
            self._bytes -= len(old.payload)
        if message is not None:
            self._messages[address] = message
            self._bytes += len(message.payload)


def _note(address: Address) -> str:
    return _NOTE_PREFIX + address.name


def _asks(message: Message) -> bool:
    content = message.content
    return content.destination.kind == Kind.TOPIC and content.properties.get(RETAIN) in (
        True,
        "true",
    )


def _is_empty(content: Content) -> bool:
    try:
        return not content.body.read()
    except MalformedMessage:
        return False
