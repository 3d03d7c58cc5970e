"""One of a device's connections, watched at the broker's end.

The model hears of a request when the broker is handed it, and of an answer when that is written.
The device itself hears later, or never.
"""

from functools import partial

from mantou.core.model.errors import ClientIdInUse, StoreError
from tests.protocols.mqtt.packets import Writer
from tests.simulator.mqtt.link import Link
from tests.simulator.mqtt.model import SHARE, matches

SHARED_FILTERS = (f"{SHARE}g/m/#", f"{SHARE}h/m/a")  # Each has its place here, plus 1, as its ID.
_STEPS = ("PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP")


class Connection:
    def __init__(self, world, device, will, quota):
        self.will = will
        self.is_accepted = False
        self.is_over = False
        self.is_leaving = False  # The broker has been handed a DISCONNECT.
        self.opened_ms = world.clock.now_ms()
        self.writer = Writer(device.version)
        self.unanswered = {}  # what to do at the broker's answer, by its kind and packet ID
        self.with_qos_0 = []  # messages that nothing confirms
        self._world = world
        self._model = world.model
        self._history = world.history
        self._device = device
        self._quota = quota
        self._in_flight = set()
        self._unsubscribed = set()
        self._is_cut = False
        self._is_cancelling = False
        process = world.machine.process
        self.link = process.accept(partial(Link, process=process, version=device.version, tap=self))

    def publish(self, message, packet_id, *, dup=False):
        def note():
            self._model.send(message)
            if message.qos:
                answer = "PUBACK" if message.qos == 1 else "PUBREC"
                self.unanswered[answer, packet_id] = partial(self._published, message)
            else:
                self.with_qos_0.append(message)

        expiry = {"expiry": message.lifetime_s} if message.lifetime_s else {}
        fields = message.topic, message.text, message.qos, packet_id
        data = self.writer.publish(*fields, retain=message.is_retained, dup=dup, **expiry)
        self._post(f"PUBLISH {packet_id} {message}", data, note)

    def answer(self, kind, packet_id):
        def note():
            if kind == "PUBREL":
                self.unanswered["PUBCOMP", packet_id] = lambda packet: None
            elif kind != "PUBREC":
                self._in_flight.discard(packet_id)

        self._post(f"{kind} {packet_id}", self.writer.ack(kind, packet_id), note)

    def subscribe(self, session, packet_id, text, qos):
        def note():
            asked = self._model.subscribe(session, text, qos)
            self.unanswered["SUBACK", packet_id] = partial(granted, asked)

        def granted(asked, packet):
            expected = min(qos, 1) if asked.is_shared else qos
            self._history.require(packet.codes == [expected], f"{text} is granted {packet.codes}")
            self._model.grant(session, asked)
            self._history.count("SUBACK")

        named = {"identifier": SHARED_FILTERS.index(text) + 1} if text in SHARED_FILTERS else {}
        data = self.writer.subscribe(packet_id, {text: qos}, **named)
        self._post(f"SUBSCRIBE {text} with QoS {qos}", data, note)

    def unsubscribe(self, session, packet_id, text):
        def note():
            self._unsubscribed.add(text)
            self.unanswered["UNSUBACK", packet_id] = partial(gone, self._model.doubt(session, text))

        def gone(filters, packet):
            self._model.end(session, filters)
            self._history.count("UNSUBACK")

        self._post(f"UNSUBSCRIBE {text}", self.writer.unsubscribe(packet_id, text), note)

    def disconnect(self, *, keeps_will):
        def note():
            self.is_leaving, self._is_cancelling = True, not keeps_will
            if self.will is not None and not keeps_will:
                self.will.is_certain = False

        what = "DISCONNECT" + " with its will" * keeps_will
        self._post(what, self.writer.disconnect(4 * keeps_will), note)

    def carry(self, count):
        """Hand the broker that many packets in one stream, which is cut anywhere."""
        waiting, stream = self.link.to_broker, b""
        for _ in range(0 if self.is_over else min(count, len(waiting))):
            what, data, note = waiting.popleft()
            self._history.note(f"{self._device} > {what}")
            note()
            stream += data
        at = self._world.random.randint(0, len(stream))
        self.link.feed(stream[:at])
        self.link.feed(stream[at:])

    def lose_packets(self, cause):
        lost = [f"{what.split()[0]} to the broker" for what, _, _ in self.link.to_broker]
        lost += [f"{packet.kind} to a device" for packet in self.link.to_device]
        for step in lost:
            if step.startswith(_STEPS):
                self._history.count(f"{step} lost by a {cause}")
        self.link.to_broker.clear()
        self.link.to_device.clear()

    def cut(self):
        self._is_cut = True
        self.link.close()

    def end(self, *, is_cancelled=False):
        if not self.is_over:
            self.is_over = True
            self._device.on_ended(self, is_cancelled=is_cancelled)

    def on_closed(self):
        error, history = self.link.error, self._history
        history.note(f"{self._device} is closed{f': {type(error).__name__}' if error else ''}")
        if isinstance(error, ClientIdInUse):
            history.require(self._device.connection is not self, "nobody has taken it over")
            history.count("takeover")
        elif isinstance(error, StoreError) and self._world.machine.disk.failures:
            history.count("dropped for a failure of the store")
        elif error is None and self.is_leaving and not self._is_cut:
            history.count("DISCONNECT")
        elif not (self._is_cut or self._world.is_stopping):
            history.require(False, f"{self._device} is dropped for no cause: {error!r}")
        self.end(is_cancelled=self._is_cancelling and error is None and not self._is_cut)

    def on_written(self, packet):
        if packet.kind == "PUBLISH":
            self._on_publish(packet)
            return
        self._history.note(f"{self._device} < {packet.kind} {packet.id or ''} {packet.codes}")
        if packet.kind == "CONNACK":
            self.is_accepted = packet.codes == [0]
            if self.is_accepted and self.will is not None:
                self.will.is_certain = True
            if self.is_accepted and self._device.connection is self:
                self._device.on_accepted(packet.is_present)
        elif packet.kind not in ("PUBREL", "DISCONNECT"):
            then = self.unanswered.pop((packet.kind, packet.id), None)
            self._history.require(then, f"{packet.kind} {packet.id} answers nothing")
            if then:
                then(packet)

    def _post(self, what, data, note):
        self.link.to_broker.append((what, data, note))

    def _published(self, message, packet):
        if packet.codes[0] < 0x80:
            self._model.confirm(message)
        else:
            self._history.require(self._model.has_failed_since(message), f"{message} is refused")

    def _on_publish(self, packet):
        require, device = self._history.require, self._device
        message = self._world.message_in(packet.topic, packet.payload)
        marks = f"QoS {packet.qos}{' DUP' * packet.dup}{' RETAIN' * packet.retain}"
        group = shared_filter_of(packet)
        self._history.note(f"{device} < PUBLISH {packet.id} {marks} {message} {group or ''}")
        require(self.is_accepted, f"{device} gets a PUBLISH before its CONNACK")
        if packet.qos:
            require(packet.id not in self._in_flight, f"{device} has packet {packet.id} already")
            self._in_flight.add(packet.id)
            require(len(self._in_flight) <= self._quota, f"{device} is sent beyond its maximum")
        if message is None or device.connection is not self:
            return
        require(message.expired_by_ms > self.opened_ms, f"{message} had expired")
        require(packet.qos <= message.qos, f"{message} is sent with QoS {packet.qos}")
        if packet.retain:
            return
        self._model.check_delivery(device.session, message, group)
        if group is None:
            self._check_qos(device.session, message, packet.qos)
        else:
            self._check_only_member(group, message)
            if not packet.qos:  # It may be lost from here on.
                self._model.shared_got[group].add(message)

    def _check_qos(self, session, message, qos):
        filters = [each for each in session.filters if not each.is_shared]
        firm = [f.qos for f in filters if f.covers(message) and f.granted_at < message.sent_at]
        lowest = min(message.qos, max(firm, default=0))
        highest = max(
            (each.qos for each in filters if matches(each.text, message.topic)), default=0
        )
        self._history.require(lowest <= qos <= highest, f"{message} is sent with QoS {qos}")
        if len(firm) > 1:
            self._history.count("delivery for overlapping filters")

    def _check_only_member(self, group, message):
        other = self._model.shared_with.get((group, message))
        self._model.shared_with[group, message] = self
        if other is not None and message.copies == 1:
            is_free = other.has_left(group)
            self._history.require(is_free, f"{message} goes to two members of {group}")
            if other._device is not self._device:
                self._history.count("delivery to a member after another had it")

    def has_left(self, group):
        """A takeover closes its consumers a moment before the link."""
        return self.is_over or self._device.connection is not self or group in self._unsubscribed


def shared_filter_of(packet):
    identifiers = packet.properties.get("identifier")
    return SHARED_FILTERS[identifiers[0] - 1] if identifiers else None
