"""What holds for every AMQP value and message. The fuzzer looks further with the same checks."""

from random import Random

import pytest

from fuzz import amqp_message_target as checks
from mantou.core.model.address import queue
from mantou.core.model.content import Body, BodyKind, Content
from mantou.core.model.errors import MalformedMessage
from mantou.core.model.settings import Limits
from mantou.wire.amqp.conditions import AmqpError
from mantou.wire.amqp.message import AMQP
from mantou.wire.amqp.reader import Reader
from mantou.wire.amqp.types import Described, Map
from mantou.wire.amqp.values import id_text, id_value
from mantou.wire.amqp.writer import encode
from mantou.wire.mqtt import mapping as mqtt
from mantou.wire.mqtt.message import Producer
from mantou.wire.stomp.body import StompBody
from tests.wire import amqp_values

SEEDS = range(300)


def with_types(value):
    if isinstance(value, list | tuple | Map | Described):
        return type(value), [with_types(each) for each in value]
    return type(value), repr(value)


def test_a_value_is_read_back_with_its_type_and_no_part_of_it_is_a_value():
    for seed in range(2_000):
        value = amqp_values.value(chance := Random(seed))
        reader = Reader(data := encode(value), 0, len(data))
        assert (with_types(reader.value()), reader.at) == (with_types(value), len(data)), seed
        with pytest.raises(AmqpError):
            Reader(data, 0, chance.randrange(len(data))).value()


@pytest.mark.parametrize("is_message_id", [True, False])
def test_an_id_of_a_type_that_amqp_allows_comes_back_from_its_jms_spelling(is_message_id):
    values = (amqp_values.scalar(Random(seed)) for seed in SEEDS)
    ids = [each for each in values if type(each).__name__ in ("str", "bytes", "ULong", "UUID")]
    again = [id_value(id_text(each, is_message_id=is_message_id)) for each in ids]
    assert ids and with_types(again) == with_types(ids)


@pytest.mark.parametrize("check", [checks.check_storing, checks.check_copies, checks.check_others])
def test_every_message_is_let_in_and_passes(check):
    for seed in SEEDS:
        data = amqp_values.message(Random(seed))
        check(checks.read(data), data)


def test_no_other_encodings_payload_loads_as_amqp():
    destination = queue("q")
    contents = [
        Content(destination=destination, body=Body(BodyKind.MAP, {"a": 1}), producer_id="ID:a:1:1"),
        Content(
            destination=destination, body=StompBody(BodyKind.TEXT, b"a"), producer_id="ID:a:1:1"
        ),
    ]
    messages = [checks.FORMAT.build(content) for content in contents]
    producer = Producer("ID:a:1:1", Limits(), checks.FORMAT.cache)
    messages.append(producer.message(b"a/b", 1, mqtt.read_block(b""), b"a", 1, 0))
    assert {each.encoding for each in messages} == set(checks.FORMAT.encodings) - {AMQP}
    for message in messages:
        with pytest.raises(MalformedMessage):
            checks.FORMAT.load(AMQP, message.payload)
