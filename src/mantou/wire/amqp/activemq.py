"""AMQP messages that a migration has brought from ActiveMQ.

That stores each as a JMS message, whose properties say how it was written.
"""

from contextlib import suppress
from typing import Final

from mantou.core.model.content import Content, Value
from mantou.wire.amqp import types
from mantou.wire.amqp.conditions import AmqpError
from mantou.wire.amqp.edits import with_user
from mantou.wire.amqp.sections import Sections
from mantou.wire.amqp.values import id_value
from mantou.wire.amqp.writer import described

_NATIVE: Final = "JMS_AMQP_NATIVE"
_SECTION: Final = "JMS_AMQP_ORIGINAL_ENCODING"
_HAD_PROPERTIES: Final = "JMS_AMQP_PROPERTIES"
# How the names begin that it shows to no AMQP consumer.
UNSHOWN: Final = (
    *(_NATIVE, _SECTION, _HAD_PROPERTIES, "AMQ_SCHEDULED_", "JMS_AMQP_DA_"),
    *("JMS_AMQP_HEADER", "JMS_AMQP_FirstAcquirer", "JMS_AMQP_MESSAGE_FORMAT"),
)
# The numbers in JMS_AMQP_ORIGINAL_ENCODING that change anything.
_NO_BODY, _DATA, _SEQUENCE, _BINARY_VALUE = 1, 2, 3, 6


def native_sections(content: Content, body: Value) -> bytes | None:
    """Its transformers `native` and `raw` keep the whole message as the body."""
    if content.properties.get(_NATIVE) is True and isinstance(body, bytes):
        with suppress(AmqpError):
            sections = Sections(body, 0, len(body), checks_body=True)
            if content.user_id is not None:
                sections = with_user(sections, content.user_id)
            return sections.data[sections.annotations_at :]
    return None


def body_section(content: Content, body: Value) -> bytes:
    written_as = content.properties.get(_SECTION)
    if written_as == _NO_BODY and not body:
        return b""
    if written_as == _DATA and isinstance(body, str):
        body = body.encode(errors="replace")
    if written_as == _SEQUENCE and isinstance(body, list):
        return described(types.SEQUENCE, body)
    is_data = isinstance(body, bytes) and written_as != _BINARY_VALUE
    return described(types.DATA if is_data else types.VALUE, body)


def id_in(content: Content, text: str | None) -> object:
    """It writes the type of an ID as the JMS mapping does, but with no `ID:` in front."""
    is_its_own = _HAD_PROPERTIES in content.properties and text and text.startswith("AMQP_")
    if is_its_own and (value := id_value(f"ID:{text}")) != f"ID:{text}":
        return value
    return id_value(text)
