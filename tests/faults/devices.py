"""MQTT clients with persistent sessions, which go on with their exchanges after each kill."""

import itertools

from tests.faults import workload
from tests.faults.connections import Connection, Gone, OpenWire, Refused
from tests.faults.history import Outcome, Violation
from tests.faults.workload import END, HOLDERS, NEWS, PRICES, Actor, body_of
from tests.protocols.mqtt.device import FOR_EVER
from tests.protocols.mqtt.packets import Writer, parse

_UNAVAILABLE = (3, 0x88)
_TOPIC = PRICES.name.replace(".", "/")


class Mqtt(Connection):
    """Like the other connections, it does nothing by itself."""

    protocol = "mqtt"

    def __init__(self, broker, version=5):
        super().__init__(broker)
        self.writer = Writer(version)
        self._rest = b""

    def log_in(self, client_id):
        """Return whether its session was there. Only one with no name is clean."""
        stays = {"clean": False, "session_expiry": FOR_EVER} if client_id else {}
        self.write(self.writer.connect(client_id, **stays))
        answer = self.expect("CONNACK")
        if answer.codes != [0]:
            raise (Gone if answer.codes[0] in _UNAVAILABLE else Refused)(str(answer))
        return answer.is_present

    def subscribe(self, qos_by_filter):
        self.write(self.writer.subscribe(0xFFFF, qos_by_filter))
        if (answer := self.expect("SUBACK")).codes != list(qos_by_filter.values()):
            raise Refused(str(answer))

    def publish(self, *fields, **options):
        self.write(self.writer.publish(*fields, **options))

    def answer(self, kind, packet_id):
        self.write(self.writer.ack(kind, packet_id))

    def expect(self, kind):
        """The first of this kind. Others keep their places."""
        while not (found := [each for each in self.deliveries if each.kind == kind]):
            self.read()
        self.deliveries.remove(found[0])
        return found[0]

    def retained(self, topic):
        """What it retains comes ahead of anything new."""
        self.subscribe({topic: 0, "marker": 0})
        self.publish("marker", "")
        given = itertools.takewhile(lambda each: each.topic != "marker", iter(self.receive, None))
        return [each.payload for each in given if each.retain]

    def _take_in(self, data):
        packets, self._rest = parse(self._rest + data, self.writer.version)
        self.deliveries += (each for each in packets if each.kind != "DISCONNECT")


class Device(Actor):
    _has_session = False

    def run(self, broker):
        while True:
            with self._resume(broker, self.random.choice([4, 5])) as connection:
                self.visit(connection)

    def _resume(self, broker, version):
        connection = Mqtt(broker, version)
        try:
            if not connection.log_in(self.name) and self._has_session:
                self.history.noticed.append(Violation("lost", f"the session of {self.name}"))
        except BaseException:
            connection.drop()
            raise
        self._has_session = True
        return connection


class Sensor(Device):
    """It repeats only what has QoS 2, so any second copy is the broker's fault."""

    def __init__(self, name, history, seed):
        super().__init__(name, history, seed)
        self._sending = {}  # by packet ID: its QoS, key, act and whether it is to be retained
        self._retained = [None]  # the keys of which one is

    def visit(self, connection):
        self._sending = {i: each for i, each in self._sending.items() if each[0] == 2}
        for packet_id, (_, _, act, _) in self._sending.items():
            if act.outcome is Outcome.CONFIRMED:
                connection.answer("PUBREL", packet_id)
            else:
                self._publish(connection, packet_id, dup=True)
        self._finish(connection)
        self._check_retained(connection.broker)
        for _ in range(self.random.randint(1, 8)):
            for packet_id in range(1, self.random.randint(2, 7)):
                act, retains = self.history.act(Outcome.UNKNOWN), self.random.random() < 0.3
                key = self.new_key(act, PRICES)
                self._sending[packet_id] = self.random.randint(1, 2), key, act, retains
                self._retained += [key] * retains
                self._publish(connection, packet_id)
            self._finish(connection)

    def _publish(self, connection, packet_id, dup=False):
        qos, key, _, retains = self._sending[packet_id]
        connection.publish(_TOPIC, body_of(key), qos, packet_id, retain=retains, dup=dup)

    def _finish(self, connection):
        while self._sending:
            packet = connection.receive()
            _, key, act, retains = self._sending[packet.id]
            if packet.kind != "PUBCOMP":
                if packet.codes != [0]:
                    raise Refused(str(packet))
                act.outcome = Outcome.CONFIRMED
                if retains:
                    self._retained = self._retained[self._retained.index(key) :]
            if packet.kind == "PUBREC":
                connection.answer("PUBREL", packet.id)
            else:
                del self._sending[packet.id]

    def _check_retained(self, broker):
        with Mqtt(broker) as connection:
            connection.log_in("")
            found = connection.retained(_TOPIC)
        if found not in ([body_of(key)] if key else [] for key in self._retained):
            detail = f"{[each[:20] for each in found]} is retained, not one of {self._retained}"
            self.history.noticed.append(Violation("lost", detail))


class Display(Device):
    """What has QoS 2 is never marked as a repeat, so the history takes any as a violation."""

    def __init__(self, name, history, seed, qos):
        super().__init__(name, history, seed)
        self._qos = qos
        self._unreleased = set()

    def subscribe(self, broker):
        with self._resume(broker, 5) as connection:
            connection.subscribe({"events/#": self._qos})

    def visit(self, connection):
        visit = next(self.history.visits)
        while self.random.random() > 0.01:
            self._step(connection, visit)

    def drain(self, broker):
        with OpenWire(broker) as other:
            other.log_in().send(NEWS, END, {"parity": "even", "for": self.name})
        with self._resume(broker, 5) as connection:
            visit = next(self.history.visits)
            marker = "for", self.name
            while marker not in self._step(connection, visit).properties.get("user", ()):
                pass

    def _step(self, connection, visit):
        packet = connection.receive()
        if packet.kind == "PUBREL":
            self._unreleased.discard(packet.id)
            connection.answer("PUBCOMP", packet.id)
            return packet
        if packet.payload != END and not (packet.qos == 2 and packet.id in self._unreleased):
            again = packet.dup and packet.qos == 1
            receipt = self.record(packet.payload, HOLDERS[self.name], visit, again)
            self.history.act(Outcome.UNKNOWN, acks=[receipt])
        if packet.qos == 2:
            self._unreleased.add(packet.id)
        connection.answer("PUBACK" if packet.qos == 1 else "PUBREC", packet.id)
        return packet


def cast(history, seed):
    """Return the producers and the consumers, with those of the other protocols."""
    producers, consumers = workload.cast(history, seed)
    displays = [Display(f"display{qos}", history, seed, qos) for qos in (1, 2)]
    return [*producers, Sensor("sensor", history, seed)], consumers + displays
