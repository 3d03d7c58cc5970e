"""Handlers side by side, and how much the client takes ahead."""

import asyncio
import threading
from collections import defaultdict
from queue import SimpleQueue

import pytest

import mantou
import mantou.aio
from tests.admin.web import Web
from tests.client.steps import consume, drain, numbers, take
from tests.support.process import PATIENCE_S, wait_until

HOUR = 3_600


def grouped(*bodies):
    """The first letter is the group."""
    return [mantou.Draft(body, group=body[0]) for body in bodies]


@pytest.mark.parametrize("prefetch", [0, 1, None])
def test_so_many_handlers_run_at_once_and_no_more(queue, prefetch):
    together, threads, done = threading.Barrier(4), set(), SimpleQueue()

    def handle(message):
        threads.add(threading.current_thread())
        together.wait(PATIENCE_S)
        done.put(message.body)

    queue.send_many(numbers(12))
    with queue.subscribe(prefetch=prefetch).listen(handle, concurrency=4):
        assert {done.get(timeout=PATIENCE_S) for _ in range(12)} == set(numbers(12))
    assert (len(threads), drain(queue)) == (4, [])


async def test_each_group_keeps_its_order_through_failures(broker, queue):
    sent = [f"{group}{number}" for number in range(20) for group in "abcde"]
    queue.send_many(grouped(*sent))
    done, running, overlaps, finished = defaultdict(list), set(), [], asyncio.Semaphore(0)

    async def handle(message):
        overlaps.append((message.group in running, len(running)))
        running.add(message.group)
        await asyncio.sleep(0.001)
        running.remove(message.group)
        if int(message.body[1:]) % 7 == 3 and message.redeliveries < 2:
            raise OSError
        done[message.group].append(message.body)
        finished.release()

    async with mantou.aio.connect(broker.url) as connection:
        subscription = await connection.queue(queue.name).subscribe(redelivery_delay=0.002)
        subscription.listen(handle, concurrency=3)
        for _ in sent:
            await finished.acquire()
    assert done == {group: [body for body in sent if body[0] == group] for group in "abcde"}
    assert max(overlaps) == (False, 2)


@pytest.mark.parametrize(
    ("group", "overtake", "passing"),
    [("a", None, ["b1"]), (None, None, ["a2", "b1"]), ("a", True, ["a2", "b1"])],
)
def test_a_retry_holds_up_its_group_and_no_other(queue, group, overtake, passing):
    calls = SimpleQueue()

    def handle(message):
        if message.body == "a1":
            raise OSError
        calls.put(message.body)

    subscription = queue.subscribe(redelivery_delay=HOUR, overtake=overtake)
    with subscription.listen(handle, concurrency=2):
        queue.send_many(["a1", "a2", *grouped("b1")], group=group)
        assert sorted(calls.get(timeout=PATIENCE_S) for _ in passing) == passing
        queue.send("b2", group="b")
        assert calls.get(timeout=PATIENCE_S) == "b2"
    assert calls.empty()


def test_a_message_that_waited_behind_its_group_goes_back_uncounted(queue):
    calls = SimpleQueue()

    def handle(message):
        calls.put(message.body)
        raise OSError

    queue.send_many(grouped("a1", "a2", "b1"))
    for _ in range(3):
        with queue.subscribe(redelivery_delay=HOUR).listen(handle, concurrency=3):
            assert {calls.get(timeout=PATIENCE_S) for _ in range(2)} == {"a1", "b1"}
    with queue.subscribe() as subscription:
        counts = {each.body: each.redeliveries for each in (take(subscription) for _ in range(3))}
    assert (counts["a1"], counts["a2"]) == (1, 0)


@pytest.mark.parametrize("concurrency", [0, 1.5, 10_001])
def test_a_wrong_concurrency_is_refused(shared_mantou, name, concurrency):
    with mantou.connect(shared_mantou.url) as connection, pytest.raises(ValueError, match="from 1"):
        connection.queue(name).subscribe().listen(print, concurrency=concurrency)


@pytest.mark.parametrize("how", ["loop", "listen"])
async def test_other_tasks_run_between_prefetched_messages(shared_mantou, name, how):
    events = []

    def handle(message):
        events.append("message")
        asyncio.get_running_loop().call_soon(events.append, "other")

    async with mantou.aio.connect(shared_mantou.url) as connection:
        queue = connection.queue(name)
        subscription = await queue.subscribe(prefetch=20)
        await queue.send_many(numbers(20))
        if how == "listen":
            subscription.listen(handle)
            await asyncio.to_thread(wait_until, lambda: len(events) == 40, "all messages")
        else:
            async for message in subscription:
                handle(message)
                if message.body == "19":
                    break
    assert events[:39] == (["message", "other"] * 20)[:39]


def test_large_messages_are_prefetched_only_up_to_a_size(shared_mantou, name):
    with mantou.connect(shared_mantou.url) as connection:
        queue = connection.queue(name)
        queue.send_many(bytes([number]) * 6_000_000 for number in range(8))
        first = queue.subscribe(prefetch=1_000)
        held = [take(first)]
        wait_until(lambda: len(first._consumer.inbox.ready) >= 2, "the prefetch to fill")
        with queue.subscribe() as second:
            assert consume(second, 1)[0][0] in (3, 4)
        held += [take(first) for _ in range(6)]  # What the program has taken does not count.
        assert len({message.body[0] for message in held}) == 7


@pytest.mark.parametrize("prefetch", [0, 1, 4])
@pytest.mark.parametrize("durable", [False, True])
def test_a_failing_group_does_not_fill_the_prefetch(queue, topic, durable, prefetch):
    destination, options = (topic, {"durable": "sync"}) if durable else (queue, {})
    calls = SimpleQueue()

    def handle(message):
        if message.group == "a":
            raise OSError
        calls.put(message.body)

    with destination.subscribe(prefetch=prefetch, redelivery_delay=HOUR, **options) as subscription:
        destination.send_many([*grouped(*(f"a{n}" for n in range(9))), *numbers(20)])
        subscription.listen(handle, concurrency=4)
        assert {calls.get(timeout=PATIENCE_S) for _ in range(20)} == set(numbers(20))


def test_large_messages_that_wait_for_a_retry_are_limited_too(mantou_broker):
    calls, web = SimpleQueue(), Web(mantou_broker.http_url)

    def fail(message):
        calls.put(message.redeliveries)
        raise OSError

    with mantou.connect(mantou_broker.url) as connection:
        queue = connection.queue("large")
        queue.send_many(mantou.Draft(bytes(5_000_000), group=str(n)) for n in range(24))
        options = {"redelivery_delay": 0.5, "backoff": 1, "max_redeliveries": None}
        queue.subscribe(**options).listen(fail, concurrency=2)
        while calls.get(timeout=PATIENCE_S) < 3:
            pass
        assert web.api("GET", "/queues/large")["in_flight"] <= 12


def test_a_handler_that_yields_is_refused(queue):
    def handle(message):
        yield

    with pytest.raises(TypeError, match="yields"):
        queue.subscribe().listen(handle)
