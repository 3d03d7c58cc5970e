"""A client's side of MQTT, written from the specifications and sharing nothing with the broker."""

import struct
from dataclasses import dataclass, field

KINDS = [
    *("-", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP", "SUBSCRIBE"),
    *("SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH"),
]
# Each with its number and its type: a `struct` code, v for a varint, s for text, b for bytes.
PROPERTIES = {
    "payload_format": (1, "B"),
    "expiry": (2, "I"),
    "content_type": (3, "s"),
    "response_topic": (8, "s"),
    "correlation": (9, "b"),
    "identifier": (11, "v"),
    "session_expiry": (17, "I"),
    "assigned_id": (18, "s"),
    "keep_alive": (19, "H"),
    "auth_method": (21, "s"),
    "problem_information": (23, "B"),
    "delay": (24, "I"),
    "reason": (31, "s"),
    "receive_maximum": (33, "H"),
    "alias_maximum": (34, "H"),
    "alias": (35, "H"),
    "user": (38, "ss"),
    "max_packet": (39, "I"),
}
_BY_NUMBER = {number: (name, code) for name, (number, code) in PROPERTIES.items()}


@dataclass
class Packet:
    kind: str
    id: int = 0
    codes: list = field(default_factory=list)
    properties: dict = field(default_factory=dict)
    is_present: bool = False
    topic: str = ""
    payload: bytes = b""
    qos: int = 0
    retain: bool = False
    dup: bool = False


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def sized(value):
    data = value.encode() if isinstance(value, str) else value
    return struct.pack(">H", len(data)) + data


def frame(first, *parts):
    return bytes([first]) + varint(sum(map(len, parts))) + b"".join(parts)


class Writer:
    def __init__(self, version=5):
        self.version = version

    def properties(self, given):
        """`user` is a list of pairs."""
        data = b""
        for name, value in given.items():
            number, code = PROPERTIES[name]
            for each in value if name == "user" else [value]:
                data += bytes([number]) + _encode(code, each)
        return varint(len(data)) + data if self.version == 5 else b""

    def connect(self, client_id, *, clean=True, will=None, login=(), keep_alive_s=0, **properties):
        """`will` has a topic and a payload, and may have a qos, retain and properties."""
        flags, rest = 2 * clean | (0, 0x80, 0xC0)[len(login)], sized(client_id)
        if will is not None:
            given = dict(will)
            topic, payload = given.pop("topic"), given.pop("payload")
            flags |= 4 | given.pop("qos", 0) << 3 | given.pop("retain", 0) << 5
            rest += self.properties(given) + sized(topic) + sized(payload)
        name = sized("MQIsdp" if self.version == 3 else "MQTT")
        head = struct.pack(">BBH", self.version, flags, keep_alive_s)
        return frame(0x10, name, head, self.properties(properties), rest, *map(sized, login))

    def publish(self, topic, payload, qos=0, packet_id=0, *, retain=False, dup=False, **properties):
        number = struct.pack(">H", packet_id) if qos else b""
        data = payload.encode() if isinstance(payload, str) else payload
        first = 0x30 | dup << 3 | qos << 1 | retain
        return frame(first, sized(topic), number, self.properties(properties), data)

    def subscribe(self, packet_id, options_by_filter, **properties):
        filters = [sized(text) + bytes([options]) for text, options in options_by_filter.items()]
        return frame(0x82, struct.pack(">H", packet_id), self.properties(properties), *filters)

    def unsubscribe(self, packet_id, *filters):
        return frame(0xA2, struct.pack(">H", packet_id), self.properties({}), *map(sized, filters))

    def ack(self, kind, packet_id, reason=0):
        first = KINDS.index(kind) << 4 | 2 * (kind == "PUBREL")
        return frame(first, struct.pack(">H", packet_id), bytes([reason]) * bool(reason))

    def disconnect(self, reason=0, **properties):
        return frame(0xE0, bytes([reason]) * (self.version == 5), self.properties(properties))


class _Cursor:
    def __init__(self, data):
        self.data = data

    def take(self, size):
        if size > len(self.data):
            raise EOFError
        taken, self.data = self.data[:size], self.data[size:]
        return taken

    def read(self, code):
        if code == "v":
            byte = self.read("B")
            return byte if byte < 128 else byte - 128 + 128 * self.read("v")
        if code == "ss":
            return self.read("s"), self.read("s")
        if code in "sb":
            data = bytes(self.take(self.read("H")))
            return data.decode() if code == "s" else data
        return struct.unpack(">" + code, self.take(struct.calcsize(code)))[0]

    def properties(self):
        inner, found = _Cursor(self.take(self.read("v"))), {}
        while inner.data:
            name, code = _BY_NUMBER[inner.read("B")]
            if name in ("user", "identifier"):
                found.setdefault(name, []).append(inner.read(code))
            else:
                assert name not in found
                found[name] = inner.read(code)
        return found


def parse(data, version):
    """Return the whole packets that a server has sent, and the rest."""
    packets, stream = [], _Cursor(memoryview(data))
    while rest := stream.data:
        try:
            first = stream.read("B")
            body = _Cursor(stream.take(stream.read("v")))
        except EOFError:
            return packets, bytes(rest)
        packets.append(_packet(first, body, version == 5))
    return packets, b""


def _packet(first, body, is_v5):
    packet = Packet(KINDS[first >> 4])
    if packet.kind == "PUBLISH":
        packet.dup, packet.qos, packet.retain = bool(first & 8), first >> 1 & 3, bool(first & 1)
        packet.topic = body.read("s")
        packet.id = body.read("H") if packet.qos else 0
        packet.properties = body.properties() if is_v5 else {}
        packet.payload = bytes(body.data)
        return packet
    assert first & 15 == 2 * (packet.kind == "PUBREL")
    if packet.kind == "CONNACK":
        packet.is_present = bool(body.read("B"))
    elif packet.kind not in ("PINGRESP", "DISCONNECT"):
        packet.id = body.read("H")
    if packet.kind in ("SUBACK", "UNSUBACK"):
        packet.properties = body.properties() if is_v5 else {}
        packet.codes = list(body.take(len(body.data)))
    else:
        packet.codes = [body.read("B") if body.data else 0]
        packet.properties = body.properties() if body.data and is_v5 else {}
    assert not body.data
    return packet


def _encode(code, value):
    if code == "v":
        return varint(value)
    if code == "ss":
        return sized(value[0]) + sized(value[1])
    return sized(value) if code in "sb" else struct.pack(">" + code, value)
