"""One MQTT connection: its CONNECT, the order of its packets, and its last words."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

from mantou.core.model.errors import AccessDenied, BrokerError, Done
from mantou.core.mqtt.session import NEVER
from mantou.core.mqtt.subscriber import MAX_IN_FLIGHT
from mantou.core.mqtt.wills import NO_EXPIRY, Will
from mantou.core.sessions.client import Client
from mantou.protocols.link import Context, Link, RefusalLog, log_in
from mantou.protocols.mqtt import refusals
from mantou.protocols.mqtt.conversation import Conversation
from mantou.protocols.mqtt.inbound import MAX_TOPIC_ALIASES, producer_for, refusal_for
from mantou.protocols.mqtt.outbound import Outbound
from mantou.protocols.mqtt.publish_writer import PublishWriter
from mantou.wire import http
from mantou.wire.mqtt import codec, packets, properties, reasons
from mantou.wire.mqtt.codec import Decoder
from mantou.wire.mqtt.packets import Connect, Dialect, LastWill
from mantou.wire.mqtt.reasons import MqttError, forbidden

_FILTERS: Final = 20_000  # that a packet may always have, so that each gets an answer of its own


class MqttSession:
    def __init__(self, link: Link, context: Context) -> None:
        self._link = link
        self._context = context
        limits = context.broker.limits
        self._max_packet_bytes = min(
            context.max_mqtt_frame_bytes or context.max_frame_bytes, codec.MAX_PACKET_BYTES
        )
        self._decoder = Decoder(limits.max_login_frame_bytes, "max_login_frame_bytes")
        self._dialect = Dialect(
            limits.max_headers, max(limits.max_consumers_per_connection, _FILTERS)
        )
        self._login: asyncio.Task[None] | None = None
        self._client: Client | None = None
        self._conversation: Conversation | None = None
        self._is_accepted = False
        self._has_begun = False
        self._paused = False
        self._ended = False

    @property
    def partial_bytes(self) -> int:
        return 0 if self._paused else self._decoder.pending_bytes

    def receive(self, data: bytes) -> None:
        if self._ended or not data:
            return
        if not self._has_begun and data[0] != packets.CONNECT:
            if http.is_request(data):
                raise http.HttpRequest("MQTT")
            hint = " It asks for TLS, which this port lacks. Turn that off." * (data[0] == 0x16)
            raise forbidden(f"This port takes MQTT, and the first packet is no CONNECT.{hint}")
        self._has_begun = True
        self._decoder.feed(data)
        self._handle_packets()

    def farewell(self, error: Exception) -> None:
        if isinstance(error, http.HttpRequest):
            self._say_last(error.response())
        elif not self._is_accepted:
            self._say_last(self._dialect.refusal(refusals.in_connack(error), str(error)))
        else:
            self._say_last(self._dialect.disconnect(refusals.in_disconnect(error), str(error)))

    def closed(self) -> None:
        has_hung_up, self._ended = not self._ended, True
        if has_hung_up and self._paused and self._conversation is not None:
            with suppress(MqttError, BrokerError):
                self._conversation.handle_last(self._decoder)
        self._decoder.clear()
        if self._login is not None:
            self._login.cancel()
        if self._conversation is not None:
            self._conversation.leave()

    def _handle_packets(self) -> None:
        decoder, conversation, client = self._decoder, self._conversation, self._client
        if conversation is None or client is None:
            if not self._paused and decoder.next_packet() >= 0:
                self._connect(self._dialect.read_connect(decoder.fields))
            return
        while not (self._paused or self._ended or client.is_dropping):
            if (first := decoder.next_packet()) < 0:
                break
            conversation.handle(first, decoder.fields)
        if self._is_accepted and not self._ended:
            conversation.outbound.go_on()

    def _connect(self, connect: Connect) -> None:
        version, broker = self._dialect.version, self._context.broker
        needs_id = version == packets.V3_1 or (version < packets.V5 and not connect.clean_start)
        limit = broker.limits.max_name_length
        if (needs_id and not connect.client_id) or len(connect.client_id) > limit:
            raise MqttError(
                reasons.CLIENT_IDENTIFIER_NOT_VALID,
                f"This session needs a client ID of 1 to {limit:,} characters (max_name_length).",
            )
        self._paused = True
        self._login = log_in(
            self._context,
            self._link,
            partial(self._logged_in, connect),
            user_name=connect.user_name,
            password=None
            if connect.password is None
            else connect.password.decode(errors="replace"),
            client_id=connect.client_id or f"mantou{broker.runtime.random.getrandbits(68):017x}",
            steals=True,
            protocol="mqtt",
            version={packets.V3_1: "3.1", packets.V5: "5"}.get(version, "3.1.1"),
        )

    def _logged_in(self, connect: Connect, outcome: Client | BrokerError) -> None:
        self._login = None
        if isinstance(outcome, BrokerError):
            is_wrong = isinstance(outcome, AccessDenied) and connect.user_name is not None
            reason = reasons.BAD_USER_NAME_OR_PASSWORD if is_wrong else refusals.in_connack(outcome)
            self._say_last(self._dialect.refusal(reason, str(outcome)))
            return
        context, values = self._context, connect.properties.values
        broker, dialect, link = context.broker, self._dialect, self._link
        log = RefusalLog(f"an MQTT packet of {outcome}")
        writer = PublishWriter(dialect, values.get(properties.TOPIC_ALIAS_MAXIMUM, 0), broker.clock)
        quota = min(
            values.get(properties.RECEIVE_MAXIMUM, 0xFFFF), context.mqtt_prefetch or MAX_IN_FLIGHT
        )
        outbound = Outbound(link, dialect, writer, quota, log)
        keeps_session = dialect.version < packets.V5 and not connect.clean_start
        outbound.subscriber, is_present = broker.mqtt.connect(
            outcome,
            outbound,
            clean_start=connect.clean_start,
            expiry_s=NEVER if keeps_session else values.get(properties.SESSION_EXPIRY, 0),
            will=None if connect.will is None else _will(connect.will, outcome),
            prefetch=context.mqtt_prefetch,
        )
        self._client = outcome
        conversation = Conversation(broker, link, dialect, outbound, log, self._pause)
        self._conversation = conversation
        accept = self._pause(partial(self._accept, connect, conversation, is_present))
        outbound.subscriber.flush(accept)

    def _accept(self, connect: Connect, conversation: Conversation, is_present: bool) -> None:
        told = properties.number(properties.MAXIMUM_PACKET_SIZE, self._max_packet_bytes, 4)
        told += properties.number(properties.TOPIC_ALIAS_MAXIMUM, MAX_TOPIC_ALIASES, 2)
        keep_alive_ms = 1000 * connect.keep_alive_s
        if not keep_alive_ms and (keep_alive_ms := self._context.mqtt_default_keep_alive_ms):
            seconds = min(max(keep_alive_ms // 1000, 1), 0xFFFF)
            told += properties.number(properties.SERVER_KEEP_ALIVE, seconds, 2)
        if not connect.client_id:
            client_id = conversation.outbound.subscriber.session.client_id
            told += properties.text(properties.ASSIGNED_CLIENT_IDENTIFIER, client_id)
        self._link.reply(self._dialect.connack(is_present, told))
        self._link.keep_alive(read_timeout_ms=keep_alive_ms * 3 // 2, write_interval_ms=0, beat=b"")
        self._decoder.max_packet_bytes = self._max_packet_bytes
        self._decoder.setting = "max_frame_bytes, or the connector's wireFormat.maxFrameSize"
        self._is_accepted = True
        conversation.start()

    def _pause(self, step: Callable[[], None]) -> Done:
        self._paused = True
        self._link.hold(True)
        return partial(self._resume, step)

    def _resume(self, step: Callable[[], None], error: BrokerError | None) -> None:
        def go_on() -> None:
            if error is not None:
                raise error
            self._paused = False
            self._link.hold(False)
            step()
            self._handle_packets()

        self._link.guarded(go_on)

    def _say_last(self, words: bytes) -> None:
        self._ended = True
        if words:
            self._link.reply(words)
        self._link.close()


def _will(given: LastWill, client: Client) -> Will:
    message = producer_for(client).message(
        given.topic, given.qos, given.properties, given.payload, 0, 0
    )
    if (refusal := refusal_for(message.address)) is not None:
        raise refusal
    values = given.properties.values
    delay_s = values.get(properties.WILL_DELAY, 0)
    return Will(
        message, given.is_retained, delay_s, values.get(properties.MESSAGE_EXPIRY, NO_EXPIRY)
    )
