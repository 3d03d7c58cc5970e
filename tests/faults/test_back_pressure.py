"""One client's slowness or absence costs the others nothing, and the broker only so much."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import KB, MB
from tests.faults.connections import LATER, NEVER, OpenWire, Refused, Stomp, xid
from tests.faults.gauges import DRAINED_DATA_BYTES, data_bytes, metrics, resident_bytes
from tests.support.process import wait_until

SETTINGS = {"max_slow_subscriber_bytes": 2 * MB, "memory_bytes": 2 * MB}
POLICIES = {
    topic("capped.>"): 'max_bytes="1mb" full_timeout_ms="0"',
    queue("blocking.>"): 'max_bytes="1mb" full_timeout_ms="never"',
}
# Far more than the kernel's buffers and the broker's together.
FLOOD = 400
FLOOD_BYTES = 200 * KB


def numbered(number):
    return b"%06d" % number + bytes(FLOOD_BYTES)


def number_of(delivery):
    return int(delivery.body[:6])


def flood(connect, broker, address, *, persistent):
    """Send it all past a subscriber that keeps up, which must see it all, in step."""
    producer, prompt = connect(Stomp, broker), connect(OpenWire, broker)
    prompt.subscribe(address)
    before = most = resident_bytes(broker)
    for number in range(FLOOD):
        producer.send(address, numbered(number), persistent=persistent)
        delivery = prompt.receive()
        assert number_of(delivery) == number
        prompt.ack(delivery, answer=NEVER)
        most = max(most, resident_bytes(broker))
    assert most - before < FLOOD * FLOOD_BYTES / 3


def drain(connection, count):
    numbers = []
    for _ in range(count):
        numbers.append(number_of(delivery := connection.receive()))
        connection.ack(delivery, answer=NEVER)
    return numbers


def test_a_plain_subscriber_that_stops_reading_misses_its_oldest_messages(
    broker, connect, protocol, name
):
    stuck = connect(protocol, broker, receive_buffer=64 * KB)
    stuck.subscribe(topic(name), prefetch=10_000)
    dropped_before = metrics(broker)["slow_dropped_total"]

    flood(connect, broker, topic(name), persistent=False)

    dropped = int(metrics(broker)["slow_dropped_total"] - dropped_before)
    assert dropped > FLOOD / 2
    numbers = drain(stuck, FLOOD - dropped)
    assert numbers == sorted(set(numbers))
    assert numbers[-1] == FLOOD - 1
    broker.process.expect_log(f"{name}.* is too slow")


def test_it_is_disconnected_sooner_than_miss_a_persistent_one(broker, connect, name):
    stuck = connect(OpenWire, broker, receive_buffer=64 * KB)
    stuck.subscribe(topic(name), prefetch=10_000)
    before = metrics(broker)

    flood(connect, broker, topic(name), persistent=True)

    after = metrics(broker)
    assert after["slow_disconnected_total"] == before["slow_disconnected_total"] + 1
    assert after["slow_dropped_total"] == before["slow_dropped_total"]
    broker.process.expect_log(f"{name}.* fell too far behind")
    stuck.last_words()
    numbers = [number_of(delivery) for delivery in stuck.deliveries]
    assert numbers == list(range(len(numbers)))


def test_a_durable_subscriber_that_stops_reading_misses_nothing(broker, connect, name):
    stuck = connect(Stomp, broker, name, receive_buffer=64 * KB)
    stuck.subscribe(topic(name), name="stuck", prefetch=10_000)

    flood(connect, broker, topic(name), persistent=True)

    assert data_bytes(broker) > FLOOD * FLOOD_BYTES * 0.8
    assert drain(stuck, FLOOD) == list(range(FLOOD))
    wait_until(lambda: data_bytes(broker) < DRAINED_DATA_BYTES, "the store to shrink")


def test_an_absent_subscribers_non_persistent_backlog_spills_to_disk(broker, connect, name):
    absent = connect(OpenWire, broker, name)
    consumer = absent.subscribe(topic(name), name="absent")
    absent.stop(consumer)

    flood(connect, broker, topic(name), persistent=False)

    assert data_bytes(broker) > FLOOD * FLOOD_BYTES * 0.8
    absent.subscribe(topic(name), name="absent", prefetch=10)
    assert drain(absent, FLOOD) == list(range(FLOOD))
    wait_until(lambda: data_bytes(broker) < DRAINED_DATA_BYTES, "the spill to shrink")


def test_a_queue_consumer_that_stops_reading_leaves_the_rest_to_others(
    broker, connect, protocol, name
):
    stuck = connect(protocol, broker, receive_buffer=64 * KB)
    stuck.subscribe(queue(name), prefetch=10_000)
    producer, prompt = connect(Stomp, broker), connect(OpenWire, broker)
    for number in range(200):
        producer.send(queue(name), numbered(number))

    prompt.subscribe(queue(name))
    numbers = drain(prompt, 100)
    stuck.drop()

    assert sorted(numbers + drain(prompt, 100)) == list(range(200))


def test_a_client_that_asks_and_never_reads_the_answers_is_held_back(broker, connect):
    deaf = connect(Stomp, broker, receive_buffer=64 * KB)
    frame = deaf.encode("SEND", {"destination": "/topic/nobody", "receipt": "r" * 60 * KB})
    deaf.socket.settimeout(2)
    before = resident_bytes(broker)

    with pytest.raises(TimeoutError):
        for _ in range(2_000):
            deaf.write(frame)

    assert resident_bytes(broker) - before < 30 * MB


def test_a_blocked_producer_can_still_ack_and_so_unblock_itself(broker, connect, protocol, name):
    address, connection = queue(f"blocking.{name}"), connect(protocol, broker)
    connection.subscribe(address)
    for number in range(5):
        connection.send(address, numbered(number))
    blocked = [connection.send(address, numbered(number), answer=LATER) for number in (5, 6)]
    broker.process.expect_log(f"are waiting.*{name}")
    connect(protocol, broker).send(queue(name), b"other queues are open")
    assert not connection.answers

    for expected in range(7):
        delivery = connection.receive()
        assert number_of(delivery) == expected
        connection.ack(delivery)

    for number in blocked:
        connection.wait(number)


def test_a_blocked_producer_can_still_commit_its_acks(broker, connect, protocol, name):
    address, connection = queue(f"blocking.{name}"), connect(protocol, broker)
    connection.subscribe(address)
    for number in range(5):
        connection.send(address, numbered(number))
    blocked = connection.send(address, numbered(5), answer=LATER)

    transaction = connection.begin()
    connection.ack(connection.receive(), transaction=transaction)
    connection.commit(transaction)

    connection.wait(blocked)


def test_a_blocked_producer_can_still_finish_an_xa_branch_of_acks(broker, connect, name):
    address, connection = queue(f"blocking.{name}"), connect(OpenWire, broker)
    connection.subscribe(address)
    for number in range(5):
        connection.send(address, numbered(number))
    blocked = connection.send(address, numbered(5), answer=LATER)

    branch = connection.begin(xid(name))
    connection.ack(connection.receive(), transaction=branch)
    connection.prepare(branch)
    connection.commit_prepared(branch)

    connection.wait(blocked)


def test_a_blocked_producer_that_hangs_up_is_let_go(broker, connect, protocol, name):
    address, connection = queue(f"blocking.{name}"), connect(protocol, broker, name)
    for number in range(5):
        connection.send(address, numbered(number))
    connection.send(address, numbered(5), answer=LATER)
    broker.process.expect_log(f"are waiting.*{name}")

    connection.drop()

    connect(protocol, broker, name)


def test_a_forgotten_subscriber_fills_only_its_own_topic_and_is_named(
    broker, connect, protocol, name
):
    address, subscriber = topic(f"capped.{name}"), connect(protocol, broker, name)
    subscriber.stop(subscriber.subscribe(address, name="forgotten"))
    subscriber.subscribe(address, name="diligent")
    producer = connect(protocol, broker)
    for number in range(5):
        producer.send(address, numbered(number))
        subscriber.ack(subscriber.receive())

    with pytest.raises(Refused, match=f"'forgotten' of client '{name}'.*max_bytes"):
        producer.send(address, numbered(5))

    producer.send(topic(f"capped.other{name}"), numbered(5))
    subscriber.unsubscribe("forgotten")
    stored = f'topic_stored_messages{{topic="{address.name}"}}'
    wait_until(lambda: metrics(broker)[stored] == 0, "the topic to be trimmed")
    producer.send(address, numbered(5))


def test_one_transaction_may_overfill_a_destination_and_the_next_is_refused(broker, connect, name):
    address, connection = topic(f"capped.{name}"), connect(OpenWire, broker, name)
    connection.stop(connection.subscribe(address, name="absent"))
    transaction = connection.begin()
    for number in range(8):
        connection.send(address, numbered(number), transaction=transaction)
    connection.commit(transaction)

    transaction = connection.begin()
    connection.send(address, numbered(8), transaction=transaction, answer=NEVER)
    with pytest.raises(Refused, match="max_bytes"):
        connection.commit(transaction)


@pytest.mark.parametrize("topics", [1, 8])
def test_a_crowd_of_stuck_subscribers_leaves_memory_for_the_others(serve_with, connect, topics):
    broker = serve_with(max_memory_bytes=16 * MB, max_slow_subscriber_bytes=4 * MB)
    producer = connect(Stomp, broker)
    for number in range(8):
        connect(OpenWire, broker).subscribe(topic(f"busy{number % topics}"), prefetch=1)
    for number in range(19 * topics):
        producer.send(topic(f"busy{number % topics}"), numbered(number), persistent=False)

    # They share one topic's messages, which then count only once.
    assert metrics(broker)["slow_dropped_total"] == 0
    transaction = producer.begin()
    for number in range(20):
        producer.send(queue("orders"), numbered(number), transaction=transaction)
    producer.commit(transaction)
    behind = connect(OpenWire, broker)
    behind.subscribe(topic("quiet"), prefetch=1)
    for number in range(4):
        producer.send(topic("quiet"), numbered(number))
    assert drain(behind, 4) == [0, 1, 2, 3]
