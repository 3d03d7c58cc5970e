import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from queue import SimpleQueue

import pytest

import mantou
from tests.client.steps import dead_letter, drain, failover, numbers, rest, take
from tests.support.process import PATIENCE_S


@pytest.fixture
def output(connection, name):
    return connection.queue(f"{name}.output")


def test_sends_and_acks_take_effect_at_the_commit(connection, queue, output):
    queue.send("in")
    with queue.subscribe() as subscription, connection.transaction():
        take(subscription).ack()
        output.send("one")
        output.send_many(["two", "three"])
        assert list(output.browse()) == []
    assert (drain(queue), drain(output)) == ([], ["one", "two", "three"])


def test_an_exception_undoes_the_sends_and_brings_the_messages_back_in_order(
    connection, queue, output
):
    queue.send_many(numbers(3))
    subscription = queue.subscribe(redelivery_delay=0)
    with pytest.raises(KeyError), connection.transaction():
        for message in reversed([take(subscription), take(subscription)]):
            message.ack()
        output.send("never")
        raise KeyError
    assert (rest(queue, subscription), drain(output)) == (numbers(3), [])


def test_a_transaction_may_acknowledge_more_than_the_prefetch(connection, topic):
    with topic.subscribe(durable="sync", prefetch=2) as subscription:
        topic.send_many(numbers(20))
        for _ in range(2):
            with connection.transaction():
                for _ in range(9):
                    take(subscription).ack()
    assert rest(topic, topic.subscribe(durable="sync")) == ["18", "19"]


def test_a_subscription_closed_inside_a_transaction_still_commits_its_acks(connection, queue):
    queue.send_many(numbers(2))
    with connection.transaction(), queue.subscribe() as subscription:
        take(subscription).ack()
    assert drain(queue) == ["1"]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_ctrl_c_at_any_point_of_a_commit_leaves_all_of_it_or_none(shared_mantou, name):
    calls_left = 0

    def interrupt(frame, event, argument):
        nonlocal calls_left
        if frame.f_globals.get("__name__", "").startswith("mantou.client."):
            calls_left -= 1
            if not calls_left:
                raise KeyboardInterrupt

    with mantou.connect(failover(shared_mantou.url)) as connection:
        queue, tracer = connection.queue(name), sys.gettrace()
        for calls in count(1):
            queue.send("order")
            with queue.subscribe() as subscription:
                order, calls_left = take(subscription), calls
                try:
                    with connection.transaction():
                        order.ack()
                        queue.send("invoice")
                        sys.settrace(interrupt)
                    break
                except KeyboardInterrupt:
                    pass
                finally:
                    sys.settrace(tracer)
            assert drain(queue) in (["order"], ["invoice"]), calls
        assert calls > 10


def test_another_threads_send_is_not_part_of_the_transaction(connection, queue):
    with pytest.raises(KeyError), connection.transaction(), ThreadPoolExecutor() as pool:
        queue.send("mine")
        pool.submit(queue.send, "theirs").result()
        raise KeyError
    assert drain(queue) == ["theirs"]


def test_a_failed_part_stops_the_commit_even_if_the_program_ignores_it(connection, queue):
    with pytest.raises(mantou.TransactionRolledBack), connection.transaction():
        queue.send("half")
        with pytest.raises(mantou.InvalidMessage):
            queue.send_many([object()])
    assert drain(queue) == []


def test_what_cannot_work_inside_a_transaction_is_refused(connection, queue):
    with connection.transaction():
        with pytest.raises(mantou.IllegalState, match="nest"), connection.transaction():
            pass
        with pytest.raises(mantou.IllegalState, match="never be answered"):
            queue.request("x")


def test_a_handlers_failing_transaction_ends_in_the_dead_letter_queue(
    connection, queue, output, name
):
    calls = SimpleQueue()

    def handle(message):
        calls.put(message.body)
        with connection.transaction():
            message.ack()
            output.send(str(int(message.body) + 1))

    queue.send_many([mantou.Draft("x", properties={"mark": name}), "1"])
    with queue.subscribe(max_redeliveries=1, redelivery_delay=0).listen(handle):
        assert [calls.get(timeout=PATIENCE_S) for _ in range(3)] == ["x", "x", "1"]
    assert (drain(queue), drain(output)) == ([], ["2"])
    assert dead_letter(connection, name).body == "x"
