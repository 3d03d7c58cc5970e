"""MQTT bytes get the same answers however they are cut, and end no connection but their own.

Input is a byte that picks the size of the cuts, then the stream of one connection.
"""

from contextlib import suppress

from fuzz.bench import no_logged_faults
from fuzz.sessions import OnALoop
from mantou.core.model.errors import ProtocolError
from mantou.core.model.settings import Limits
from mantou.protocols.mqtt.session import MqttSession
from mantou.wire.mqtt.codec import Decoder
from tests.core.harness import Harness
from tests.protocols.mqtt.device import Logins
from tests.protocols.mqtt.packets import PROPERTIES, Writer, parse, sized

TOKENS = [
    *(bytes([kind << 4 | flags]) for kind in range(16) for flags in (0, 2)),
    *(bytes([number]) for number, _ in PROPERTIES.values()),
    *map(sized, ("MQTT", "MQIsdp", "#", "+/+", "a/b", "$SYS/#", "$share/g/#", "JMSXGroupID")),
    *(b"/", b"+", b"#", b".", b"*", b">", b",", b"%2C", b"$", b"\xed\xa0\x80", b"\xef\xbf\xbf"),
    *(b"\xff\xff\xff\x7f", b"\x80\x00", b"$reply-to/queue/", b"$reply-to/temp-queue/"),
]

_MAX_PACKET_BYTES = 4_000
_LIMITS = Limits(max_headers=30, max_name_length=100)
_BYSTANDER = "\U0001f440 a client ID that no input comes upon"


def seeds():
    streams = []
    for version in (3, 4, 5):
        writer = Writer(version)
        will = {"topic": "a/will", "payload": "gone", "qos": 1, "retain": 1, "delay": 1}
        told = {"session_expiry": 9, "receive_maximum": 2, "alias_maximum": 1, "max_packet": 200}
        rich = {"user": [("k", "v")], "expiry": 5, "response_topic": "r", "correlation": b"c"}
        packets = [
            writer.subscribe(1, {"a/#": 2, "$share/g/+/b": 1, "$SYS/broker/version": 0}),
            writer.publish("a/b", "one", 2, 7, retain=True, alias=1, content_type="t", **rich),
            writer.ack("PUBREL", 7),
            writer.publish("a/c", "two", 1, 8, payload_format=1),
            writer.subscribe(2, {"+/b": 1}, identifier=300),
            *(writer.ack(kind, 3) for kind in ("PUBREC", "PUBCOMP", "PUBACK")),
            writer.unsubscribe(3, "a/#"),
            writer.publish("a/b", ""),
            b"\xc0\0",
            writer.disconnect(),
        ]
        connect = writer.connect("c", clean=False, will=will, login=("u", "p"), **told)
        streams += [connect + b"".join(packets), writer.connect("d") + b"".join(packets[:4])]
    return [bytes([cut]) + stream for cut, stream in enumerate(streams)]


def check(data):
    if len(data) < 2:
        return
    size, stream = 1 + data[0] % 32, data[1:]
    assert _decode(_cut(stream, size)) == _decode([stream])
    # The broker works between two reads, so only cuts inside of packets may make no difference.
    packets = _split(stream)
    answers, is_closed = _Bench().play(packets)
    pieces = [piece for packet in packets for piece in _cut(packet, size)]
    other_answers, is_also_closed = _Bench().play(pieces)
    assert is_closed == is_also_closed
    assert answers == other_answers or stream[0] != 0x10, "Only a whole word is known as HTTP."
    _Bench().play([stream])


def _cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def _decode(pieces):
    """The packets, and the refusal after them."""
    decoder, packets = Decoder(_MAX_PACKET_BYTES, "the limit"), []
    try:
        for piece in pieces:
            decoder.feed(piece)
            while (first := decoder.next_packet()) >= 0:
                fields = decoder.fields
                packets.append((first, bytes(fields.data[fields.at : fields.end])))
    except ProtocolError as error:
        return packets, str(error)
    return packets, None


def _split(stream):
    """Into whole packets, and whatever follows those."""
    decoder, packets, start = Decoder(_MAX_PACKET_BYTES, "the limit"), [], 0
    decoder.feed(stream)
    with suppress(ProtocolError):
        while decoder.next_packet() >= 0:
            packets.append(stream[start : (start := len(stream) - decoder.pending_bytes)])
    return [*packets, stream[start:]]


class _Bench(OnALoop):
    def __init__(self):
        super().__init__(Harness(limits=_LIMITS))

    def play(self, pieces):
        """Return what the connection was sent, and whether it was closed."""
        with no_logged_faults(), self._loop.running():
            self._complete(self._core.start())
            writer = Writer(5)
            bystander = self._open([writer.connect(_BYSTANDER), writer.subscribe(1, {"#": 0})])
            link = self._open(pieces)
            outcome = bytes(link.written), link.is_closed
            link.close()
            self._leap(2_000)
            bystander.feed(writer.publish("still", "there", 1, 1))
            self._settle()
            packets, rest = parse(bytes(bystander.written), 5)
            assert not (rest or bystander.is_closed)
            assert {(each.kind, each.topic) for each in packets[-2:]} == {
                ("PUBLISH", "still"),
                ("PUBACK", ""),
            }
            assert len(self._core.broker.clients) == 1
            self._complete(self._core.stop())
        return outcome

    def _open(self, pieces):
        return self._fed(MqttSession, pieces, Logins(required=False), _MAX_PACKET_BYTES)
