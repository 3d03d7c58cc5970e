"""What each body, property and ID becomes between OpenWire, AMQP, STOMP and MQTT."""

from dataclasses import dataclass, field
from uuid import UUID

import proton
import pytest
from proton import byte, char, float32, int32, short, symbol, timestamp, ubyte, uint, ulong, ushort
from proton.reactor import DurableSubscription

from tests.interop.mqtt.paho_client import PahoClient

pytestmark = pytest.mark.usefixtures("mantou_only")

TEXT = "馒头 🥟"
BYTES = b"\0\xff"
SERIALIZED = b"\xac\xed\0\5t\0\3bun"
A_UUID = UUID(int=0x1234)
UNCHECKED = object()


def views(openwire, amqp, stomp, **others):
    """One value as each receiver sees it. Qpid JMS is like OpenWire, and MQTT like STOMP."""
    usual = {"openwire": openwire, "qpid": openwire, "proton": amqp, "stomp": stomp, "mqtt": stomp}
    return usual | others


def message_id(text, amqp):
    return views(text, amqp, text, mqtt=None)


def correlation_id(text, amqp):
    return views(text, amqp, text, mqtt=text.encode())


def java_object(serialized):
    return views("object String:bun", serialized, serialized)


BODIES = {
    "text": views(f"text {TEXT}", TEXT, TEXT.encode()),
    "bytes": views("bytes 00ff", BYTES, BYTES),
    "map": views(
        "map {size=Integer:5}",
        {"size": int32(5)},
        b'{"map":{"entry":{"string":"size","int":5}}}',
        mqtt=b'{"size":5}',
    ),
    "stream": views(
        f"stream [Long:-1, String:{TEXT}, Character:é, 00ff]",
        [-1, TEXT, char("é"), BYTES],
        '{"list":[{"long":-1},{"string":"馒头 🥟"},{"char":"é"},{"byte-array":"AP8="}]}'.encode(),
        mqtt=f'[-1,"{TEXT}","é","AP8="]'.encode(),
    ),
    "object": java_object(SERIALIZED),
    "none": views("none", None, b""),
}
PROPERTIES = {
    "boolean": views("Boolean:true", True, "true"),
    "byte": views("Byte:-7", byte(-7), "-7"),
    "short": views("Short:-300", short(-300), "-300"),
    "int": views("Integer:70000", int32(70_000), "70000"),
    "long": views(f"Long:{2**63 - 1}", 2**63 - 1, str(2**63 - 1)),
    "float": views("Float:1.25", float32(1.25), "1.25"),
    "double": views("Double:-2.5", -2.5, "-2.5"),
    "string": views("String:馒头", "馒头", "馒头"),
}
# Qpid JMS gets what only AMQP has untouched, and shows it in classes of its own.
AMQP_PROPERTIES = {
    name: views(*seen, qpid=UNCHECKED)
    for name, seen in {
        "ubyte": ("Short:200", ubyte(200), "200"),
        "ushort": ("Short:7", ushort(7), "7"),
        "uint": (f"Long:{2**32 - 1}", uint(2**32 - 1), str(2**32 - 1)),
        "ulong": (f"String:{2**64 - 1}", ulong(2**64 - 1), str(2**64 - 1)),
        "time": ("Long:1000", timestamp(1000), "1000"),
        "decimal": ("String:12.5", proton.decimal32(0x3200_0000 + 125), "12.5"),
        "uuid": (f"String:{A_UUID}", A_UUID, str(A_UUID)),
        "symbol": ("String:s", symbol("s"), "s"),
        "char": ("Character:é", char("é"), "é"),
        "binary": ("00ff", BYTES, "AP8="),
    }.items()
}
# With the fields that make Proton send each. Without `inferred`, a body is an amqp-value.
AMQP_BODIES = [
    (BODIES["text"], {}),
    (BODIES["bytes"], {}),
    (BODIES["bytes"], {"inferred": True}),
    (
        BODIES["text"] | {"proton": TEXT.encode()},
        {"inferred": True, "content_type": "application/json"},
    ),
    (BODIES["object"], {"inferred": True, "content_type": "application/x-java-serialized-object"}),
    (views("bytes ", None, b""), {}),
    # Unless an annotation says otherwise, Qpid JMS makes objects of the rest.
    (BODIES["map"] | {"qpid": "object LinkedHashMap:{size=5}"}, {}),
    (BODIES["map"], {"annotations": {symbol("x-opt-jms-msg-type"): byte(2)}}),
    (BODIES["stream"], {"inferred": True, "annotations": {symbol("x-opt-jms-msg-type"): byte(4)}}),
    (BODIES["stream"] | {"qpid": UNCHECKED}, {}),
    (
        views(
            "stream [Integer:1, Integer:2]",
            proton.Array(proton.UNDESCRIBED, proton.Data.INT, int32(1), int32(2)),
            b'{"list":[{"int":1},{"int":2}]}',
            mqtt=b"[1,2]",
            qpid=UNCHECKED,
        ),
        {},
    ),
    (views("bytes 0053775507", 7, b"\0\x53\x77\x55\7", qpid="object Long:7"), {}),
]
# Each with its spelling as a message ID, and as a correlation ID.
AMQP_IDS = [
    (A_UUID, f"ID:AMQP_UUID:{A_UUID}", f"ID:AMQP_UUID:{A_UUID}"),
    (17, "ID:AMQP_ULONG:17", "ID:AMQP_ULONG:17"),
    (BYTES, "ID:AMQP_BINARY:00FF", "ID:AMQP_BINARY:00FF"),
    ("ID:x", "ID:x", "ID:x"),
    ("x", "ID:AMQP_NO_PREFIX:x", "x"),
    ("ID:AMQP_ULONG:1", "ID:AMQP_STRING:ID:AMQP_ULONG:1", "ID:AMQP_STRING:ID:AMQP_ULONG:1"),
]
ORDER = correlation_id("order-17", "order-17")


