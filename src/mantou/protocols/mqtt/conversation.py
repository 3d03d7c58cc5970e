"""One MQTT connection between its CONNACK and its end."""

from collections.abc import Callable, Iterator
from functools import partial

from mantou.core.broker import Broker
from mantou.core.model.errors import BrokerError, Done
from mantou.core.model.pacer import Pacer
from mantou.core.mqtt.filters import Filter, RetainHandling
from mantou.core.persistence.group_commit import Change
from mantou.protocols.link import Link, RefusalLog
from mantou.protocols.mqtt import refusals
from mantou.protocols.mqtt.inbound import Inbound
from mantou.protocols.mqtt.outbound import Outbound
from mantou.protocols.mqtt.system_topics import SystemTopics
from mantou.wire.mqtt import packets, reasons
from mantou.wire.mqtt.codec import Decoder, Fields
from mantou.wire.mqtt.packets import Dialect
from mantou.wire.mqtt.reasons import forbidden, malformed

Step = Callable[[], None]
# Handles no further packet, until what it returns is called. That does the step first.
Pause = Callable[[Step], Done]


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
            self._link.close()
        elif first in (packets.CONNECT, packets.CONNACK, 0x90, 0xB0, 0xD0, 0xF0):
            raise forbidden(f"A packet of type {first >> 4} is not one that a client may send now.")
        else:
            raise malformed(f"No packet begins with 0x{first:02X}.")

    def handle_last(self, decoder: Decoder) -> None:
        """What came behind a pause, from a client that has hung up since. It awaits no answer."""
        while (first := decoder.next_packet()) >= 0 and not self._subscriber.client.is_dropping:
            if first == packets.DISCONNECT:
                self._disconnect(*self._dialect.read_disconnect(decoder.fields))
                return
            if first not in (packets.SUBSCRIBE, packets.UNSUBSCRIBE):
                self.handle(first, decoder.fields)

    def _check_filters(self, filters: list[Filter]) -> None:
        """Before version 5 a malformed one makes a malformed packet."""
        for each in filters if self._dialect.version < packets.V5 else ():
            each.check()

    def _after_own_sends(self, step: Step) -> None:
        """What it has just retained is then there, and is not also sent as if it were new."""
        self.outbound.settle()
        if not self._subscriber.client.sender.has_uncommitted:
            step()
            return
        resume, runtime = self._pause(step), self._broker.runtime
        self._broker.commits.submit(Change(lambda _: runtime.defer(partial(resume, None))))

    def _subscribe(self, packet_id: int, requests: list[tuple[Filter, RetainHandling]]) -> None:
        codes: list[int] = []
        errors: list[BrokerError] = []

        def subscribe(asked: Filter, handling: RetainHandling) -> None:
            try:
                codes.append(self._subscriber.subscribe(asked, handling))
            except BrokerError as error:
                codes.append(refusals.in_suback(error))
                errors.append(error)
                self._log.note(error)

        def answer() -> None:
            text = str(errors[0]) if errors else ""
            self._link.reply(self._dialect.list_ack(packets.SUBACK, packet_id, codes, text))
            for (asked, handling), code in zip(requests, codes, strict=True):
                if code < reasons.UNSPECIFIED_ERROR and asked.is_system:
                    system = self._system_topics()
                    if handling is not RetainHandling.NEVER:
                        system.give(asked.name)

        self._work_through((partial(subscribe, *each) for each in requests), answer)

    def _unsubscribe(self, packet_id: int, texts: list[str]) -> None:
        codes: list[int] = []

        def unsubscribe(text: str) -> None:
            existed = self._subscriber.unsubscribe(text)
            codes.append(reasons.SUCCESS if existed else reasons.NO_SUBSCRIPTION_EXISTED)

        def answer() -> None:
            self._link.reply(self._dialect.list_ack(packets.UNSUBACK, packet_id, codes))
            self.outbound.release_finished()

        self._work_through((partial(unsubscribe, text) for text in texts), answer)

    def _work_through(self, steps: Iterator[Step], answer: Step) -> None:
        """Over several turns if need be, since a wildcard may have many topics to look at."""
        pacer = Pacer(self._broker.clock)
        for step in steps:
            step()
            if pacer.is_due:
                resume = self._pause(partial(self._work_through, steps, answer))
                self._broker.runtime.defer(partial(resume, None))
                return
        self._subscriber.flush(self._pause(answer))

    def _disconnect(self, reason: int, expiry_s: int | None) -> None:
        session = self._subscriber.session
        if expiry_s is not None:
            if expiry_s and not session.expiry_s:
                raise forbidden("A DISCONNECT sets a session expiry, and the CONNECT had none.")
            session.set_expiry(expiry_s)
        if reason == reasons.SUCCESS:
            self._broker.mqtt.wills.cancel(session.client_id, self._subscriber.client.user)

    def _system_topics(self) -> SystemTopics:
        self._system = self._system or SystemTopics(self._broker, self._subscriber)
        return self._system
