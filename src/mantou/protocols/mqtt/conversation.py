"""One MQTT connection between its CONNACK and its end."""

from collections.abc import Callable
from functools import partial

from mantou.core.broker import Broker
from mantou.core.model.errors import BrokerError, Done
from mantou.core.mqtt.filters import Filter, RetainHandling
from mantou.core.persistence.group_commit import Change
from mantou.protocols.link import Link, RefusalLog
from mantou.protocols.mqtt import refusals
from mantou.protocols.mqtt.inbound import Inbound
from mantou.protocols.mqtt.outbound import Outbound
from mantou.protocols.mqtt.system_topics import SystemTopics
from mantou.wire.mqtt import packets, reasons
from mantou.wire.mqtt.codec import Fields
from mantou.wire.mqtt.packets import Dialect
from mantou.wire.mqtt.reasons import forbidden, malformed

# Handles no further packet, until what it returns is called. That does the step first.
Pause = Callable[[Callable[[], None]], Done]


class Conversation:
    def __init__(
        self,
        broker: Broker,
        link: Link,
        dialect: Dialect,
        outbound: Outbound,
        log: RefusalLog,
        pause: Pause,
    ) -> None:
        self.outbound = outbound
        self._broker = broker
        self._link = link
        self._dialect = dialect
        self._log = log
        self._pause = pause
        self._subscriber = subscriber = outbound.subscriber
        self._inbound = Inbound(link, dialect, subscriber.client, subscriber.session.exchanges, log)
        self._system: SystemTopics | None = None

    def start(self) -> None:
        self.outbound.start()
        if any(each.is_system for each in self._subscriber.session.filters.values()):
            self._system_topics()

    def leave(self) -> None:
        self.outbound.leave()
        if self._system is not None:
            self._system.stop()

    def handle(self, first: int, fields: Fields) -> None:
        dialect, outbound = self._dialect, self.outbound
        if first & 0xF0 == packets.PUBLISH:
            self._inbound.publish(first, fields)
            return
        if dialect.version == packets.V3_1 and first & 2:  # which sets DUP on any that it repeats
            first &= ~packets.DUP
        if first == packets.PUBACK:
            outbound.on_puback(fields.packet_id(), dialect.read_reason(fields))
        elif first == packets.PUBREC:
            outbound.on_pubrec(fields.packet_id(), dialect.read_reason(fields))
        elif first in (packets.PUBREL, packets.PUBCOMP):
            packet_id, _ = fields.packet_id(), dialect.read_reason(fields)
            (self._inbound.release if first == packets.PUBREL else outbound.on_pubcomp)(packet_id)
        elif first == packets.PINGREQ:
            fields.finish()
            self._link.reply(packets.PINGRESP)
        elif first == packets.SUBSCRIBE:
            packet_id, requests = fields.packet_id(), dialect.read_subscribe(fields)
            self._check_filters([asked for asked, _ in requests])
            self._after_own_sends(partial(self._subscribe, packet_id, requests))
        elif first == packets.UNSUBSCRIBE:
            packet_id, texts = fields.packet_id(), dialect.read_unsubscribe(fields)
            self._check_filters([Filter(text, 0) for text in texts])
            self._after_own_sends(partial(self._unsubscribe, packet_id, texts))
        elif first == packets.DISCONNECT:
            self._disconnect(*dialect.read_disconnect(fields))
        elif first in (packets.CONNECT, packets.CONNACK, 0x90, 0xB0, 0xD0, 0xF0):
            raise forbidden(f"A packet of type {first >> 4} is not one that a client may send now.")
        else:
            raise malformed(f"No packet begins with 0x{first:02X}.")

    def _check_filters(self, filters: list[Filter]) -> None:
        """Before version 5 a malformed one makes a malformed packet."""
        for each in filters if self._dialect.version < packets.V5 else ():
            each.check()

    def _after_own_sends(self, step: Callable[[], None]) -> None:
        """What it has just retained is then there, and is not also sent as if it were new."""
        self.outbound.settle()
        if not self._subscriber.client.sender.has_uncommitted:
            step()
            return
        resume, runtime = self._pause(step), self._broker.runtime
        self._broker.commits.submit(Change(lambda _: runtime.defer(partial(resume, None))))

    def _subscribe(self, packet_id: int, requests: list[tuple[Filter, RetainHandling]]) -> None:
        def answer() -> None:
            codes, text = [], ""
            for (asked, _), error in zip(requests, outcomes, strict=True):
                codes.append(asked.qos if error is None else refusals.in_suback(error))
                if error is not None:
                    self._log.note(error)
                    text = text or str(error)
            self._link.reply(self._dialect.list_ack(packets.SUBACK, packet_id, codes, text))
            for (asked, handling), error in zip(requests, outcomes, strict=True):
                if error is None and asked.is_system:
                    system = self._system_topics()
                    if handling is not RetainHandling.NEVER:
                        system.give(asked.name)

        outcomes: list[BrokerError | None] = self._subscriber.subscribe(
            requests, self._pause(answer)
        )

    def _unsubscribe(self, packet_id: int, texts: list[str]) -> None:
        found = map(self._subscriber.unsubscribe, texts)
        codes = [reasons.SUCCESS if each else reasons.NO_SUBSCRIPTION_EXISTED for each in found]

        def answer() -> None:
            self._link.reply(self._dialect.list_ack(packets.UNSUBACK, packet_id, codes))
            self.outbound.release_finished()

        self._subscriber.flush(self._pause(answer))

    def _disconnect(self, reason: int, expiry_s: int | None) -> None:
        session = self._subscriber.session
        if expiry_s is not None:
            if expiry_s and not session.expiry_s:
                raise forbidden("A DISCONNECT sets a session expiry, and the CONNECT had none.")
            session.set_expiry(expiry_s)
        if reason == reasons.SUCCESS:
            self._broker.mqtt.wills.cancel(session.client_id)
        self._link.close()

    def _system_topics(self) -> SystemTopics:
        self._system = self._system or SystemTopics(self._broker, self._subscriber)
        return self._system