@dataclass
class Sent:
    sender: str
    body: dict
    properties: dict
    correlation_id: dict
    id: dict = field(default_factory=lambda: views(*[UNCHECKED] * 3))


def from_jms(sender, run):
    def sent(kind, text):
        body = BODIES[kind]
        if (sender, kind) == ("openwire", "object"):
            body = java_object(SERIALIZED + b"\x79")  # Its client ends with a reset.
        messages.append(Sent(sender, body, PROPERTIES, ORDER, message_id(text, text)))

    messages = []
    run("AmqpSteps.publishEveryBody", sent=sent)
    assert len(messages) == len(BODIES)
    return messages


def from_proton(client, name):
    properties = PROPERTIES | AMQP_PROPERTIES
    values = {key: seen["proton"] for key, seen in properties.items()}
    for (body, fields), (an_id, as_message, as_correlation) in zip(
        AMQP_BODIES, AMQP_IDS * 2, strict=True
    ):
        fields = fields | {"id": an_id, "correlation_id": an_id, "properties": values}
        client.send(f"topic://{name}", body["proton"], **fields)
        ids = correlation_id(as_correlation, an_id), message_id(as_message, an_id)
        yield Sent("proton", body, properties, *ids)


def from_stomp(client, name):
    for kind, headers in {
        "text": {},
        "bytes": {"content-length": len(BYTES)},
        "map": {"transformation": "jms-map-json"},
    }.items():
        headers |= {"string": "馒头", "correlation-id": "order-17"}
        client.send(f"/topic/{name}", BODIES[kind]["stomp"], headers)
        yield Sent("stomp", BODIES[kind], {"string": PROPERTIES["string"]}, ORDER)


def from_mqtt(client, name):
    client.publish(name, BYTES, UserProperty=[("string", "馒头")], CorrelationData=b"order-17")
    client.disconnect()
    yield Sent("mqtt", BODIES["bytes"], {"string": PROPERTIES["string"]}, ORDER)


def test_every_body_property_and_id_goes_from_each_protocol_to_each_through_a_crash(
    broker, programs, java, qpid_jms, proton_py, stomp_py, name
):
    for receiver, program in programs.items():
        program.take(f"{name}-{receiver}", 0)
    messages = [
        *from_jms("openwire", java),
        *from_jms("qpid", qpid_jms),
        *from_proton(proton_py(), name),
        *from_stomp(stomp_py(), name),
        *from_mqtt(PahoClient(broker.mqtt_port, "5"), name),
    ]

    broker.crash_and_restart()

    wrong = []
    for receiver, program in programs.items():
        arrived = program.take(f"{name}-{receiver}", len(messages))
        for sent, seen in zip(messages, arrived, strict=True):
            pairs = [
                (sent.body, seen.body),
                (sent.id, seen.id),
                (sent.correlation_id, seen.correlation_id),
                *((each, seen.properties.get(key)) for key, each in sent.properties.items()),
            ]
            wrong += [
                f"{sent.sender} to {receiver}: {actual!r}, not {expected[receiver]!r}"
                for expected, actual in pairs
                # Proton's types are equal to Python's, and differ in how they are shown.
                if expected[receiver] is not UNCHECKED and repr(expected[receiver]) != repr(actual)
            ]
    assert wrong == []


def test_bare_message_goes_from_amqp_to_amqp_byte_for_byte_through_a_crash(
    broker, programs, proton_py, name
):
    durable = bytes.fromhex("005370 c0020141")
    # A broker that decodes and encodes again would shorten, merge or reorder these.
    by_hand = [
        "0080 0000000000000073 d0 0000000a 00000001 b1 00000001 78 005377 81 0000000000000007",
        "005374 d1 00000011 00000004 a10162 71 00000001 a10161 5601 005377 40",
        "005375 a00100 005375 b0 00000001 ff 005375 a000",
        "005376 45 005376 c0 03 01 5001",
        "005377 00 a3 03 612e62 c0 02 01 43",
    ]
    bare = [bytes.fromhex(each) for each in by_hand]
    values = {key: seen["proton"] for key, seen in (PROPERTIES | AMQP_PROPERTIES).items()}
    for body, fields in AMQP_BODIES:
        encoded = proton.Message(body["proton"], id=A_UUID, properties=values, **fields).encode()
        bare.append(encoded[encoded.index(b"\0\x53\x73") :])
    programs["proton"].take(name, 0)
    client = proton_py()
    for address in name, f"topic://{name}":
        for each in bare:
            client.send_encoded(address, durable + each)

    broker.crash_and_restart()

    client = proton_py(name)
    subscription = client.receiver(f"topic://{name}", name="sub", options=DurableSubscription())
    for receiver in client.receiver(name), subscription:
        assert [after_header(receiver.receive().encoded) for _ in bare] == bare


def after_header(encoded):
    header = proton.Data()
    size = header.decode(encoded)
    header.rewind()
    header.next()
    assert header.get_object().descriptor == 0x70
    return encoded[size:]
