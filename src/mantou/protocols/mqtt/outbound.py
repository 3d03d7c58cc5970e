"""What one client is sent, and its answers.

All its consumers share one quota of unanswered packets. One that uses the last of it is stopped,
and they start again in turn. What has to wait, for the quota or for its packet identifier to be
stored, is *held*, and so is all that comes after it.
"""

from functools import partial
from typing import Final

from mantou.core.delivery.consumer import Consumer
from mantou.core.model import no_local
from mantou.core.model.clock import Timer
from mantou.core.model.errors import BrokerError, LimitExceeded, MalformedMessage
from mantou.core.model.message import RECALLED, RETAINED
from mantou.core.model.settings import MB
from mantou.core.model.sizes import LARGE_BYTES
from mantou.core.mqtt.exchanges import Sent
from mantou.core.mqtt.filters import Grant
from mantou.core.mqtt.subscriber import Subscriber
from mantou.core.persistence.log import Message
from mantou.protocols.deflated import Deflated
from mantou.protocols.link import Link, RefusalLog
from mantou.protocols.mqtt.publication import Publication, publication_of
from mantou.protocols.mqtt.publish_writer import PublishWriter, is_joined, usual_packet_id
from mantou.wire.mqtt import packets, reasons
from mantou.wire.mqtt.packets import Dialect
from mantou.wire.mqtt.reasons import forbidden

_MAX_HELD_BYTES: Final = 1 * MB
_PACKET_IDS: Final = 65_535


class Lane:
    """The sink of one consumer."""

    consumer: Consumer

    def __init__(self, outbound: "Outbound") -> None:
        self.shared: Grant | None = None
        self.finished: list[int] = []  # tags, to be acknowledged together
        self._outbound = outbound

    def deliver(self, message: Message, redeliveries: int) -> None:
        subscriber = self._outbound.subscriber
        owed = subscriber.owed if self.consumer is subscriber.durable else None
        if owed is None or not owed.parks(message, redeliveries):
            self._outbound.deliver(self, message, redeliveries)

    def end(self) -> None:
        pass


class _Delivery:
    __slots__ = ("is_stored", "lane", "packet_id", "publication", "qos", "start", "tag")

    def __init__(self, lane: Lane, tag: int, qos: int, packet_id: int) -> None:
        self.lane = lane
        self.tag = tag
        self.qos = qos
        self.packet_id = packet_id
        self.is_stored = True  # its packet identifier, if that has to be
        # Only while it is held.
        self.start = b""
        self.publication: Publication | None = None


