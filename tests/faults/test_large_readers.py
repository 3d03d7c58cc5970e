"""Clients that are slow to read large messages neither fill memory nor stop other consumers."""

from itertools import product
from random import Random

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import KB, MB
from tests.faults.amqp import Amqp, with_idle_timeout
from tests.faults.connections import PROTOCOLS, OpenWire, Stomp
from tests.faults.gauges import descriptors, metrics, resident_bytes
from tests.support.process import wait_until

BODY = Random(0).randbytes(8 * MB)
READERS = 24
# The limit, and copies of one message while it is read and converted. Each reader's own is more.
MOST_BYTES = 16 * MB + 8 * len(BODY)


@pytest.fixture
def broker(serve, tmp_path):
    """glibc gives each freed body back at once, so resident memory is what the broker holds."""
    return serve(
        *with_idle_timeout(tmp_path, 0),
        env={"MANTOU_MAX_MEMORY_BYTES": str(16 * MB), "MALLOC_MMAP_THRESHOLD_": str(MB)},
    )


def stop_reading(connection, address, **options):
    """Subscribe, and read no further than the first bytes of a message."""
    connection.wait = lambda number: None
    connection.subscribe(address, **options)
    del connection.wait
    for _ in range(3):
        connection.read()
    return connection


@pytest.mark.parametrize(
    ("protocol", "sender"), [*product(PROTOCOLS, repeat=2), (Amqp, Amqp), (Amqp, OpenWire)]
)
def test_subscribers_that_catch_up_share_one_copy(broker, connect, protocol, sender):
    for number in range(READERS):
        subscriber = connect(protocol, broker, f"c{number}")
        subscriber.subscribe(topic("t"), name="s")
        subscriber.close()
    connect(sender, broker).send(topic("t"), BODY)
    before = resident_bytes(broker)

    readers = [connect(protocol, broker, f"c{n}", receive_buffer=64 * KB) for n in range(READERS)]
    for reader in readers:
        stop_reading(reader, topic("t"), name="s")

    assert len(BODY) < metrics(broker)["memory_bytes"] < len(BODY) + KB
    assert resident_bytes(broker) - before < MOST_BYTES
    assert all(reader.receive().body == BODY for reader in readers)


@pytest.mark.parametrize(("protocol", "kind"), [*product([*PROTOCOLS, Amqp], [queue, topic])])
def test_different_messages_wait_on_disk_for_those_who_do_not_read(broker, connect, protocol, kind):
    producer = connect(Stomp, broker)
    readers = [connect(protocol, broker, receive_buffer=64 * KB) for _ in range(READERS)]
    before, files = resident_bytes(broker), descriptors(broker)

    for number, reader in enumerate(readers):
        reader.subscribe(kind(f"d{number}"))
        producer.send(kind(f"d{number}"), BODY[number:], persistent=kind is queue)
        reader.read()

    wait_until(lambda: metrics(broker)["memory_bytes"] <= 17 * MB, "them to be within the limit")
    assert resident_bytes(broker) - before < MOST_BYTES
    for number, reader in enumerate(readers):
        delivery = reader.receive()
        assert delivery.body == BODY[number:]
        reader.ack(delivery)
    wait_until(lambda: metrics(broker)["memory_bytes"] == 0, "the memory to be given back")
    wait_until(lambda: descriptors(broker) < files + READERS // 2, "the files to be closed")


def test_messages_that_an_amqp_window_stops_halfway_wait_on_disk(broker, connect):
    producer, readers = connect(Stomp, broker), [connect(Amqp, broker) for _ in range(8)]
    handles = []
    for number, reader in enumerate(readers):
        reader.window = 2
        handles.append(reader.subscribe(queue(f"d{number}")))
        producer.send(queue(f"d{number}"), BODY[number:])
        while not reader.links[handles[-1]].pieces:
            reader.read()

    wait_until(lambda: metrics(broker)["memory_bytes"] <= 17 * MB, "them to be within the limit")
    for number, reader in enumerate(readers):
        reader.window = 1_000
        reader.grant(handles[number], 0)
        assert reader.receive().body == BODY[number:]
    wait_until(lambda: metrics(broker)["memory_bytes"] == 0, "the memory to be given back")
