"""The broker's `MessageFormat`: every encoding, each known by the number that is stored in a row.

A message keeps the encoding in which it came, and so does a copy of it if that can say the same.
OpenWire can say anything, so it takes the rest.
"""

from typing import Final

from mantou.core.model.content import Content
from mantou.core.model.derived import DerivedCache
from mantou.core.model.errors import StoreError
from mantou.core.model.settings import Limits
from mantou.core.persistence.checksums import FLAGS
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.storage import MessageRow
from mantou.wire.amqp.message import AmqpEncoding
from mantou.wire.encoding import Encoding
from mantou.wire.mqtt.message import MqttEncoding
from mantou.wire.openwire.message import OpenWireEncoding
from mantou.wire.stomp.message import StompEncoding

# A new one needs a new store format and export version, so that older releases refuse it.
_OTHERS: Final = (StompEncoding, MqttEncoding, AmqpEncoding)


class Encodings:
    def __init__(self, limits: Limits) -> None:
        self.cache = DerivedCache()
        self._openwire = OpenWireEncoding(limits, self.cache)
        self._others: list[Encoding] = [each(limits, self.cache) for each in _OTHERS]
        self.encodings = [each.number for each in (self._openwire, *self._others)]

    def build(self, content: Content) -> Message:
        for encoding in self._others:
            if (message := encoding.build(content)) is not None:
                return message
        return self._openwire.build(content)

    def load(self, encoding: int, payload: bytes) -> Message:
        """Raises MalformedMessage if the payload is no message."""
        if encoding not in self.encodings:
            raise StoreError(
                f"A stored message has the encoding {encoding}, which this Mantou does not know. "
                "Upgrade Mantou."
            )
        return self._by_number(encoding).load(payload)

    def copy(self, message: Message) -> Message:
        copy = self._by_number(message.encoding).wrap(message.payload)
        copy.flags = message.flags & FLAGS
        copy.due_ms = message.due_ms
        return copy

    def restore(self, log: Log, rows: list[MessageRow]) -> list[Message]:
        messages: list[Message] = []
        for seq, _, ordinal, volume, stored_ms, due_ms, flags, encoding, payload in rows:
            message = self._by_number(encoding).wrap(payload)
            message.flags = flags
            message.due_ms = due_ms
            message.seq = seq
            message.log = log
            message.ref = MessageRef(log, seq, ordinal, volume, len(payload))
            message.stored_ms = stored_ms
            messages.append(message)
        return messages

    def _by_number(self, number: int) -> Encoding:
        """A row's number can be damaged unseen only if it is from when all were OpenWire's."""
        for encoding in self._others:
            if encoding.number == number:
                return encoding
        return self._openwire
