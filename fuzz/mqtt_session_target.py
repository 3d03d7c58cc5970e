"""Well-formed MQTT packets in any order break nothing, and touch nothing of another client's."""

import random

from fuzz.bench import VICTIMS_REPLIES
from fuzz.sessions import Sessions
from mantou.protocols.mqtt.session import MqttSession
from tests.protocols.mqtt.packets import Writer, parse

TOKENS = [b"\0", b"\7", b"\xfe", b"\xff"]

_TOPICS = (
    *("a", "a/b", "a", "a/b", "news", "VirtualTopic/a", "ActiveMQ/Advisory/Queue", "$SYS/a"),
    *("a.b,c", "/", "*/>", "$reply-to/queue/work"),
    f"$reply-to/temp-queue/{VICTIMS_REPLIES.name}",
)
_FILTERS = (
    *("a", "a/#", "#", "+/b", "news", "$SYS/#", "ActiveMQ/Advisory/#", "a/#/b"),
    *("$share/g/a", "$share/g/#", "$share/s/news", "$share//a"),
)
_IN_CONNECT = (
    *(("session_expiry", 1), ("session_expiry", 100), ("session_expiry", 0xFFFF_FFFF)),
    *(("receive_maximum", 1), ("alias_maximum", 1), ("max_packet", 40), ("problem_information", 0)),
)
_IN_PUBLISH = (
    *(("expiry", 0), ("expiry", 1), ("alias", 1), ("response_topic", "r"), ("payload_format", 1)),
    *(("user", [("JMSXGroupID", "g")]), ("user", [("AMQ_SCHEDULED_DELAY", "100")])),
)
_ANSWERS = {("PUBLISH", 1): "PUBACK", ("PUBLISH", 2): "PUBREC", ("PUBREL", 0): "PUBCOMP"}


def seeds():
    return [random.Random(number).randbytes(400) for number in range(12)]


def _some(dice, properties):
    return dict(dice.pick(*properties) for _ in range(dice.pick(0, 1, 2)))


class _Stranger:
    def __init__(self, link, victims_tags):
        self.link = link
        self._writer = None
        self._owed = [("PUBACK", tag % 0xFFFF + 1) for tag in victims_tags]

    def next_frame(self, dice):
        if self._writer is None:
            self._writer = Writer(dice.pick(5, 4, 5, 3))
            return self._connect(dice)
        self.read_answers()
        steps = [self._publish, self._subscribe, self._answer] * 8
        return dice.pick(*steps, *[self._release, self._unsubscribe] * 3, self._end)(dice)

    def read_answers(self):
        if self._writer is not None:
            packets, rest = parse(bytes(self.link.written), self._writer.version)
            assert not rest
            self.link.written.clear()
            self._owed += [
                (_ANSWERS[k], p.id) for p in packets if (k := (p.kind, p.qos)) in _ANSWERS
            ]

    def _connect(self, dice):
        will = {"topic": dice.pick(*_TOPICS), "payload": "gone", "qos": dice.pick(0, 1, 2)}
        will |= {"retain": dice.pick(0, 1), "delay": dice.pick(0, 1)}
        return self._writer.connect(
            dice.pick("a", "b", "", "a", "victim"),
            clean=dice.pick(False, False, True),
            will=dice.pick(None, will),
            **_some(dice, _IN_CONNECT),
        )

    def _publish(self, dice):
        topic = dice.pick(*_TOPICS, "$reply-to/queue/full")  # where a will would wait for ever
        fields = topic, dice.pick("body", "body", "", "x" * 300), dice.pick(0, 1, 2)
        retain, properties = dice.pick(False, False, True), _some(dice, _IN_PUBLISH)
        return self._writer.publish(*fields, dice.pick(1, 2, 3), retain=retain, **properties)

    def _subscribe(self, dice):
        options = (0, 0, 4, 8, 16, 32) if self._writer.version == 5 else (0,)
        filters = {
            dice.pick(*_FILTERS): dice.pick(0, 1, 2) | dice.pick(*options)
            for _ in range(dice.pick(1, 1, 2))
        }
        return self._writer.subscribe(1, filters, **dice.pick({}, {"identifier": 5}))

    def _unsubscribe(self, dice):
        return self._writer.unsubscribe(1, dice.pick(*_FILTERS))

    def _answer(self, dice):
        if not self._owed:
            return b"\xc0\0"
        kind, packet_id = self._owed.pop(dice.pick(0, 0, -1))
        if dice.rarely():
            kind = dice.pick("PUBACK", "PUBREC", "PUBCOMP")
        refuses = self._writer.version == 5 and kind != "PUBCOMP" and dice.rarely()
        return self._writer.ack(kind, packet_id, 0x80 * refuses)

    def _release(self, dice):
        return self._writer.ack("PUBREL", dice.pick(1, 2, 3))

    def _end(self, dice):
        if dice.rarely():
            return self._connect(dice)
        return self._writer.disconnect(dice.pick(0, 4), **dice.pick({}, {"session_expiry": 1}))


SESSIONS = Sessions(MqttSession, _Stranger)
check = SESSIONS.replay
