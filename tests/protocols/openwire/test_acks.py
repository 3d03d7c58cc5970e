"""Runs of usual acks are taken without the codec. Nothing else may be mistaken for one."""

from dataclasses import replace

import pytest

from mantou.core.model.address import queue
from mantou.protocols.openwire.acks import PlainAcks
from mantou.wire.openwire.codec import encode
from mantou.wire.openwire.commands import AckType, KeepAliveInfo, MessageAck
from mantou.wire.openwire.ids import ConsumerId, LocalTransactionId, MessageId, ProducerId


def ack(tag, consumer=1, **changes):
    message_id = MessageId(ProducerId("ID:" + "p" * tag, 1, 1), 1, tag)
    usual = MessageAck(
        command_id=tag,
        destination=queue("orders"),
        consumer_id=ConsumerId("ID:client", 1, consumer),
        ack_type=AckType.STANDARD,
        first_message_id=message_id,
        last_message_id=message_id,
        message_count=1,
    )
    return replace(usual, **changes)


def knowing(*examples):
    acks, consumers = PlainAcks(), [[] for _ in examples]
    for example, consumer in zip(examples, consumers, strict=True):
        acks.learn(example, encode(example, 12)[4:], 12, consumer.append)
    return acks, *consumers


def take(acks, data):
    return data[acks.take_run(data, 0, 4 + int.from_bytes(data[:4])) :]


def frames(*commands):
    return b"".join(encode(command, 12) for command in commands)


@pytest.mark.parametrize("destination", [queue("orders"), None])
def test_a_run_ends_at_another_consumers_ack(destination):
    def sent(tag, consumer):
        return ack(tag, consumer, destination=destination)

    acks, first, second = knowing(sent(1, 1), sent(1, 2))
    rest = take(acks, frames(sent(2, 1), sent(3, 1), sent(4, 2), sent(5, 1)))
    assert take(acks, take(acks, rest)) == b""
    assert (first, second) == ([[2, 3], [5]], [[4]])


@pytest.mark.parametrize(
    "other",
    [
        ack(3, message_count=2),
        ack(3, ack_type=AckType.POISON),
        ack(3, ack_type=AckType.DELIVERED),
        ack(3, response_required=True),
        ack(3, transaction_id=LocalTransactionId()),
        ack(3, consumer=9),
        KeepAliveInfo(),
    ],
)
def test_anything_unusual_is_left_for_the_codec(other):
    acks, consumer = knowing(ack(1))
    rest = frames(other, ack(4))
    assert take(acks, frames(ack(2)) + rest) == take(acks, rest) == rest
    assert consumer == [[2]]


def test_an_incomplete_ack_is_left_wherever_it_was_cut():
    last = frames(ack(3))
    for cut in range(len(last)):
        acks, consumer = knowing(ack(1))
        assert take(acks, frames(ack(2)) + last[:cut]) == last[:cut]
        assert consumer == [[2]]


def test_a_closed_consumer_is_forgotten():
    acks, consumer = knowing(ack(1))
    take(acks, frames(ack(2)))
    acks.forget(ack(1).consumer_id)
    assert take(acks, frames(ack(3))) == frames(ack(3))
    assert consumer == [[2]]
