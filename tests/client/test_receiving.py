import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from queue import SimpleQueue

import pytest

import mantou
from tests.client.steps import consume, dead_letter, drain, numbers, rest, take
from tests.support.process import PATIENCE_S, wait_until


def test_a_durable_subscriber_gets_what_it_missed_and_a_plain_one_does_not(connect, name):
    topic = connect().topic(name)
    with connect(client_id=name) as connection:
        subscription = connection.topic(name).subscribe(durable="sync")
        topic.send("1")
        assert consume(subscription, 1) == ["1"]
    topic.send_many(["2", "3"])
    plain = topic.subscribe()
    durable = connect(client_id=name).topic(name).subscribe(durable="sync")
    assert rest(topic, plain) == []
    assert consume(durable, 2) == ["2", "3"]


def test_unsubscribing_deletes_the_backlog(connection, topic):
    with topic.subscribe(durable="sync"), pytest.raises(mantou.Refused, match=r"(?i)in use|active"):
        connection.unsubscribe("sync")
    topic.send("lost on purpose")
    connection.unsubscribe("sync")
    with pytest.raises(mantou.InvalidDestination):
        connection.unsubscribe("sync")
    assert rest(topic, topic.subscribe(durable="sync")) == []


def test_a_durable_subscription_needs_a_client_id_that_is_free(connect, connection, name):
    with pytest.raises(mantou.IllegalState, match="client_id"):
        connect().topic(name).subscribe(durable="sync")
    with pytest.raises(mantou.ClientIdInUse, match=name):
        connect(client_id=name)
    connection.close()
    assert connect(client_id=name).connected


def test_a_selector_compares_typed_properties(queue):
    queue.send_many(mantou.Draft(str(n), properties={"n": n}) for n in (9, 10, 100))
    with pytest.raises(mantou.InvalidSelector):
        queue.subscribe(selector="n >")
    with queue.subscribe(selector="n > 9") as subscription:
        assert consume(subscription, 2) == ["10", "100"]
    assert drain(queue) == ["9"]


def test_no_local_leaves_out_the_connections_own_messages(connect, topic):
    subscription = topic.subscribe(no_local=True)
    topic.send("mine")
    assert rest(connect().topic(topic.name), subscription) == []


def test_an_exclusive_subscriber_gets_everything(queue):
    queue.subscribe()
    exclusive = queue.subscribe(exclusive=True)
    queue.send_many(numbers(4))
    assert consume(exclusive, 4) == numbers(4)


def test_a_timeout_ends_a_receive_and_an_iteration(queue):
    subscription = queue.subscribe()
    assert subscription.receive(0) is None
    assert list(subscription.messages(timeout=0.05)) == []


def test_closing_from_another_thread_ends_an_iteration(queue):
    subscription = queue.subscribe()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(list, subscription)
        subscription.close()
        assert waiting.result(PATIENCE_S) == []
    with pytest.raises(mantou.Closed):
        subscription.receive()


@pytest.mark.parametrize("durable", [False, True])
def test_a_loop_that_raises_loses_nothing_and_only_what_it_saw_counts_as_redelivered(
    connect, name, durable
):
    def subscribe(connection):
        if durable:
            return connection.topic(name).subscribe(durable="sync")
        return connection.queue(name).subscribe()

    with pytest.raises(ZeroDivisionError), connect(client_id=name) as connection:
        subscription = subscribe(connection)
        (connection.topic(name) if durable else connection.queue(name)).send_many(["1", "0", "2"])
        for message in subscription:
            1 / int(message.body)
            message.ack()
    subscription = subscribe(connect(client_id=name))
    again = [take(subscription), take(subscription)]
    assert [(message.body, message.redeliveries) for message in again] == [("0", 1), ("2", 0)]


def test_an_ack_covers_its_own_message_alone(queue):
    queue.send_many(numbers(3))
    with queue.subscribe() as subscription:
        first, second, _ = (take(subscription) for _ in range(3))
        second.ack()
        second.ack()
        with pytest.raises(mantou.IllegalState, match="already been acknowledged"):
            second.nack()
    with pytest.raises(mantou.Closed):
        first.ack()
    assert drain(queue) == ["0", "2"]


@pytest.mark.parametrize("prefetch", [0, 1, 3])
@pytest.mark.parametrize("kind", ["queue", "durable", "topic"])
def test_unacknowledged_messages_do_not_stall_a_subscription(queue, topic, kind, prefetch):
    destination = queue if kind == "queue" else topic
    options = {"durable": "sync"} if kind == "durable" else {}
    subscription = destination.subscribe(prefetch=prefetch, **options)
    destination.send_many(numbers(24))
    held = [take(subscription) for _ in range(8)]
    assert consume(subscription, 8) == numbers(16)[8:]
    for message in held:
        message.ack()
    assert rest(destination, subscription) == numbers(24)[16:]


def test_with_a_prefetch_of_one_a_busy_subscriber_leaves_the_rest_to_others(queue):
    queue.send_many(numbers(4))
    assert take(queue.subscribe(prefetch=1)).body == "0"
    assert consume(queue.subscribe(), 3) == ["1", "2", "3"]


def test_a_nacked_message_comes_back_first_after_its_delay(queue):
    queue.send_many(["a", "b"])
    subscription = queue.subscribe(redelivery_delay=0.2)
    message = take(subscription)
    before = datetime.now(UTC)
    message.nack()
    again = take(subscription)
    assert (datetime.now(UTC) - before).total_seconds() >= 0.2
    assert (again.body, again.redeliveries) == ("a", 1)
    again.ack()
    assert rest(queue, subscription) == ["b"]


