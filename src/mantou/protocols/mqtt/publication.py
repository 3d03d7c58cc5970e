"""A message as MQTT's subscribers get it. It is made once for all of them."""

from typing import Final

from mantou.core.model.errors import MalformedMessage
from mantou.core.model.mqtt_names import topic_name_of
from mantou.core.persistence.log import Message
from mantou.protocols.deflated import Deflated, compact
from mantou.wire.mqtt import codec, mapping
from mantou.wire.mqtt.message import MqttMessage, read_topic

JOIN_BELOW_BYTES: Final = 4_096
_KEY: Final = "mqtt"


class Publication:
    __slots__ = ("address", "block", "body", "fault", "packets", "qos", "topic")

    def __init__(self, message: Message) -> None:
        self.fault = ""  # why it cannot be sent
        self.packets: dict[int, bytes] = {}  # small ones, for those who have nothing special
        self.body: bytes | memoryview | Deflated = b""
        if isinstance(message, MqttMessage):
            self.qos, self.topic, self.block, at = message.parts()
            self.address = read_topic(self.topic)
            data = message.payload
            self.body = data[at:] if len(data) < JOIN_BELOW_BYTES else memoryview(data)[at:]
            return
        content = message.content_once()
        self.address = content.destination
        self.qos, self.block = mapping.qos_of(content), mapping.block_of(content)
        self.topic = topic_name_of(content.destination).encode()
        if len(self.topic) > codec.MAX_FIELD_BYTES:
            self.fault, self.topic = "Its topic's name is too long.", b""
        try:
            self.body = compact(mapping.payload_of(content), len(message.payload))
        except MalformedMessage as error:
            self.fault = str(error)


def publication_of(message: Message) -> Publication:
    found: Publication | None = message.recall(_KEY)
    if found is None:
        found = Publication(message)
        body = found.body
        size = len(body.data if isinstance(body, Deflated) else body) + len(found.block)
        message.keep(_KEY, found, 4 * size if size < JOIN_BELOW_BYTES else size)
    return found
