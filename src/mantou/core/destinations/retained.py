"""The last message of a topic that was sent with ActiveMQ.Retain, for retroactive consumers."""

import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from mantou.core.delivery.context import DeliveryContext
from mantou.core.model.address import Address, Kind
from mantou.core.model.content import Content
from mantou.core.model.errors import LimitExceeded, MalformedMessage
from mantou.core.model.message import DIRECTED, PERSISTENT, RETAINED
from mantou.core.model.settings import MB
from mantou.core.persistence.checksums import seal_encoding
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import Message
from mantou.core.persistence.metadata import Metadata
from mantou.core.persistence.storage import Batch

RETAIN: Final = "ActiveMQ.Retain"
NOTE_PREFIX: Final = "retained:"
# A zero and the sealed encoding come before the payload. Older notes have the encoding alone.
_HEAD: Final = struct.Struct("<xq")
_MAX_BYTES: Final = 64 * MB


class Retained:
    def __init__(self, context: DeliveryContext, metadata: Metadata) -> None:
        self._context = context
        self._metadata = metadata
        self._messages: dict[Address, Message] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._messages)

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
        plain = self._context.format.build(_without_request(message.content))
        plain.flags |= RETAINED
        return plain

    def write(self, message: Message) -> Callable[[Batch], None] | None:
        """What has to be stored along with a message that is being staged."""
        metadata, name = self._metadata, _note(message.address)
        if not message.flags & PERSISTENT or _is_empty(message.content):
            return metadata.write(name, None) if name in metadata else None
        metadata.reserve(name)
        # By the time of the write the payload has its number.
        return lambda batch: metadata.write(name, _pack(message.encoding, message.payload))(batch)

    def note(self, address: Address, message: Message) -> None:
        self._set(address, None if _is_empty(message.content) else message)

    def holds(self, message: Message) -> bool:
        """Whether this is the message that its topic retains."""
        if not message.flags & (DIRECTED | RETAINED):  # An older store has only the first.
            return False
        retained = self._messages.get(message.log.owner.address)
        return retained is not None and retained.content.message_id == message.content.message_id

    def forget(self, address: Address) -> None:
        self._set(address, None)
        if address.kind == Kind.TOPIC and _note(address) in self._metadata:
            write = self._metadata.write(_note(address), None)
            self._context.commits.submit(Change(lambda error: None, writes=(write,)))

    def message(self, address: Address) -> Message:
        return self._messages[address]

    def content(self, address: Address) -> Content | None:
        """As a new subscriber is given it."""
        message = self._messages.get(address)
        if message is None or 0 < message.due_ms <= self._context.clock.now_ms():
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
