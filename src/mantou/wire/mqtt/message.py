"""MQTT's encoding: an envelope, and then a PUBLISH's topic, properties and payload as they came."""

from functools import lru_cache
from struct import Struct
from struct import error as StructError
from typing import Final

from mantou.core.model.address import Address
from mantou.core.model.content import Content
from mantou.core.model.derived import DerivedCache
from mantou.core.model.errors import MalformedMessage
from mantou.core.model.message import GROUPED, PERSISTENT
from mantou.core.model.mqtt_names import UNSAFE_CHARACTER, address_of
from mantou.core.model.settings import Limits
from mantou.core.persistence.log import Message
from mantou.wire.encoding import Encoding, stamp_at
from mantou.wire.mqtt import codec, mapping, properties
from mantou.wire.mqtt.properties import Properties
from mantou.wire.mqtt.reasons import TOPIC_NAME_INVALID, MqttError

MQTT: Final = 106  # It differs from each other encoding's number in four bits.

# The encoding's number, the QoS, the seq, the timestamp, the expiration, the producer's sequence,
# and the lengths of the producer's ID, the topic and the properties, which follow in this order.
_ENVELOPE: Final = Struct(">BBqqqqHHI")
_ENVELOPE_BYTES: Final = 42
_SEQ_START: Final = 2
_pack_envelope: Final = _ENVELOPE.pack
_unpack_envelope: Final = _ENVELOPE.unpack_from
_MAX_CACHED_TOPIC_BYTES: Final = 256
_PRIORITY: Final = 4


class MqttMessage(Message):
    __slots__ = ()

    def parts(self) -> tuple[int, bytes, bytes, int]:
        """Its QoS, its topic, its properties, and where its own payload begins."""
        data = self.payload
        topic_at = _ENVELOPE_BYTES + (data[34] << 8 | data[35])
        block_at = topic_at + (data[36] << 8 | data[37])
        body_at = block_at + (data[38] << 24 | data[39] << 16 | data[40] << 8 | data[41])
        return data[1], data[topic_at:block_at], data[block_at:body_at], body_at

    def decode(self) -> Content:
        qos, topic, block, body_at = self.parts()
        content = mapping.to_content(topic.decode(), qos, block, self.payload[body_at:])
        _, _, _, timestamp_ms, expiration_ms, sequence, size, _, _ = _unpack_envelope(self.payload)
        content.timestamp_ms, content.expiration_ms = timestamp_ms, expiration_ms
        content.producer_id = self.payload[_ENVELOPE_BYTES : _ENVELOPE_BYTES + size].decode()
        content.producer_sequence = sequence
        return content

    def stamp(self, seq: int, now_ms: int) -> None:
        stamp_at(self, _SEQ_START, seq, now_ms)


class Producer:
    """Makes the messages of one connection."""

    def __init__(self, producer_id: str, limits: Limits, cache: DerivedCache) -> None:
        self.sequence = 0
        self._id = producer_id
        self._encoded_id = producer_id.encode()
        self._limits = limits
        self._cache = cache

    def message(
        self,
        topic: bytes,
        qos: int,
        found: Properties,
        body: bytes | memoryview,
        now_ms: int,
        expiration_ms: int,
    ) -> Message:
        """Raises MqttError if the topic is no name to publish under."""
        message, own_id, block = MqttMessage(), self._encoded_id, found.forwarded
        message.address = read_topic(topic)
        self.sequence = sequence = self.sequence + 1
        envelope = _pack_envelope(
            MQTT, qos, 0, now_ms, expiration_ms, sequence, len(own_id), len(topic), len(block)
        )
        payload = b"".join((envelope, own_id, topic, block, body))
        message.hold(payload, MQTT, self._limits, self._cache)
        message.property_count = len(found.user)
        message.flags = PERSISTENT if qos else 0
        if message.property_count and mapping.group_of(found) is not None:
            message.flags |= GROUPED
        message.due_ms = expiration_ms
        message.priority = _PRIORITY
        message.producer_id = self._id
        message.producer_sequence = sequence
        return message


class MqttEncoding(Encoding):
    def __init__(self, limits: Limits, cache: DerivedCache) -> None:
        super().__init__(MQTT, limits, cache)

    def build(self, content: Content) -> Message | None:
        """The broker's copies say more than a PUBLISH can."""
        return None

    def load(self, payload: bytes) -> Message:
        """A payload is sound if it is just what its own parts would be stored as."""
        try:
            _, _, seq, timestamp_ms, expiration_ms, sequence, size, _, _ = _unpack_envelope(payload)
            qos, topic, block, body_at = self.wrap(payload).parts()
            producer_id = payload[_ENVELOPE_BYTES : _ENVELOPE_BYTES + size].decode()
            producer = Producer(producer_id, self.limits, self.cache)
            producer.sequence = sequence - 1
            found = mapping.read_block(block) if block else properties.NONE
            body = memoryview(payload)[body_at:]
            message = producer.message(topic, qos, found, body, timestamp_ms, expiration_ms)
            message.stamp(seq, 0)
            if message.payload == payload and qos <= 2 and expiration_ms >= 0:
                return message
        except (StructError, ValueError, MqttError):
            pass
        raise MalformedMessage("A stored message cannot be read. It is no MQTT packet.")

    def wrap(self, payload: bytes) -> MqttMessage:
        message = MqttMessage()
        message.hold(payload, MQTT, self.limits, self.cache)
        return message


def read_topic(topic: bytes) -> Address:
    """Raises MqttError."""
    return _read_topic(topic) if len(topic) > _MAX_CACHED_TOPIC_BYTES else _read_cached(topic)


def _read_topic(topic: bytes) -> Address:
    name = codec.as_text(topic)
    if not name or "+" in name or "#" in name or UNSAFE_CHARACTER.search(name):
        raise MqttError(
            TOPIC_NAME_INVALID,
            f"{name[:200]!r} is no topic to publish to. Give a name with no +, # or control "
            "character.",
        )
    return address_of(name)


_read_cached: Final = lru_cache(16_384)(_read_topic)
