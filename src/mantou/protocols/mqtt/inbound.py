"""What one client publishes. Each is answered once it is stored, in the order in which they came.

Before version 5 a refusal cannot be said, and to acknowledge would lose the message. So that ends
the connection, as does in any version a failure of the store, after which the client sends again.
"""

from collections import OrderedDict
from functools import partial
from typing import Final

from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import AccessDenied, BrokerError, StoreError
from mantou.core.model.message import RETAINED
from mantou.core.model.mqtt_names import topic_name_of
from mantou.core.model.topic_filters import is_system
from mantou.core.mqtt.exchanges import Exchanges
from mantou.core.persistence.log import Message
from mantou.core.sessions.client import Client
from mantou.protocols.link import Link, RefusalLog
from mantou.protocols.mqtt import refusals
from mantou.wire.mqtt import packets, properties, reasons
from mantou.wire.mqtt.codec import Fields
from mantou.wire.mqtt.message import Producer
from mantou.wire.mqtt.packets import Dialect
from mantou.wire.mqtt.properties import Properties
from mantou.wire.mqtt.reasons import MqttError, forbidden, malformed

MAX_TOPIC_ALIASES: Final = 100
_MAX_UNANSWERED: Final = 65_535  # which is all the packet identifiers that there are
_COPY_FREELY_BYTES: Final = 4_096


class _Answer:
    __slots__ = ("error", "first", "inbound", "is_known", "packet_id")

    def __init__(self, inbound: "Inbound", first: int, packet_id: int) -> None:
        self.inbound = inbound
        self.first = first
        self.packet_id = packet_id
        self.is_known = False
        self.error: BrokerError | None = None

    def __call__(self, error: BrokerError | None) -> None:
        self.is_known, self.error = True, error
        if error is not None:
            self.inbound.note_refusal(error)
        self.inbound.answer()


class Inbound:
    def __init__(
        self, link: Link, dialect: Dialect, client: Client, exchanges: Exchanges, log: RefusalLog
    ) -> None:
        self._link = link
        self._dialect = dialect
        self._client = client
        self._exchanges = exchanges
        self._log = log
        self._producer = producer_for(client)
        self._aliases: dict[int, bytes] = {}
        self._owed: OrderedDict[_Answer, None] = OrderedDict()  # An empty deque is larger.
        self._releasing = 0
        self._is_doomed = False

    def publish(self, first: int, fields: Fields) -> None:
        qos = first >> 1 & 3
        if qos == 3 or (first & packets.DUP and not qos):
            raise malformed(f"The flags of a PUBLISH, 0x{first & 15:X}, are not valid.")
        topic = fields.binary()
        packet_id = fields.packet_id() if qos else 0
        found = self._dialect.read_properties(fields, properties.IN_PUBLISH)
        now_ms, expiration_ms = self._client.context.clock.now_ms(), 0
        if found.values:
            topic = self._resolve(topic, found)
            if properties.MESSAGE_EXPIRY in found.values:
                expiration_ms = now_ms + 1000 * found.values[properties.MESSAGE_EXPIRY]
        if not topic:
            raise forbidden("A PUBLISH has no topic.")
        data, at, end = fields.data, fields.at, fields.end
        body = data[at:end] if end - at < _COPY_FREELY_BYTES else memoryview(data)[at:end]
        message = self._producer.message(topic, qos, found, body, now_ms, expiration_ms)
        if first & packets.RETAIN and message.address.kind == Kind.TOPIC:
            message.flags |= RETAINED
        if not self._is_doomed:
            self._send(message, qos, packet_id)

    def release(self, packet_id: int) -> None:
        self._check_room()
        is_known = packet_id in self._exchanges.received
        reason = reasons.SUCCESS if is_known else reasons.PACKET_IDENTIFIER_NOT_FOUND
        self._releasing += 1
        self._exchanges.release(packet_id, partial(self._complete, packet_id, reason))

    def note_refusal(self, error: BrokerError) -> None:
        """If it is to end the connection, nothing may pass it while it waits for its turn."""
        if self._is_fatal(error) and not self._is_doomed:
            self._is_doomed = True
            self._client.sender.abandon(error)

    def answer(self) -> None:
        owed, dialect = self._owed, self._dialect
        while owed and (answer := next(iter(owed))).is_known:
            if (error := answer.error) is None:
                self._link.reply(dialect.ack(answer.first, answer.packet_id))
            elif self._is_fatal(error):
                self._client.drop_soon(error)
                return
            else:
                self._log.note(error)
                reason = refusals.in_puback(error)
                self._link.reply(dialect.ack(answer.first, answer.packet_id, reason, str(error)))
            del owed[answer]

    def _send(self, message: Message, qos: int, packet_id: int) -> None:
        refusal = refusal_for(message.address)
        if not qos:
            if refusal is None:
                self._client.sender.send(message, self._note, None)
            else:
                self._note(refusal)
            return
        self._check_room()
        answer = _Answer(self, packets.PUBACK if qos == 1 else packets.PUBREC, packet_id)
        self._owed[answer] = None
        if refusal is not None:
            answer(refusal)
        elif qos == 1:
            self._client.sender.send(message, answer, None)
        else:
            self._exchanges.receive(packet_id, message, self._client.sender, answer)

    def _is_fatal(self, error: BrokerError) -> bool:
        return self._dialect.version < packets.V5 or isinstance(error, StoreError)

    def _note(self, error: BrokerError | None) -> None:
        if error is not None:
            self._log.note(error)

    def _complete(self, packet_id: int, reason: int, error: BrokerError | None) -> None:
        self._releasing -= 1
        if error is None:
            self._link.reply(self._dialect.ack(packets.PUBCOMP, packet_id, reason))
        else:
            self._client.drop_soon(error)

    def _check_room(self) -> None:
        if len(self._owed) + self._releasing >= _MAX_UNANSWERED:
            raise MqttError(
                reasons.RECEIVE_MAXIMUM_EXCEEDED,
                f"{_MAX_UNANSWERED:,} packets are waiting for their answers. Wait for those before "
                "using a packet identifier again.",
            )

    def _resolve(self, topic: bytes, found: Properties) -> bytes:
        if properties.SUBSCRIPTION_IDENTIFIER in found.values:
            raise forbidden("A client's PUBLISH has a subscription identifier.")
        if (alias := found.values.get(properties.TOPIC_ALIAS)) is None:
            return topic
        if not 0 < alias <= MAX_TOPIC_ALIASES:
            raise MqttError(
                reasons.TOPIC_ALIAS_INVALID,
                f"The topic alias {alias} is not from 1 to {MAX_TOPIC_ALIASES}.",
            )
        if topic:
            self._aliases[alias] = topic
        elif alias not in self._aliases:
            raise forbidden(f"The topic alias {alias} has not been given a topic.")
        return self._aliases[alias]


def producer_for(client: Client) -> Producer:
    limits = client.context.settings.now.limits
    return Producer(f"{client.connection_id}:-1:1", limits, client.context.format.cache)


def refusal_for(address: Address) -> BrokerError | None:
    if is_system(address):
        return AccessDenied(
            f"{topic_name_of(address)[:200]!r} is under $SYS, which is the broker's own. "
            "Publish to another topic."
        )
    return None
