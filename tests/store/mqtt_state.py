"""Leave one of everything of MQTT's in a served broker, and see that it is all there later."""

import json
import socket

from tests.protocols.mqtt.device import FOR_EVER, NO_LOCAL
from tests.protocols.mqtt.packets import Writer, parse
from tests.support.process import PATIENCE_S

ODD_TOPIC = "plant/a.b,c/馒头"
PROPERTIES = {"content_type": "text/plain", "user": [("k", "1"), ("k", "2")]}


class Mqtt:
    """A connection that resumes its session, if it has a client ID."""

    def __init__(self, broker, client_id="", *, version=5, **fields):
        self.writer = Writer(version)
        self._socket = socket.create_connection(("127.0.0.1", broker.mqtt_port), PATIENCE_S)
        self._packets, self._rest = [], b""
        if client_id:
            fields = {"clean": False, "session_expiry": FOR_EVER, **fields}
        self.send(self.writer.connect(client_id, **fields))
        self.connack = self.receive("CONNACK")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()

    def send(self, data):
        self._socket.sendall(data)

    def receive(self, kind="PUBLISH"):
        while (found := next((e for e in self._packets if e.kind == kind), None)) is None:
            data = self._socket.recv(65_536)
            assert data, f"The broker hung up before a {kind}, after {self._packets}."
            more, self._rest = parse(self._rest + data, self.writer.version)
            self._packets += more
        self._packets.remove(found)
        return found

    def ack(self, kind, packet):
        self.send(self.writer.ack(kind, packet.id))

    def subscribe(self, text, options=1, **properties):
        self.send(self.writer.subscribe(1, {text: options}, **properties))
        assert self.receive("SUBACK").codes == [options & 3]

    def publish(self, topic, payload, **options):
        self.send(self.writer.publish(topic, payload, 1, 1, **options))
        assert self.receive("PUBACK").codes[0] < 0x80

    def take(self, count):
        """The topics and payloads of the next messages."""
        return [(each.topic, each.payload) for each in (self.receive() for _ in range(count))]

    def leave(self):
        """Return once the broker has let go of the connection."""
        self.send(self.writer.disconnect())
        while self._socket.recv(65_536):
            pass


def fill(broker):
    """Return a connection with a will, which has to be open when the broker ends."""
    with Mqtt(broker, "meter") as meter:
        meter.subscribe("plant/#", 1 | NO_LOCAL, identifier=7)
        meter.subscribe("wills/+")
        meter.subscribe("chatter", 0)
        meter.subscribe("$share/crew/jobs/+")
        meter.leave()
    with Mqtt(broker, "exact", version=4) as exact, Mqtt(broker, "sender") as sender:
        exact.subscribe("exact", 2)
        for packet_id, payload in (1, "received"), (2, "sent"), (3, "not released"):
            sender.send(sender.writer.publish("exact", payload, 2, packet_id))
            sender.receive("PUBREC")
        begun = [exact.receive() for _ in range(3)]
        exact.ack("PUBREC", begun[0])
        exact.receive("PUBREL")
        exact.leave()
        sender.publish("packet-ids", json.dumps([each.id for each in begun]), retain=True)
        sender.publish("plant/1", "first", **PROPERTIES)
        sender.publish(ODD_TOPIC, "second")
        sender.publish("jobs/1", "job")
        for name, payload in ("a", "old"), ("b", "gone"), ("a", "new"), ("b", ""), ("c", "kept"):
            sender.publish(f"state/{name}", payload, retain=True)
        sender.leave()
    with Mqtt(broker, "late-comer") as late:
        late.subscribe("state/c")
        assert late.receive().retain
        late.leave()
    return Mqtt(broker, "mortal", will={"topic": "wills/mortal", "payload": "dead", "qos": 1})


def check(broker):
    with Mqtt(broker) as other, Mqtt(broker, "meter") as meter:
        assert meter.connack.is_present
        backlog = {each.topic: each for each in (meter.receive() for _ in range(4))}
        assert [(topic, each.payload) for topic, each in backlog.items() if topic != "jobs/1"] == [
            ("plant/1", b"first"),
            (ODD_TOPIC, b"second"),
            ("wills/mortal", b"dead"),
        ]
        assert backlog["jobs/1"].payload == b"job"
        assert backlog["plant/1"].properties == PROPERTIES | {"identifier": [7]}
        meter.publish("plant/own", "not for itself")
        other.publish("plant/2", "new")
        assert meter.take(1) == [("plant/2", b"new")]
        other.publish("chatter", "live")
        assert meter.take(1) == [("chatter", b"live")]

        other.subscribe("state/#")
        other.publish("state/end", "end")
        assert other.take(3) == [("state/a", b"new"), ("state/c", b"kept"), ("state/end", b"end")]
    with Mqtt(broker, "late-comer") as late:
        copy = late.receive()
        assert (copy.payload, copy.retain) == (b"kept", True)
    with Mqtt(broker, "exact", version=4) as exact, Mqtt(broker, "sender") as sender:
        sender.send(sender.writer.publish("exact", "not released", 2, 3, dup=True))
        sender.receive("PUBREC")
        sender.publish("exact", "end")
        released = exact.receive("PUBREL")
        again = [exact.receive() for _ in range(3)]
        assert [each.payload for each in again] == [b"sent", b"not released", b"end"]
        assert [each.dup for each in again] == [True, True, False]
        sender.subscribe("packet-ids", 0)
        assert json.loads(sender.receive().payload) == [e.id for e in (released, *again[:2])]
