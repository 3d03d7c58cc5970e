"""What Mantou adds to OpenWire for its own client, in raw commands to a real process."""

from pathlib import Path

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.message import Exposure
from mantou.wire.openwire import commands
from mantou.wire.openwire.commands import AckType
from mantou.wire.openwire.extensions import Hold, Release, to_cause
from mantou.wire.openwire.fields import Throwable
from tests.faults.connections import NEVER, NOW, OpenWire, Refused, Stomp
from tests.support.java import compile_java
from tests.support.serve import MantouProcess

DAY_MS = 86_400_000


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with MantouProcess(tmp_path_factory.mktemp("mantou")) as shared:
        yield shared


@pytest.fixture
def address(request):
    return queue(request.node.originalname)


def extended(broker, client_id=None, **offer):
    return OpenWire(broker).log_in(client_id, extensions=True, **offer)


def ask(connection, delivery, request, answer=NOW):
    connection.ack(delivery, kind=AckType.REDELIVERED, cause=to_cause(request), answer=answer)


def counts(delivery):
    return delivery.raw.message.redelivery_counter, delivery.raw.redelivery_counter


def test_a_dispatch_counts_from_the_last_hold_for_our_client_alone(broker, address):
    with extended(broker) as ours:
        ours.send(address, b"m")
        ours.subscribe(address)
        first = ours.receive()
        ask(ours, first, Hold(1, 7))
        again = ours.receive()
        assert counts(again) == (7, 0)
        ask(ours, again, Release(Exposure.SEEN))
        again = ours.receive()
        assert counts(again) == (8, 1)
        ours.request(commands.ConsumerControl(consumer_id=again.consumer, prefetch=0))
        ask(ours, again, Release(Exposure.UNSEEN))
        with OpenWire(broker).log_in() as other:
            other.subscribe(address)
            theirs = other.receive()
            assert counts(theirs) == (8, 8)
            ask(other, theirs, Hold(DAY_MS, 1))  # which means nothing without the extensions
            other.close()
    with Stomp(broker).log_in() as stomp:
        stomp.subscribe(address)
        assert stomp.receive().headers["message-id"] == str(first.raw.message.message_id)


def test_a_prefetch_of_zero_withdraws_a_pull(broker, address):
    with extended(broker) as ours, extended(broker) as other:
        consumer = ours.subscribe(address, prefetch=0)
        ours.request(commands.MessagePull(consumer_id=consumer, timeout=0))
        ours.request(commands.ConsumerControl(consumer_id=consumer, prefetch=0))
        ours.send(address, b"m")
        other.subscribe(address)
        assert other.receive().body == b"m"


def test_the_rest_goes_to_others_while_the_bytes_are_not_taken(broker, address):
    with extended(broker, prefetch_bytes=1_500) as ours, OpenWire(broker).log_in() as other:
        ours.subscribe(address)
        for letter in b"abcd":
            ours.send(address, bytes([letter]) * 1_000)
        ours.ack(ours.receive(), kind=AckType.DELIVERED)
        assert [ours.receive().body[:1] for _ in range(2)] == [b"b", b"c"]
        other.subscribe(address)
        assert other.receive().body[:1] == b"d"


@pytest.mark.parametrize(
    "cause",
    [to_cause(Hold(-1, 1)), Throwable("mantou.Hold", "soon"), Throwable("mantou.Release", None)],
)
def test_a_bad_request_is_refused_and_the_connection_goes_on(broker, address, cause):
    with extended(broker) as ours:
        ours.send(address, b"m")
        ours.subscribe(address)
        delivery = ours.receive()
        with pytest.raises(Refused, match=r"can be held|cannot be"):
            ours.ack(delivery, kind=AckType.REDELIVERED, cause=cause)
        ask(ours, delivery, Release(Exposure.UNSEEN))
        ours.ack(ours.receive())


def test_a_hold_just_before_a_close_survives_a_kill(serve):
    broker, sources = serve(), ((queue("q"), None), (topic("t"), "s"))
    with extended(broker, "me") as ours:
        for address, name in sources:
            consumer = ours.subscribe(address, name=name)
            for body, delay_ms in ((b"late", DAY_MS), (b"soon", 300)):
                ours.send(address, body)
                delivery = ours.receive()
                if body == b"soon":
                    ours.request(commands.ConsumerControl(consumer_id=consumer, prefetch=0))
                ask(ours, delivery, Hold(delay_ms, 3), NEVER)
            ours.request(
                commands.RemoveInfo(object_id=consumer, last_delivered_sequence_id=-1), NEVER
            )
        ours.close()
    broker.crash_and_restart()
    with extended(broker, "me") as ours:
        for address, name in sources:
            ours.subscribe(address, name=name)
            delivery = ours.receive()
            assert (delivery.body, counts(delivery)) == (b"soon", (3, 0))


def test_java_gets_a_held_message_that_it_has_seen_before_whatever_its_count(broker, address):
    program = compile_java(Path(__file__).with_name("SeesTwice.java"))
    with extended(broker) as ours:
        ours.send(address, b"m")
        with program.start("SeesTwice", f"failover:({broker.url})", address.name) as java:
            java.expect("^ID:")
            consumer = ours.subscribe(address, prefetch=0)
            ours.request(commands.MessagePull(consumer_id=consumer, timeout=0))
            delivery = ours.receive()
            ask(ours, delivery, Hold(1, 20))
            ours.send(queue(address.name + ".go"), b"")
            lines = java.succeed()
    shown = delivery.raw.message.message_id
    assert lines == [f"{shown} 1", f"{shown} 21"]