def test_a_rejected_message_becomes_a_dead_letter(connection, queue, name):
    queue.send("bad", properties={"mark": name})
    subscription = queue.subscribe()
    take(subscription).reject("No such customer.")
    letter = dead_letter(connection, name)
    assert (letter.body, letter.original_destination) == ("bad", str(queue))
    assert "No such customer." in letter.properties["dlqDeliveryFailureCause"]
    assert rest(queue, subscription) == []


def test_a_message_that_expires_while_it_waits_in_the_client_is_not_delivered(queue):
    subscription = queue.subscribe()
    queue.send("stale", ttl=0.2)
    sent = datetime.now(UTC)
    wait_until(lambda: (datetime.now(UTC) - sent).total_seconds() > 0.21, "the expiry")
    assert rest(queue, subscription) == []


@pytest.mark.parametrize("durable", [False, True])
def test_a_handler_that_keeps_failing_sends_its_message_to_the_dead_letter_queue(
    connection, queue, topic, name, durable
):
    destination, options = (topic, {"durable": "sync"}) if durable else (queue, {})
    calls = SimpleQueue()

    def handle(message):
        calls.put((message.body, message.redeliveries))
        if message.body == "bad" or (message.body == "flaky" and not message.redeliveries):
            raise RuntimeError("The database said no.")

    with destination.subscribe(redelivery_delay=0, **options).listen(handle):
        destination.send_many(["flaky", mantou.Draft("bad", properties={"mark": name}), "good"])
        seen = [calls.get(timeout=PATIENCE_S) for _ in range(10)]
    assert seen == [("flaky", 0), ("flaky", 1), *(("bad", n) for n in range(7)), ("good", 0)]
    cause = dead_letter(connection, name).properties["dlqDeliveryFailureCause"]
    assert "RuntimeError: The database said no." in cause
    assert rest(destination, destination.subscribe(**options)) == []


@pytest.mark.parametrize("durable", [False, True])
def test_a_message_that_ends_every_run_of_a_program_becomes_a_dead_letter(
    connection, queue, topic, name, durable
):
    destination, options = (topic, {"durable": "sync"}) if durable else (queue, {})
    destination.subscribe(**options).close()
    destination.send_many([mantou.Draft("bad", properties={"mark": name}), "good"])
    firsts = []
    for _ in range(4):
        with destination.subscribe(max_redeliveries=2, **options) as subscription:
            firsts.append(take(subscription).body)
    assert firsts == ["bad", "bad", "bad", "good"]
    assert dead_letter(connection, name).body == "bad"


def test_closing_waits_for_the_running_handler_and_keeps_its_ack(connect, queue):
    entered, finished = threading.Event(), threading.Event()

    def handle(message):
        entered.set()
        subscription.wait(timeout=0.2)
        finished.set()

    connection = connect()
    subscription = connection.queue(queue.name).subscribe()
    subscription.listen(handle)
    queue.send("first")
    assert entered.wait(PATIENCE_S)
    connection.close()
    assert finished.is_set()
    assert drain(queue) == []


def test_a_handler_can_close_its_own_subscription(queue):
    queue.send_many(["first", "second"])
    subscription = queue.subscribe()
    assert subscription.listen(lambda message: subscription.close()).wait(PATIENCE_S)
    assert drain(queue) == ["second"]


def test_the_blocking_client_refuses_an_async_handler(queue):
    async def handle(message): ...

    with pytest.raises(TypeError, match=r"mantou\.aio"):
        queue.subscribe().listen(handle)


def test_browsing_shows_messages_and_leaves_them(queue):
    assert list(queue.browse()) == []
    queue.send_many(mantou.Draft(str(n), properties={"n": n}) for n in range(5))
    assert [message.body for message in queue.browse()] == numbers(5)
    assert [message.body for message in queue.browse(selector="n > 2")] == ["3", "4"]
    with pytest.raises(mantou.IllegalState, match="browsed"):
        next(queue.browse()).ack()
    assert drain(queue) == numbers(5)


def test_browsing_goes_on_beyond_the_prefetch(shared_mantou, name):
    with mantou.connect(shared_mantou.url) as connection:
        connection.queue(name).send_many(numbers(1_200))
        assert [message.body for message in connection.queue(name).browse()] == numbers(1_200)


def test_threads_that_share_a_connection_each_get_their_own_reply(connect, queue):
    connect().queue(queue.name).subscribe().listen(lambda m: m.reply(json=m.json() ** 2))
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda number: queue.request(json=number).json(), range(24))
        assert list(replies) == [number**2 for number in range(24)]


def test_a_late_reply_is_not_taken_for_the_next_one(connect, queue):
    with pytest.raises(mantou.Timeout, match="No reply"):
        queue.request("first", timeout=0.2)
    connect().queue(queue.name).subscribe().listen(lambda m: m.reply(m.body.upper()))
    assert queue.request("second", correlation_id="mine").body == "SECOND"


def test_a_request_and_its_reply_heed_headers_that_are_given_as_properties(connection, queue):
    with pytest.raises(TypeError, match="sets reply_to itself"):
        queue.request(properties={"JMSReplyTo": "elsewhere"})
    queue.send("question", reply_to=queue)
    with queue.subscribe() as subscription:
        take(subscription).reply(properties={"JMSCorrelationID": "mine"})
        assert take(subscription).correlation_id == "mine"


def test_a_temporary_queue_is_read_by_its_owner(connect, connection):
    temporary = connection.temporary_queue()
    connect().destination(str(temporary)).send("hello")
    assert drain(temporary) == ["hello"]
