"""An AMQP message that is let in can be stored, copied and given to every protocol.

Input is a message's sections, or a stored payload.
"""

from contextlib import suppress
from dataclasses import replace
from random import Random

from fuzz.stomp_target import check_rendering
from mantou.core.model.address import queue, topic
from mantou.core.model.content import BodyKind, Lineage, Long
from mantou.core.model.errors import BrokerError, MalformedMessage
from mantou.core.model.settings import Limits
from mantou.wire.amqp.conditions import AmqpError
from mantou.wire.amqp.message import AMQP
from mantou.wire.amqp.reader import Reader
from mantou.wire.amqp.rendering import render
from mantou.wire.amqp.sections import Sections
from mantou.wire.amqp.sends import SendReader
from mantou.wire.amqp.writer import encode
from mantou.wire.encodings import Encodings
from mantou.wire.mqtt import mapping as mqtt
from mantou.wire.openwire.message import as_openwire
from tests.wire import amqp_values

TOKENS = [
    *(b"\0\x53%c" % code for code in range(0x70, 0x79)),
    *(bytes([code]) for code in (*range(0x40, 0x46), *range(0x50, 0x57), 0x73, 0x83, 0x94, 0x98)),
    *(
        b"\xc0\1\0",
        b"\xc1\1\0",
        b"\xe0\2\xff\x40",
        b"\xf0\0\0\0\5\0\0\x0f\xff\x45",
        b"\xed\xa0\x80",
    ),
    *map(encode, amqp_values.TEXTS[:22]),
    *(encode(f"x-opt-delivery-{each}") for each in ("time", "delay", "period", "repeat", "cron")),
]

FORMAT = Encodings(Limits())
_NOW_MS = 1_700_000_000_000
_ODD = "half \ud800 a pair, and \0"


def seeds():
    messages = [amqp_values.message(Random(seed)) or b"\0\x53\x77\x40" for seed in range(30)]
    return messages + [copy.payload for data in messages[:3] for copy in _copies(read(data))]


def read(data):
    sends = SendReader("ID:a:1:1", queue("q"), Limits(), FORMAT.cache)
    message = sends.read(data, 0, len(data), _NOW_MS)
    message.stamp(7, _NOW_MS)
    return message


def check(data):
    with suppress(AmqpError):
        reader = Reader(data, 0, len(data))
        again = encode(reader.value())
        passed = Reader(data, 0, len(data))
        passed.skip()
        assert passed.at == reader.at
        assert encode(Reader(again, 0, len(again)).value()) == again
    try:
        stored = FORMAT.load(AMQP, data)
    except MalformedMessage:
        pass
    else:
        assert stored.payload == data
        _bare_given(stored)
        check_others(stored, None)
    try:
        message = read(data)
    except BrokerError:
        return
    for each in (check_storing, check_copies, check_others):
        each(message, data)


def check_storing(message, sent):
    """A store gives the payload back, no other encoding takes it, and its bare message stays."""
    loaded = FORMAT.load(AMQP, message.payload)
    assert loaded.payload == message.payload
    assert (loaded.flags, loaded.due_ms, loaded.priority) == (
        message.flags,
        message.due_ms,
        message.priority,
    )
    assert _bare_given(loaded) == _bare(sent)
    for other in set(FORMAT.encodings) - {AMQP}:
        with suppress(MalformedMessage):
            FORMAT.load(other, message.payload)
            raise AssertionError(f"The encoding {other} takes it.")


def check_copies(message, sent):
    for copy in _copies(message):
        check_storing(copy, sent)
        check_rendering(copy.content)
    vouched = FORMAT.build(replace(message.content, user_id="someone"))
    assert FORMAT.load(AMQP, vouched.payload).content.user_id == "someone"


def check_others(message, sent):
    """Every protocol can show it, and what comes back by OpenWire has the same meaning."""
    content = message.content
    check_rendering(content)
    mqtt.read_block(mqtt.block_of(content))
    mqtt.payload_of(content)
    converted = FORMAT.load(FORMAT.encodings[0], as_openwire(message))
    assert converted.content.body.kind is content.body.kind
    if content.body.kind is not BodyKind.OBJECT:
        assert repr(converted.content.body.read()) == repr(content.body.read())
    data, at = render(converted, False)
    Sections(data, at, len(data), checks_body=True)


def _copies(message):
    """Such as the broker makes: a dead letter, a held one, one of a virtual topic, a retry."""
    content = message.content
    added = {"cause": _ODD, _ODD: float("nan"), "a": Long(1), "JMS_AMQP_MA_a": [{"b": None}]}
    kept = dict([*content.properties.items()][1::2])
    kept |= {name: value for name, value in content.properties.items() if name == "JMSXUserID"}
    changes = (
        {"destination": queue("dead"), "original_destination": topic(_ODD), "expiration_ms": 0},
        {"properties": added | content.properties | {"b": 2}, "persistent": True},
        {"properties": kept, "lineage": Lineage(3, 4), "redeliveries": 2, "first_in_group": True},
        {"producer_id": "ID:b:1:1", "shown_id": content.message_id, "priority": 9},
    )
    return [FORMAT.build(replace(content, **change)) for change in changes]


def _bare_given(message):
    """To a program that is not JMS's. What that gets has to be a sound message too."""
    for for_jms in (True, False):
        data, at = render(message, for_jms)
        bare = _bare(data[at:])
    return bare


def _bare(data):
    return data[Sections(data, 0, len(data), checks_body=True).fields_at :]
