"""Scripts for MQTT 3.1.1, where Mantou means to agree with ActiveMQ. Each returns what it saw.

None waits for time to pass. A last message shows that nothing else came before it.
"""

import itertools
from contextlib import ExitStack

from mantou.core.model.address import queue, topic
from tests.faults.connections import OpenWire, Stomp
from tests.faults.devices import Mqtt

_END = b"end"


class Device(Mqtt):
    def __init__(self, broker, client_id, **fields):
        super().__init__(broker, version=4)
        self.write(self.writer.connect(client_id, **fields))
        assert self.expect("CONNACK").codes == [0]

    def send(self, name, payload, qos=1, **options):
        packet_id = next(self.numbers)
        self.publish(name, payload, qos, packet_id, **options)
        if qos == 2:
            self.answer("PUBREL", self.expect("PUBREC").id)
        if qos:
            assert self.expect("PUBACK" if qos == 1 else "PUBCOMP").id == packet_id

    def take(self, *, answers=True):
        packet = self.expect("PUBLISH")
        if answers and packet.qos:
            self.answer("PUBACK" if packet.qos == 1 else "PUBREC", packet.id)
        if answers and packet.qos == 2:
            self.answer("PUBCOMP", self.expect("PUBREL").id)
        return packet.topic, packet.payload, packet.qos, packet.retain, packet.dup

    def take_all(self):
        return list(itertools.takewhile(lambda each: each[1] != _END, iter(self.take, None)))

    def leave(self):
        self.write(self.writer.disconnect())
        self.last_words()


class Stage(ExitStack):
    def __init__(self, broker):
        super().__init__()
        self._broker = broker
        self._names = (f"device{number}" for number in itertools.count())

    def device(self, qos_by_filter=None, client_id=None, **fields):
        device = self.enter_context(Device(self._broker, client_id or next(self._names), **fields))
        if qos_by_filter:
            device.subscribe(qos_by_filter)
        return device

    def other(self, protocol):
        return self.enter_context(protocol(self._broker)).log_in()


def wildcards(stage):
    filters = ("w/a/b", "w/+/b", "w/a/+", "w/a/#", "w/#", "+/a/b", "w/+/+")
    readers, sender = [stage.device({text: 1}) for text in filters], stage.device()
    for name in ("w/a", "w/a/b", "w/a/c", "w/c/b", "w/a/b/c", "v/a/b", "w/a.b", "w/A/b"):
        sender.send(name, name)
    sender.send("w/a/b", _END)
    return [reader.take_all() for reader in readers]


def the_lower_qos_of_the_two(stage):
    readers, sender = [stage.device({"q": qos}) for qos in range(3)], stage.device()
    for qos in range(3):
        sender.send("q", str(qos), qos)
    return [reader.take() for reader in readers for _ in range(3)]


def a_session_keeps_its_backlog_until_a_clean_start(stage):
    def resume(qos_by_filter=None):
        return stage.device(qos_by_filter, "keeper", clean=False)

    sender = stage.device()
    resume({"s/#": 1}).leave()
    for number in range(3):
        sender.send(f"s/{number % 2}", str(number))
    reader = resume()
    seen = sorted(reader.take() for _ in range(3))
    reader.leave()
    sender.send("s/0", "for the old session")
    stage.device(None, "keeper").leave()
    reader = resume({"s/#": 1})
    sender.send("s/0", _END)
    return seen + reader.take_all()


def what_was_not_acknowledged_comes_again(stage):
    reader, sender = stage.device({"d": 1}, "doubter", clean=False), stage.device()
    sender.send("d", "first")
    sender.send("d", "second")
    seen = [reader.take(), reader.take(answers=False)]
    reader.leave()
    return [*seen, stage.device(None, "doubter", clean=False).take()]


def the_last_retained_message(stage):
    early, sender = stage.device({"r/a": 1}), stage.device()
    for name, payload in (("r/a", "old"), ("r/a", "new"), ("r/b", "cleared"), ("r/b", "")):
        sender.send(name, payload, retain=True)
    sender.send("r/a", "not retained")
    late = stage.device({"r/+": 1})
    sender.send("r/a", _END)
    return early.take_all(), late.take_all()


def a_will_unless_it_disconnects(stage):
    reader = stage.device({"will": 1})
    stage.device(will={"topic": "will", "payload": "left", "qos": 1}).leave()
    stage.device(will={"topic": "will", "payload": "died", "qos": 1}).drop()
    return reader.take()


def nothing_after_an_unsubscribe(stage):
    reader, sender = stage.device({"u/a": 1, "u/b": 1}), stage.device()
    reader.write(reader.writer.unsubscribe(1, "u/a"))
    reader.expect("UNSUBACK")
    sender.send("u/a", "gone")
    sender.send("u/b", "kept")
    return reader.take()


def names_across_protocols(stage):
    stomp, openwire, device = stage.other(Stomp), stage.other(OpenWire), stage.device({"y/#": 1})
    stomp.subscribe(topic("x.>"))
    openwire.subscribe(queue("Consumer.a.VirtualTopic.x"))
    for name in ("x/1/temp", "x/a.b", "VirtualTopic/x"):
        device.send(name, name)
    seen = [(each.headers["destination"], each.body) for each in (stomp.receive(), stomp.receive())]
    queued = openwire.receive()
    seen.append((queued.body, queued.headers["ActiveMQ.MQTT.QoS"], queued.raw.message.persistent))
    openwire.send(topic("y.1.a/b"), b"bytes")
    return [*seen, device.take()[:2]]


def qos_of_persistent_and_not(stage):
    """This one is meant to differ."""
    openwire, device = stage.other(OpenWire), stage.device({"z": 2})
    for persistent in (True, False):
        openwire.send(topic("z"), str(persistent).encode(), persistent=persistent)
    qos_by_payload = dict(device.take()[1:3] for _ in range(2))
    return qos_by_payload[b"True"], qos_by_payload[b"False"]


SCRIPTS = (
    wildcards,
    the_lower_qos_of_the_two,
    a_session_keeps_its_backlog_until_a_clean_start,
    what_was_not_acknowledged_comes_again,
    the_last_retained_message,
    a_will_unless_it_disconnects,
    nothing_after_an_unsubscribe,
    names_across_protocols,
)
