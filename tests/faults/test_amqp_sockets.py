"""AMQP over real sockets: messages of many frames within the memory limit, and idle timeouts."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import KB, MB
from tests.faults.amqp import Amqp, AmqpOverWebSocket, with_idle_timeout
from tests.faults.connections import NEVER, Refused
from tests.faults.gauges import metrics, peak_resident_bytes, resident_bytes
from tests.protocols.amqp.frames import framed, message
from tests.support.process import wait_until

SETTINGS = {"max_memory_bytes": 4 * MB, "max_frame_bytes": 30 * MB}
BODY = Random(0).randbytes(5 * MB)

both_transports = pytest.mark.parametrize("transport", [Amqp, AmqpOverWebSocket])


def memory_bytes(broker):
    return metrics(broker)["memory_bytes"]


@pytest.mark.parametrize("persistent", [True, False])
def test_many_senders_at_once_take_turns_for_memory(serve, tmp_path, connect, persistent):
    broker = serve(
        *with_idle_timeout(tmp_path, 0),
        env={"MANTOU_MAX_MEMORY_BYTES": str(4 * MB), "MALLOC_MMAP_THRESHOLD_": str(MB)},
    )
    senders = [connect(each, broker) for each in [Amqp, AmqpOverWebSocket] * 8]
    before = resident_bytes(broker)

    with ThreadPoolExecutor(len(senders)) as pool:
        list(pool.map(lambda each: each.send(queue("q"), BODY, persistent=persistent), senders))

    assert peak_resident_bytes(broker) - before < len(senders) * len(BODY)
    receiver = connect(AmqpOverWebSocket, broker)
    receiver.subscribe(queue("q"), prefetch=2)
    for _ in senders:
        delivery = receiver.receive()
        assert delivery.body == BODY
        receiver.ack(delivery)
    wait_until(lambda: memory_bytes(broker) == 0, "the memory to be given back")


@both_transports
@pytest.mark.parametrize("ending", ["abort", "detach", "loss"])
def test_an_unfinished_message_counts_as_memory_and_small_ones_pass_it(
    broker, connect, transport, name, ending
):
    first = connect(transport, broker)
    first.transfer(name, message(data=BODY)[:-1], NEVER, more=True)
    wait_until(lambda: memory_bytes(broker) > len(BODY) - 200 * KB, "it to be counted")
    connect(transport, broker).send(queue(name), b"small")

    if ending == "abort":
        first.write(framed("transfer", handle=0, aborted=True))
    elif ending == "detach":
        first.stop(0)
    else:
        first.drop()

    wait_until(lambda: memory_bytes(broker) < 100 * KB, "the memory to be given back")
    receiver = connect(transport, broker)
    [delivery] = receiver.drain(receiver.subscribe(queue(name), prefetch=0), 5)
    assert delivery.body == b"small"
    receiver.ack(delivery)


@both_transports
def test_a_message_over_the_limit_ends_only_its_link(serve_with, connect, transport):
    connection = connect(transport, serve_with(max_frame_bytes=MB))
    with pytest.raises(Refused, match=r"message-size-exceeded.*max_frame_bytes"):
        connection.send(queue("large"), BODY[: 2 * MB])
    connection.send(queue("small"), b"fits")


def test_a_message_that_stalls_between_its_frames_is_cut_off(serve_with, connect):
    broker = serve_with(frame_timeout_ms=1_000)
    connection = connect(Amqp, broker)
    connection.transfer("q", message(data=BODY)[:KB], NEVER, more=True)
    assert "frame_timeout" in connection.last_words()


@both_transports
def test_subscribers_that_do_not_read_share_one_copy(broker, connect, transport, name):
    readers = [connect(transport, broker, receive_buffer=64 * KB) for _ in range(6)]
    for reader in readers:
        reader.subscribe(topic(name))

    connect(transport, broker).send(topic(name), BODY, persistent=False)

    for reader in readers:
        reader.read()
    assert memory_bytes(broker) < 2 * len(BODY) + MB
    for reader in readers:
        delivery = reader.receive()
        assert delivery.body == BODY
        reader.ack(delivery)
    wait_until(lambda: memory_bytes(broker) == 0, "the memory to be given back")


@both_transports
def test_a_peer_that_asks_for_heartbeats_gets_them(broker, connect, transport):
    connection = connect(transport, broker, heartbeat_ms=100)
    while connection.beats < 3:
        connection.read()
    connection.close()


def test_a_silent_peer_is_closed_and_one_that_only_beats_gets_its_messages(
    serve, tmp_path, connect
):
    broker = serve(*with_idle_timeout(tmp_path, 1_500))
    heir, silent = connect(Amqp, broker), connect(Amqp, broker)
    heir.send(queue("q"), b"held")
    silent.subscribe(queue("q"))
    assert (silent.opened.idle_time_out, silent.receive().body) == (750, b"held")
    heir.subscribe(queue("q"))
    silent.beat()  # so that the heir's last frame but a heartbeat is the older

    while not heir.deliveries:
        heir.beat()
        with suppress(TimeoutError):
            heir.read(timeout=0.05)

    assert heir.receive().redelivered
    assert "no heartbeat for 3,000 ms" in silent.last_words()
    heir.close()
