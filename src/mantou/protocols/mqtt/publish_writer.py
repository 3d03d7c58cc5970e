"""Put together the PUBLISH packets for one client."""

from typing import Final

from mantou.core.model.clock import Clock
from mantou.core.model.errors import MalformedMessage
from mantou.core.persistence.log import Message
from mantou.protocols.mqtt.publication import JOIN_BELOW_BYTES, Publication
from mantou.wire.mqtt import codec, properties
from mantou.wire.mqtt.packets import V5, Dialect

_MAX_ALIASES: Final = 100
_MAX_EXPIRY_S: Final = 0xFFFF_FFFF
_MAX_FRAMING_BYTES: Final = 16  # the header, the lengths, a packet identifier and an alias
_V5_KEY: Final = 0x100


def usual_packet_id(seq: int) -> int:
    """The same for every client and after a restart, so that one packet serves them all."""
    return seq % 65_535 + 1


class PublishWriter:
    def __init__(self, dialect: Dialect, max_aliases: int, clock: Clock) -> None:
        self._is_v5 = dialect.version == V5
        self._max_bytes = dialect.max_packet_bytes
        self._max_aliases = min(max_aliases, _MAX_ALIASES)
        self._clock = clock
        self._aliases: dict[bytes, int] = {}

    def start(
        self,
        message: Message,
        publication: Publication,
        first: int,
        packet_id: int,
        identifiers: list[int],
    ) -> bytes:
        """The packet without its body, unless that `is_joined`. Raises MalformedMessage.

        Packets have to leave in the order in which they were made here.
        """
        is_usual = not packet_id or packet_id == usual_packet_id(message.ref.seq)
        if self._is_v5 and (identifiers or message.due_ms or self._max_aliases):
            is_usual = False
        if not is_usual:
            return self._make(message, publication, first, packet_id, identifiers)
        key = first | _V5_KEY if self._is_v5 else first
        start = publication.packets.get(key)
        if start is None or len(start) + len(publication.body) > self._max_bytes:
            start = publication.packets[key] = self._make(
                message, publication, first, packet_id, []
            )
        return start

    def _make(
        self,
        message: Message,
        publication: Publication,
        first: int,
        packet_id: int,
        identifiers: list[int],
    ) -> bytes:
        if publication.fault:
            raise MalformedMessage(publication.fault)
        topic, block, body, alias = publication.topic, b"", publication.body, 0
        if self._is_v5:
            block = publication.block + self._own_properties(message, identifiers)
            may_grow = len(topic) + len(block) + len(body) + _MAX_FRAMING_BYTES <= self._max_bytes
            if may_grow and topic in self._aliases:
                topic, block = b"", block + _alias(self._aliases[topic])
            elif may_grow and len(self._aliases) < self._max_aliases:
                alias = len(self._aliases) + 1
                block += _alias(alias)
            block = properties.block(block)
        head = codec.binary(topic) + (codec.short(packet_id) if packet_id else b"") + block
        start = codec.byte(first) + codec.varint(len(head) + len(body)) + head
        if (size := len(start) + len(body)) > self._max_bytes:
            raise MalformedMessage(
                f"Its packet has {size:,} bytes, and the client takes {self._max_bytes:,} at most."
            )
        if alias:
            self._aliases[topic] = alias
        return start + body if isinstance(body, bytes) and is_joined(publication) else start

    def _own_properties(self, message: Message, identifiers: list[int]) -> bytes:
        block = b""
        if message.due_ms:
            left_s = -((self._clock.now_ms() - message.due_ms) // 1000)
            block = properties.number(
                properties.MESSAGE_EXPIRY, min(max(left_s, 1), _MAX_EXPIRY_S), 4
            )
        for identifier in identifiers:
            block += codec.byte(properties.SUBSCRIPTION_IDENTIFIER) + codec.varint(identifier)
        return block


def is_joined(publication: Publication) -> bool:
    body = publication.body
    return isinstance(body, bytes) and len(body) < JOIN_BELOW_BYTES


def _alias(alias: int) -> bytes:
    return properties.number(properties.TOPIC_ALIAS, alias, 2)