class Outbound:
    subscriber: Subscriber  # Set once the core has made it, and before anything is delivered.

    def __init__(
        self, link: Link, dialect: Dialect, writer: PublishWriter, quota: int, log: RefusalLog
    ) -> None:
        self._link = link
        self._dialect = dialect
        self._writer = writer
        self._quota = quota
        self._log = log
        # By packet identifier.
        self._in_flight: dict[int, _Delivery] = {}
        self._released: dict[int, bool] = {}  # until PUBCOMP. True while its PUBREL waits.
        self._spare_id = 0
        self._held: list[_Delivery] = []  # It is short, and an empty deque is large.
        self._held_bytes = 0
        self._stopped: dict[Consumer, None] = {}
        self._unsettled: list[Lane] = []  # those that have something `finished`
        self._awaits_write = False
        self._timers: dict[int, Timer] = {}

    def new_lane(self) -> Lane:
        return Lane(self)

    def start(self) -> None:
        subscriber = self.subscriber
        self.release_finished()
        subscriber.start()
        if waiting := subscriber.session.exchanges.unreceived():
            subscriber.client.context.runtime.spawn(self._watch_expiry(waiting))

    def leave(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()

    def release_finished(self) -> None:
        """End the exchanges of earlier connections whose messages will not come again."""
        for packet_id in self.subscriber.session.exchanges.to_release():
            if packet_id not in self._in_flight and packet_id not in self._released:
                self._release_unasked(packet_id)

    def deliver(self, lane: Lane, message: Message, redeliveries: int) -> None:
        publication, subscriber = publication_of(message), self.subscriber
        grant = lane.shared or self._grant(lane, message, publication)
        exchanges, is_durable = subscriber.session.exchanges, lane.consumer is subscriber.durable
        begun_id = exchanges.id_of(message.ref) if is_durable and exchanges.sent else 0
        if begun_id and begun_id in self._in_flight:  # A rewind replays it, as a new message.
            begun_id = 0
        if grant is None:
            self._finish_after_write(lane, message.seq)
            self._give_up(begun_id)
            return
        qos = 2 if begun_id else min(publication.qos, grant.qos)
        if qos == 2 and not is_durable and subscriber.durable is not None:
            qos = 1  # It is retained, and a new connection may be sent it afresh.
        first, packet_id = packets.PUBLISH | qos << 1, begun_id
        if message.flags & RECALLED or (grant.retain_as_published and message.flags & RETAINED):
            first |= packets.RETAIN
        if qos:
            packet_id = packet_id or self._new_id(message.ref.seq)
            if redeliveries and lane.shared is None:
                first |= packets.DUP
        try:
            start = self._writer.start(message, publication, first, packet_id, grant.identifiers)
        except MalformedMessage as error:
            self._refuse(lane, message.seq, f"It cannot be sent by MQTT. {error}")
            self._give_up(begun_id)
            return
        if not (qos or self._held):
            self._write(message.seq, start, publication)
            self._finish_after_write(lane, message.seq)
            return
        delivery = _Delivery(lane, message.seq, qos, packet_id)
        if qos:
            self._in_flight[packet_id] = delivery
        if qos == 2 and is_durable and not begun_id:
            exchanges.begin(packet_id, message.ref)
            delivery.is_stored = False
            subscriber.client.context.commits.flush(partial(self._stored, delivery))
        if self._held or self._quota <= 0 or not delivery.is_stored:
            delivery.start, delivery.publication = start, publication
            self._held.append(delivery)
            self._held_bytes += len(start) + len(publication.body)
        else:
            self._quota -= 1
            self._write(message.seq, start, publication)
        self.stop_if_full(lane.consumer)

    def stop_if_full(self, consumer: Consumer) -> None:
        if not self._has_room():
            consumer.stop()
            self._stopped[consumer] = None

    def on_puback(self, packet_id: int, reason: int) -> None:
        """Call `go_on` after a run of answers."""
        if self._answered(packet_id, 1, reason):
            self._quota += 1

    def on_pubrec(self, packet_id: int, reason: int) -> None:
        subscriber = self.subscriber
        exchanges = subscriber.session.exchanges
        if self._answered(packet_id, 2, reason):
            if reason >= reasons.UNSPECIFIED_ERROR:
                exchanges.complete(packet_id)
                self._quota += 1
                return
            exchanges.note_received(packet_id)
            self._released[packet_id] = False
        if packet_id not in self._released:
            # One that has yet to be sent again on this connection will be answered again.
            if packet_id not in self._in_flight and packet_id not in exchanges.sent:
                unknown = reasons.PACKET_IDENTIFIER_NOT_FOUND
                self._link.reply(self._dialect.ack(packets.PUBREL, packet_id, unknown))
        elif packet_id not in exchanges.sent:
            self._release(packet_id, None)
        elif not self._released[packet_id]:
            self._released[packet_id] = True
            self.settle()
            subscriber.client.context.commits.flush(partial(self._release, packet_id))

    def on_pubcomp(self, packet_id: int) -> None:
        if packet_id in self._released:
            del self._released[packet_id]
            self.subscriber.session.exchanges.complete(packet_id)
            self._quota += 1

    def go_on(self) -> None:
        """Use what the answers so far have freed."""
        held = self._held
        while held and held[0].is_stored and (self._quota > 0 or not held[0].qos):
            self._write_held(held.pop(0))
        self.settle()
        while self._stopped and self._has_room():
            consumer = next(iter(self._stopped))
            del self._stopped[consumer]
            if not consumer.closed:
                consumer.start()

    def settle(self) -> None:
        if self._unsettled:
            lanes, self._unsettled = self._unsettled, []
            for lane in lanes:
                tags, lane.finished = lane.finished, []
                lane.consumer.acknowledge(tags)
                self._note_answered(lane, tags)

    def _note_answered(self, lane: Lane, tags: list[int]) -> None:
        subscriber = self.subscriber
        if subscriber.owed is not None and lane.consumer is subscriber.live:
            subscriber.owed.note_answered(tags)

    def _grant(self, lane: Lane, message: Message, publication: Publication) -> Grant | None:
        """None: it is not to be sent."""
        subscriber, address = self.subscriber, publication.address
        grant = subscriber.grants.get(address.name) or subscriber.grant_for(address)
        is_also_durable = grant.is_durable and not message.flags & RECALLED
        # One that nobody asks for was buffered before an UNSUBSCRIBE.
        if lane.consumer is subscriber.live and (is_also_durable or not grant.is_asked_for):
            return None
        if grant.no_local and no_local.is_from(message.content, subscriber.session.client_id):
            return grant.for_own
        return grant

    def _has_room(self) -> bool:
        return self._quota > len(self._held) and self._held_bytes < _MAX_HELD_BYTES

    def _new_id(self, seq: int) -> int:
        packet_id, sent = usual_packet_id(seq), self.subscriber.session.exchanges.sent
        for _ in range(_PACKET_IDS + 1):
            if not (
                packet_id in self._in_flight or packet_id in sent or packet_id in self._released
            ):
                return packet_id
            packet_id = self._spare_id = self._spare_id % _PACKET_IDS + 1
        raise LimitExceeded("The client has left every packet identifier unanswered.")

    def _write(self, tag: int, start: bytes, publication: Publication) -> None:
        body = publication.body
        if is_joined(publication):
            self._link.write(start)
        elif isinstance(body, Deflated) or len(body) >= LARGE_BYTES:
            self._link.write_large(tag, start, body)
        else:
            self._link.write(start, body)

    def _write_held(self, delivery: _Delivery) -> None:
        start, publication = delivery.start, delivery.publication
        assert publication is not None
        delivery.start, delivery.publication = b"", None
        self._held_bytes -= len(start) + len(publication.body)
        self._write(delivery.tag, start, publication)
        if delivery.qos:
            self._quota -= 1
        else:
            self._finish_after_write(delivery.lane, delivery.tag)

    def _answered(self, packet_id: int, qos: int, reason: int) -> bool:
        """False if no such packet has been sent on this connection."""
        delivery = self._in_flight.get(packet_id)
        if delivery is None or delivery.publication is not None:
            return False
        if delivery.qos != qos:
            raise forbidden(f"A PUBLISH with QoS {delivery.qos} is answered as if it had {qos}.")
        del self._in_flight[packet_id]
        if reason < reasons.UNSPECIFIED_ERROR:
            self._finish(delivery.lane, delivery.tag)
        else:
            cause = f"java.lang.Throwable: An MQTT client refused it, with reason 0x{reason:02X}."
            self._reject(delivery.lane, delivery.tag, cause)
        return True

    def _finish(self, lane: Lane, tag: int) -> None:
        if not lane.finished:
            self._unsettled.append(lane)
        lane.finished.append(tag)

    def _finish_after_write(self, lane: Lane, tag: int) -> None:
        self._finish(lane, tag)
        if not self._awaits_write:
            self._awaits_write = True
            self._link.after_write(self._written)

    def _written(self) -> None:
        self._awaits_write = False
        self.settle()

    def _refuse(self, lane: Lane, tag: int, cause: str) -> None:
        self._log.note(MalformedMessage(cause))
        reject = partial(self._reject, lane, tag, f"java.lang.Throwable: {cause}")
        lane.consumer.context.runtime.defer(reject)

    def _reject(self, lane: Lane, tag: int, cause: str) -> None:
        lane.consumer.reject([tag], cause)
        self._note_answered(lane, [tag])

    def _stored(self, delivery: _Delivery, error: BrokerError | None) -> None:
        client = self.subscriber.client
        if error is not None:
            client.drop_soon(error)
        elif not client.closed:
            delivery.is_stored = True
            client.context.runtime.defer(self._go_on_if_open)

    def _go_on_if_open(self) -> None:
        if not self.subscriber.client.closed:
            self.go_on()

    async def _watch_expiry(self, packet_ids: list[int]) -> None:
        """One that expires before it is sent again would keep its packet identifier for ever."""
        client, exchanges = self.subscriber.client, self.subscriber.session.exchanges
        try:
            for packet_id in packet_ids:
                if (sent := self._unsent(packet_id)) is not None:
                    due_ms = await exchanges.expiry_of(packet_id, client.context.pages)
                    self._release_at(due_ms, packet_id, sent)
        except BrokerError as error:
            client.drop_soon(error)

    def _unsent(self, packet_id: int) -> Sent | None:
        is_taken = packet_id in self._in_flight or packet_id in self._released
        if is_taken or self.subscriber.client.closed:
            return None
        return self.subscriber.session.exchanges.sent.get(packet_id)

    def _release_at(self, due_ms: int, packet_id: int, sent: Sent) -> None:
        if not due_ms or self._unsent(packet_id) != sent:
            return
        clock = self.subscriber.client.context.clock
        if due_ms > clock.now_ms():
            again = partial(self._release_at, due_ms, packet_id, sent)
            self._timers[packet_id] = clock.call_later(due_ms - clock.now_ms(), again)
        else:
            self._give_up(packet_id)

    def _give_up(self, packet_id: int) -> None:
        """End an earlier connection's exchange, if there is one, without its message."""
        if packet_id:
            self.subscriber.session.exchanges.note_received(packet_id)
            self._release_unasked(packet_id)

    def _release_unasked(self, packet_id: int) -> None:
        self._quota -= 1
        self._released[packet_id] = False
        self._release(packet_id, None)

    def _release(self, packet_id: int, error: BrokerError | None) -> None:
        if packet_id in self._released:
            self._released[packet_id] = False
        if error is None:
            self._link.reply(self._dialect.ack(packets.PUBREL, packet_id))
        else:
            self.subscriber.client.drop_soon(error)
