"""A client that does what the specifications ask of it, and keeps its state between connections."""

import itertools
from collections import Counter
from math import inf

from tests.protocols.mqtt.device import FOR_EVER
from tests.simulator.mqtt.connection import Connection, shared_filter_of
from tests.simulator.mqtt.wills import Will


class Device:
    def __init__(self, world, name, version):
        self.name = name
        self.version = version
        self.connection = None  # the one that it uses
        self.open = []  # those that the broker has not seen end
        self.session = None
        self.wills = []  # that are yet to be decided
        self._world = world
        self._model = world.model
        self._history = world.history
        self._clock = world.clock
        # Its session has one of these expiries, and ends between these times.
        self._expiries_s = {0}
        self._ends_from_ms = self._ends_by_ms = 0
        self._is_end_stored = True
        self._request = None  # Whether an unanswered CONNECT is clean, its expiry, and the rest.
        self._is_leaving = False
        self._forget(is_stored=False)

    def __str__(self):
        return self.name

    @property
    def is_ready(self):
        connection = self.connection
        is_connected = connection and connection.is_accepted and not connection.is_over
        return bool(is_connected) and not self._is_leaving

    @property
    def has_traffic(self):
        link = self.connection and self.connection.link
        return bool(link and (link.to_device or (link.to_broker and not self.connection.is_over)))

    def connect(self, *, clean, expiry_s, will_message=None, delay_s=0, quota=0xFFFF):
        """What it had open is left for the broker to take over."""
        now_ms = self._clock.now_ms()
        may_be_gone = 0 in self._expiries_s or self._ends_from_ms <= now_ms
        # Otherwise it could take a session that the last CONNECT made for the one that it knows.
        clean |= self._request is not None and (self._request[0] or may_be_gone)
        if self.version < 5:
            expiry_s, delay_s, quota = 0 if clean else FOR_EVER, 0, 0xFFFF
        self._request = clean, expiry_s, self._expiries_s == {0} or self._ends_by_ms <= now_ms
        self.abandon("takeover")
        for each in self.wills:
            each.note_return(may_end_session=clean or may_be_gone)
        self._expiries_s.add(expiry_s)
        self._ends_by_ms = inf
        will, fields = will_message and Will(self._world, will_message, delay_s), None
        if will is not None:
            self.wills.append(will)
            fields = {"topic": will_message.topic, "payload": will_message.text, "delay": delay_s}
            fields |= {"qos": will_message.qos, "retain": will_message.is_retained}
        self._history.note(
            f"{self} > CONNECT {'clean' if clean else 'to resume'}, version {self.version}, expiry "
            f"{expiry_s}, quota {quota}{f', will {will_message} after {delay_s} s' if will else ''}"
        )
        connection = self.connection = Connection(self._world, self, will, quota)
        self.open.append(connection)
        properties = {"session_expiry": expiry_s, "receive_maximum": quota}
        connection.link.feed(
            connection.writer.connect(self.name, clean=clean, will=fields, **properties)
        )

    def abandon(self, cause):
        """The broker does not notice."""
        if self.connection is not None:
            self._history.note(f"{self} loses its connection")
            self.connection.lose_packets(cause)
        self.connection, self._is_leaving = None, False

    def cut(self):
        self.abandon("cut")
        self.time_out()

    def time_out(self):
        for each in list(self.open):
            if each is not self.connection:
                each.cut()

    def disconnect(self, *, keeps_will):
        self._is_leaving = True
        self.connection.disconnect(keeps_will=keeps_will and self.version == 5)

    def publish(self, message):
        message.producer, packet_id = self.session, 0
        if message.qos:
            packet_id = next(each for each in itertools.count(1) if each not in self._sending)
            self._sending[packet_id] = message
        self.connection.publish(message, packet_id)

    def subscribe(self, text, qos):
        self.connection.subscribe(self.session, next(self._world.numbers) + 1_000, text, qos)

    def unsubscribe(self, text):
        self.connection.unsubscribe(self.session, next(self._world.numbers) + 1_000, text)

    def read(self, count):
        connection = self.connection
        for _ in range(min(count, len(connection.link.to_device))):
            packet = connection.link.to_device.popleft()
            answer = self._handle(packet)
            if answer is not None and not self._is_leaving:
                connection.answer(answer, packet.id)

    def check_idle(self):
        """All is at rest, so every exchange is over, and what it has acknowledged is stored."""
        require, connection = self._history.require, self.connection
        require(not connection.unanswered, f"no answer comes to {self}: {[*connection.unanswered]}")
        require(not self._sending, f"{self} is still sending {[*self._sending]}")
        require(not self._receiving, f"no PUBREL comes to {self} for {[*self._receiving]}")
        self._final.update(self.session.got)
        self._model.check_complete(self.session)

    def note_rest(self):
        self._is_end_stored = not self.open
        self.wills = [each for each in self.wills if not each.note_rest()]
        for message in self.connection.with_qos_0 if self.is_ready else ():
            if message.settled_at == inf and not self._model.has_failed_since(message):
                self._model.confirm(message)

    def end_with_the_broker(self):
        self.abandon("restart")
        for each in list(self.open):
            each.end()

    def note_restart(self):
        if not self._is_end_stored:
            self._ends_by_ms = self._clock.now_ms() + 1000 * max(self._expiries_s)
        for each in self.wills:
            each.note_restart()

    def on_accepted(self, is_present):
        (clean, expiry_s, is_gone), self._request = self._request, None
        history, now_ms = self._history, self._clock.now_ms()
        if self.version == 3:  # which does not say
            is_present = not (clean or is_gone)
        if is_present:
            history.require(not (clean or is_gone), f"the session of {self} should have ended")
            history.count("session resumed")
            if self.session.connected_at < self._model.restarted_at:
                history.count("session resumed after a restart")
            for each in self.wills:
                if each is not self.connection.will:
                    each.note_resumed()
        else:
            history.require(clean or self._ends_from_ms <= now_ms, f"the session of {self} is lost")
            if self.session.is_stored:
                history.count("clean start" if clean else "session expired")
            self._forget(is_stored=expiry_s > 0)
        self._expiries_s, self._ends_from_ms, self._ends_by_ms = {expiry_s}, inf, inf
        self.session.connected_at = self._model.now()
        self._model.resume(self.session)
        for packet_id, message in self._sending.items():
            if message is None:
                history.count("PUBREL sent again")
                self.connection.answer("PUBREL", packet_id)
            else:
                history.count(f"PUBLISH with QoS {message.qos} sent again")
                self.connection.publish(message, packet_id, dup=True)

    def on_ended(self, connection, *, is_cancelled):
        now_ms = self._clock.now_ms()
        self.open.remove(connection)
        self._is_end_stored = False
        since_ms = now_ms if connection.is_accepted else connection.opened_ms
        self._ends_from_ms = min(self._ends_from_ms, since_ms + 1000 * min(self._expiries_s))
        if not self.open:
            self._ends_by_ms = now_ms + 1000 * max(self._expiries_s)
        if connection.will is not None:
            connection.will.end_connection(self._expiries_s, is_cancelled=is_cancelled)

    def _forget(self, *, is_stored):
        self.session = self._model.new_session(self.name, is_stored=is_stored)
        self._sending = {}  # by packet ID, a message, or None once that is to be released
        self._receiving = {}  # by packet ID, the payload of a PUBLISH with QoS 2
        self._latest = {}  # the connection and the QoS with which each message last came
        self._final = set()
        self._recalls = Counter()  # with QoS 2

    def _handle(self, packet):
        """Return the kind of its answer."""
        if packet.kind == "PUBLISH":
            self._on_publish(packet)
            return (None, "PUBACK", "PUBREC")[packet.qos]
        if packet.kind == "PUBREL":
            self._receiving.pop(packet.id, None)
            return "PUBCOMP"
        if packet.kind == "PUBREC" and packet.codes[0] < 0x80:
            self._sending[packet.id] = None
            return "PUBREL"
        if packet.kind in ("PUBACK", "PUBREC", "PUBCOMP"):
            del self._sending[packet.id]
        return None

    def _on_publish(self, packet):
        history, model = self._history, self._model
        if packet.qos and packet.id in self._receiving:
            is_repeat = packet.qos == 2 and self._receiving[packet.id] == packet.payload
            history.require(is_repeat, f"{self} is sent another message as packet {packet.id}")
            history.count("repeat with QoS 2 recognised")
            return
        if packet.qos == 2:
            self._receiving[packet.id] = packet.payload
        if (message := self._world.message_in(packet.topic, packet.payload)) is None:
            return
        history.count(f"delivery with QoS {packet.qos}")
        if message.is_foreign:
            history.count("delivery from another protocol")
        if (group := shared_filter_of(packet)) is not None:
            history.count("delivery to a member")
            model.shared_got[group].add(message)
        elif packet.retain:
            self._recalls[message] += packet.qos == 2
            asked = model.recall(self.session, message)
            history.require(self._recalls[message] <= asked, f"{self} is given {message} twice")
        else:
            self._check_repeat(message, packet)
            model.receive(self.session, message)

    def _check_repeat(self, message, packet):
        connection, qos = self._latest.get(message, (None, 0))
        self._latest[message] = self.connection, packet.qos
        if connection is None or message.copies > 1:
            return
        require = self._history.require
        require(qos < 2 and connection is not self.connection, f"{self} gets {message} twice")
        require(message not in self._final, f"{message} returns to {self}")
        require(packet.dup or not (qos and packet.qos), f"{message} is a repeat, and is not marked")
        self._history.count("delivery of a repeat")
