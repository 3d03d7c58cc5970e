"""Each limit admits what is just within it, and refuses the rest at once, naming its setting."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import KB, MB
from mantou.wire.openwire import commands, ids
from tests.faults.connections import NEVER, Gone, OpenWire, Refused, Stomp, xid
from tests.faults.gauges import descriptors, metrics
from tests.support.process import wait_until

SETTINGS = {
    "max_frame_bytes": MB,
    "max_login_frame_bytes": 4 * KB,
    "max_headers": 20,
    "max_header_bytes": KB,
    "max_selector_length": 200,
    "max_selector_depth": 10,
    "max_name_length": 80,
    "max_consumers_per_connection": 3,
    "max_producers_per_connection": 3,
    "max_transactions_per_connection": 3,
    "max_transaction_messages": 5,
    "max_transaction_bytes": MB,
    "max_prepared_transactions": 2,
    "max_schedule_repeats": 4,
}


def refusal(setting):
    """A refusal of the request, or, where the stream cannot go on, of the connection."""
    return pytest.raises((Refused, Gone), match=setting)


def assert_empty(connection, address):
    consumer = connection.subscribe(address)
    connection.send(address, b"marker")
    delivery = connection.receive()
    assert delivery.body == b"marker"
    connection.ack(delivery)
    connection.stop(consumer)


def opening_of_frame(protocol, command, size):
    if protocol is OpenWire:
        return size.to_bytes(4) + commands.BytesMessage.TYPE.to_bytes()
    # Only a SEND's content-length is believed, so any other frame has to really be that long.
    body = b"x" * size * (command != "SEND")
    return f"{command}\ncontent-length:{size}\n\n".encode() + body


def test_a_frame_is_refused_for_its_size_before_it_has_arrived(broker, connect, protocol, name):
    connection = connect(protocol, broker)
    connection.send(queue(name), bytes(MB - KB))

    connection.write(opening_of_frame(protocol, "SEND", MB + 1))

    assert "max_frame_bytes" in connection.last_words()


def test_before_a_login_only_small_frames_are_taken(broker, connect, protocol):
    connection = connect(protocol, broker, log_in=False)
    if protocol is OpenWire:
        connection.negotiate()

    connection.write(opening_of_frame(protocol, "CONNECT", 4 * KB + 1))

    assert "max_login_frame_bytes" in connection.last_words()


def test_the_number_of_headers(broker, connect, protocol, name):
    connection = connect(protocol, broker)
    connection.send(queue(name), b"", {f"h{number}": "x" for number in range(15)})
    with refusal("max_headers"):
        connection.send(queue(name), b"", {f"h{number}": "x" for number in range(21)})


def test_the_size_of_a_header(broker, connect, name):
    connection = connect(Stomp, broker)
    connection.send(queue(name), b"", {"long": "x" * (KB - 5)})
    with refusal("max_header_bytes"):
        connection.send(queue(name), b"", {"long": "x" * (KB - 4)})


def test_the_length_and_depth_of_a_selector(broker, connect, protocol, name):
    connection = connect(protocol, broker)
    connection.subscribe(queue(name), selector=f"a = '{'x' * 194}'")
    connection.subscribe(queue(name), selector="(" * 8 + "a = 1" + ")" * 8)
    with refusal("max_selector_length"):
        connection.subscribe(queue(name), selector=f"a = '{'x' * 195}'")
    with refusal("max_selector_depth"):
        connection.subscribe(queue(name), selector="(" * 11 + "a = 1" + ")" * 11)


def test_the_length_of_every_kind_of_name(broker, connect, protocol, name):
    longest, too_long = name.ljust(80, "x"), name.ljust(81, "x")
    connection = connect(protocol, broker, longest)
    connection.send(queue(longest), b"")
    connection.subscribe(topic(longest), name=longest)
    for attempt in (
        lambda: connection.send(queue(too_long), b""),
        lambda: connection.send(topic(too_long), b""),
        lambda: connection.subscribe(queue(too_long)),
        lambda: connection.subscribe(topic(name), name=too_long),
        lambda: connect(protocol, broker, too_long),
    ):
        with refusal("max_name_length"):
            attempt()


def test_the_consumers_of_a_connection(broker, connect, protocol, name):
    connection = connect(protocol, broker)
    consumers = [connection.subscribe(queue(name)) for _ in range(3)]
    with refusal("max_consumers_per_connection"):
        connection.subscribe(queue(name))
    connection.stop(consumers[0])
    connection.subscribe(queue(name))


def test_the_producers_of_a_connection(broker, connect):
    connection = connect(OpenWire, broker)
    second, third, fourth = (
        commands.ProducerInfo(producer_id=ids.ProducerId(connection.id.value, 1, number))
        for number in (2, 3, 4)
    )
    connection.request(second)
    connection.request(third)
    with refusal("max_producers_per_connection"):
        connection.request(fourth)


def test_the_open_transactions_of_a_connection(broker, connect, protocol):
    connection = connect(protocol, broker)
    transactions = [connection.begin() for _ in range(3)]
    with refusal("max_transactions_per_connection"):
        connection.begin()
    connection.rollback(transactions[0])
    connection.begin()


@pytest.mark.parametrize(
    ("setting", "count", "size"),
    [("max_transaction_messages", 5, 1), ("max_transaction_bytes", 3, 300 * KB)],
)
def test_a_transaction_that_outgrows_its_limit_commits_nothing(
    broker, connect, protocol, name, setting, count, size
):
    connection = connect(protocol, broker)
    transaction = connection.begin()
    for _ in range(count):
        connection.send(queue(name), bytes(size), transaction=transaction)

    # JMS clients do not wait for a send in a transaction, so the commit has to tell them.
    connection.send(queue(name), bytes(size), transaction=transaction, answer=NEVER)

    with refusal(setting):
        connection.commit(transaction)
    assert_empty(connection, queue(name))


def test_prepared_transactions(broker, connect, name):
    connection = connect(OpenWire, broker)
    branches = [connection.begin(xid(f"{name}{number}")) for number in range(3)]
    for branch in branches:
        connection.send(queue(name), b"", transaction=branch)
    connection.prepare(branches[0])
    connection.prepare(branches[1])
    with refusal("max_prepared_transactions"):
        connection.prepare(branches[2])


def test_the_repeats_of_a_schedule(broker, connect, protocol, name):
    connection = connect(protocol, broker)
    later = {"AMQ_SCHEDULED_DELAY": 3_600_000, "AMQ_SCHEDULED_PERIOD": 1_000}
    connection.send(queue(name), b"", later | {"AMQ_SCHEDULED_REPEAT": 4})
    with refusal("max_schedule_repeats"):
        connection.send(queue(name), b"", later | {"AMQ_SCHEDULED_REPEAT": 5})


def test_the_connections_of_a_broker(serve_with, connect, protocol):
    broker = serve_with(max_connections=2)
    first, _ = connect(OpenWire, broker), connect(Stomp, broker)
    full = descriptors(broker)

    with refusal("max_connections"), protocol(broker) as one_too_many:
        one_too_many.log_in()

    first.close()
    wait_until(lambda: descriptors(broker) < full, "the broker to see the close")
    connect(protocol, broker)


def test_the_subscriptions_schedules_and_destinations_of_a_broker(serve_with, connect):
    broker = serve_with(max_subscriptions=2, max_scheduled_messages=2, max_destinations=5)
    connection = connect(OpenWire, broker, "client")
    for name in "first", "second":
        connection.stop(connection.subscribe(topic("news"), name=name))
        connection.send(topic("news"), b"", {"AMQ_SCHEDULED_DELAY": 3_600_000})
    with refusal("max_subscriptions"):
        connection.subscribe(topic("news"), name="third")
    with refusal("max_scheduled_messages"):
        connection.send(topic("news"), b"", {"AMQ_SCHEDULED_DELAY": 3_600_000})
    for number in range(4):
        connection.send(queue(f"queue{number}"), b"")
    for attempt in (
        lambda: connection.send(queue("another"), b""),
        lambda: connection.subscribe(topic("another")),
        lambda: connection.subscribe(connection.create_temporary()),
    ):
        with refusal("max_destinations"):
            attempt()

    connection.unsubscribe("first")
    connection.subscribe(topic("news"), name="third")
    connection.send(queue("queue0"), b"")


def test_a_burst_cannot_slip_past_the_limit_on_schedules(serve_with, connect):
    broker = serve_with(max_scheduled_messages=10)
    connection = connect(Stomp, broker)
    send = {"destination": "/queue/later", "persistent": "true", "AMQ_SCHEDULED_DELAY": 3_600_000}

    connection.write(connection.encode("SEND", send) * 100)
    connection.close()

    assert metrics(broker)["scheduled_messages"] == 10


def test_a_full_store_refuses_producers_until_it_is_drained(serve_with, connect):
    broker = serve_with(max_store_bytes=2 * MB)
    connection, accepted = connect(OpenWire, broker), 0
    with pytest.raises(Refused, match=r"queue://hoard.*max_store_bytes"):
        for accepted in range(40):  # noqa: B007 (it is read below)
            connection.send(queue("hoard"), bytes(100 * KB))
    assert 15 <= accepted <= 22
    connection.send(queue("other"), b"needs no store", persistent=False)

    connection.subscribe(queue("hoard"))
    for _ in range(accepted):
        connection.ack(connection.receive())

    wait_until(lambda: metrics(broker)["store_bytes"] < MB, "the store to shrink")
    connection.send(queue("hoard"), bytes(100 * KB))


def test_a_full_spill_refuses_only_non_persistent_messages(serve_with, connect):
    broker = serve_with(max_spill_bytes=2 * MB, memory_bytes=MB)
    connection = connect(Stomp, broker)
    with refusal("max_spill_bytes"):
        for _ in range(500):
            connection.send(queue("hoard"), bytes(100 * KB), persistent=False)
    connection.send(queue("hoard"), b"persistent")


def test_open_transactions_share_the_limit_on_memory(serve_with, connect):
    broker = serve_with(max_memory_bytes=4 * MB)
    first, second = connect(Stomp, broker), connect(Stomp, broker)

    def hold_three_megabytes(connection):
        transaction = connection.begin()
        for _ in range(60):
            connection.send(queue("large"), bytes(50 * KB), transaction=transaction)

    hold_three_megabytes(first)
    with refusal("max_memory_bytes"):
        hold_three_megabytes(second)

    first.close()
    hold_three_megabytes(connect(Stomp, broker))


def test_the_copies_of_a_composite_send_count_too(serve_with, connect):
    broker = serve_with(max_memory_bytes=8 * MB, max_transaction_bytes=4 * MB)
    connection = connect(OpenWire, broker)
    everywhere = queue(",".join(f"q{number}" for number in range(100)))
    connection.send(everywhere, bytes(30 * KB))
    with refusal("max_memory_bytes"):
        connection.send(everywhere, bytes(100 * KB))

    transaction = connection.begin()
    connection.send(everywhere, bytes(30 * KB), transaction=transaction)
    with refusal("max_transaction_bytes"):
        connection.send(everywhere, bytes(30 * KB), transaction=transaction)
