"""Convert between a PUBLISH and the core's `Content`.

Nothing is lost on the way there and back, since the broker's own copies of a message take it. Where
headers and properties cannot say just what the packet did, one more property has its properties
whole.
"""

import json
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Final

from mantou.core.model import no_local
from mantou.core.model.content import Body, BodyKind, Content, Value
from mantou.core.model.mqtt_names import address_of, topic_name_of
from mantou.core.publishing.retroactive import WAS_RETAINED
from mantou.wire.mqtt import codec, properties
from mantou.wire.mqtt.codec import Fields
from mantou.wire.mqtt.reasons import MqttError
from mantou.wire.openwire.mapping import SURELY_SHORT
from mantou.wire.stomp import advisories
from mantou.wire.stomp.maps import as_text

QOS: Final = "ActiveMQ.MQTT.QoS"
CONTENT_TYPE: Final = "content-type"
GROUP: Final = "JMSXGroupID"
WHOLE: Final = "mantouMqttProperties"
_USER_ID: Final = "JMSXUserID"

# A user property of such a name would speak for the broker, or give it orders.
_RESERVED: Final = ("JMS", "AMQ_", "ActiveMQ.", "mantou", "redeliveryDelay", CONTENT_TYPE)
_NOT_SHOWN: Final = frozenset({QOS, CONTENT_TYPE, WHOLE, WAS_RETAINED, no_local.MARK})


def read_block(block: bytes) -> properties.Properties:
    """Raises MqttError."""
    return properties.read_all(Fields(block, 0, len(block)), properties.FORWARDED, len(block))


def group_of(found: properties.Properties) -> str | None:
    return next((v for k, v in found.user if k == GROUP and 0 < len(v) <= SURELY_SHORT), None)


def to_content(topic: str, qos: int, block: bytes, payload: bytes) -> Content:
    """The caller gives the result its identity and its times."""
    content = Content(
        destination=address_of(topic),
        body=Body(BodyKind.BYTES, payload),
        properties={QOS: qos},
        persistent=qos > 0,
    )
    if block:
        _add_properties(content, found := read_block(block))
        again = found if (rebuilt := block_of(content)) == block else read_block(rebuilt)
        if (again.values, again.user) != (found.values, found.user):
            content.properties[WHOLE] = b64encode(block).decode()
    return content


def qos_of(content: Content) -> int:
    """The highest at which it goes out."""
    qos = content.properties.get(QOS)
    return qos if type(qos) is int and 0 <= qos <= 2 else 2 * content.persistent


def block_of(content: Content) -> bytes:
    """Its properties for version 5, without their length."""
    if isinstance(whole := content.properties.get(WHOLE), str):
        with suppress(ValueError, MqttError):  # Any sender can set it.
            return _with_user_id(read_block(b64decode(whole)), content.user_id)
    parts = []
    if content.body.kind in (BodyKind.TEXT, BodyKind.MAP, BodyKind.STREAM):
        parts.append(properties.number(properties.PAYLOAD_FORMAT, 1, 1))
    if (content_type := content.properties.get(CONTENT_TYPE)) is not None:
        parts.append(properties.text(properties.CONTENT_TYPE, as_text(content_type)))
    if content.reply_to is not None and content.reply_to.name:
        parts.append(properties.text(properties.RESPONSE_TOPIC, topic_name_of(content.reply_to)))
    if content.correlation_id is not None:
        data = content.correlation_id.encode(errors="replace")[: codec.MAX_FIELD_BYTES]
        parts.append(codec.byte(properties.CORRELATION_DATA) + codec.binary(data))
    headers = {GROUP: content.group_id, "JMSType": content.type, _USER_ID: content.user_id}
    for name, value in (*content.properties.items(), *headers.items()):
        if value is not None and name not in _NOT_SHOWN:
            parts.append(properties.text(properties.USER_PROPERTY, name, as_text(value)))
    return b"".join(parts)


def payload_of(content: Content) -> bytes:
    """Raises MalformedMessage if the body cannot be decoded."""
    value: Value = content.body.read()
    if isinstance(value, dict | list):
        value = json.dumps(value, default=as_text, ensure_ascii=False, separators=(",", ":"))
    elif value is None and (subject := advisories.describe(content.attachment)):
        value = advisories.to_json(*subject)
    if isinstance(value, str):
        return value.encode(errors="replace")
    return value if isinstance(value, bytes) else b""


def _with_user_id(found: properties.Properties, user_id: str | None) -> bytes:
    """Only the broker says who the sender is."""
    block = found.forwarded
    if any(name == _USER_ID for name, _ in found.user):
        block = properties.without_user_property(block, _USER_ID)
    if user_id is None:
        return block
    return block + properties.text(properties.USER_PROPERTY, _USER_ID, user_id)


def _add_properties(content: Content, found: properties.Properties) -> None:
    values = found.values
    if properties.CONTENT_TYPE in values:
        content.properties[CONTENT_TYPE] = values[properties.CONTENT_TYPE]
    if 0 < len(response_topic := values.get(properties.RESPONSE_TOPIC, "")) <= SURELY_SHORT:
        content.reply_to = address_of(response_topic)
    if (data := values.get(properties.CORRELATION_DATA)) is not None and len(data) <= SURELY_SHORT:
        with suppress(UnicodeDecodeError):
            content.correlation_id = data.decode()
    content.group_id = group_of(found)
    for name, value in found.user:
        if 0 < len(name) <= SURELY_SHORT and not name.startswith(_RESERVED):
            content.properties.setdefault(name, value)
