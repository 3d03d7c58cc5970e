"""A close, a signal, a `break` or a fork takes no message from anyone, and strands none."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

import mantou
import mantou.aio
from tests.client.steps import consume, drain, numbers, rest, take
from tests.support.process import PATIENCE_S, wait_until


@pytest.fixture
def run(broker, name):
    def run(code):
        head = f"import os, signal, sys, mantou\nurl, name = {broker.url!r}, {name!r}\n"
        done = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-c", head + code],
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return run


def counts(queue, number):
    with queue.subscribe() as subscription:
        return {
            each.body: each.redeliveries for each in [take(subscription) for _ in range(number)]
        }


@pytest.mark.parametrize("closed", ["subscription", "connection"])
def test_a_signal_handlers_close_lets_the_loop_finish_its_message(run, queue, closed):
    queue.send_many(numbers(3))
    assert run(f"""
connection = mantou.connect(url)
subscription = connection.queue(name).subscribe()
signal.signal(signal.SIGTERM, lambda *_: {closed}.close())
for message in subscription:
    signal.raise_signal(signal.SIGTERM)
    connection.queue(name + ".out").send("result")
    message.ack()
    print(message.body)
if "{closed}" == "subscription":
    connection.close()
""") == ["0"]
    assert counts(queue, 2) == {"1": 0, "2": 0}


def test_a_close_that_interrupts_the_clients_own_code_waits_for_it(connect, queue):
    connection = connect()
    with connection._threads.lock:
        connection.close()
        assert connection.connected
    wait_until(lambda: not connection.connected, "the close")


@pytest.mark.parametrize("closed", ["subscription", "connection"])
def test_another_threads_close_lets_the_loop_finish_its_message(connect, queue, closed):
    queue.send_many(numbers(3))
    with ThreadPoolExecutor() as pool, connect() as connection:
        subscription = connection.queue(queue.name).subscribe()
        for message in subscription:
            closing = pool.submit(locals()[closed].close)
            assert subscription.wait(PATIENCE_S)
            message.ack()
        closing.result(PATIENCE_S)
    assert counts(queue, 2) == {"1": 0, "2": 0}


@pytest.mark.parametrize("closed", ["subscription", "connection"])
async def test_another_tasks_close_lets_the_loop_finish_its_message(broker, queue, closed):
    queue.send_many(numbers(3))
    async with mantou.aio.connect(broker.url) as connection:
        subscription = await connection.queue(queue.name).subscribe()
        async for message in subscription:
            closing = asyncio.create_task(locals()[closed].close())
            assert await subscription.wait(PATIENCE_S)
            await message.ack()
        await closing
    assert counts(queue, 2) == {"1": 0, "2": 0}


def test_the_end_of_a_block_takes_the_message_of_an_iterator_that_lives_on(connect, queue):
    queue.send("one")
    with queue.subscribe() as subscription:
        messages = iter(subscription)
        message = next(messages)
    assert drain(queue) == [message.body]
    queue.send("two")
    with connect() as connection:
        messages = connection.queue(queue.name).subscribe().messages()
        message = next(messages)
    assert (connection.connected, drain(queue)) == (False, [message.body])


@pytest.mark.parametrize("durable", [False, True])
def test_break_gives_back_what_was_prefetched(queue, topic, durable):
    destination, options = (topic, {"durable": "sync"}) if durable else (queue, {})
    destination.subscribe(**options).close()
    destination.send_many(numbers(9))
    options["prefetch"] = 9
    for expected in numbers(3):
        for message in destination.subscribe(**options):
            assert message.body == expected
            break
        message.ack()
    assert rest(destination, destination.subscribe(**options)) == numbers(9)[3:]


@pytest.mark.parametrize("durable", [False, True])
async def test_break_gives_back_what_an_async_loop_had_prefetched(broker, name, durable):
    async with mantou.aio.connect(broker.url, client_id=name) as connection:
        destination = connection.topic(name) if durable else connection.queue(name)
        options = {"durable": "sync"} if durable else {}
        await (await destination.subscribe(**options)).close()
        await destination.send_many(numbers(3))
        for expected in numbers(3):
            async for message in destination.subscribe(**options):
                assert message.body == expected
                await message.ack()
                break


def test_a_message_that_a_loop_left_goes_back_once_the_program_drops_it(queue):
    queue.send_many(numbers(2))
    assert next(iter(queue.subscribe())).body == "0"
    assert counts(queue, 2) == {"0": 1, "1": 0}


def test_a_dropped_message_goes_back_after_its_transaction_rolls_back(connection, queue):
    queue.send("undone")
    with pytest.raises(KeyError), connection.transaction():
        take(queue.subscribe()).ack()
        raise KeyError
    assert counts(queue, 1) == {"undone": 1}


def test_a_durable_subscription_can_be_opened_again_after_a_break(topic):
    topic.subscribe(durable="sync").close()
    topic.send("kept")
    unsettled = next(iter(topic.subscribe(durable="sync")))
    assert rest(topic, topic.subscribe(durable="sync")) == [unsettled.body]


def test_others_get_the_prefetched_messages_while_the_last_one_is_finished(shared_mantou, name):
    with mantou.connect(shared_mantou.url) as connection:
        queue = connection.queue(name)
        queue.send_many(numbers(50))
        first = take(queue.subscribe(prefetch=50))
        assert consume(queue.subscribe(), 49) == numbers(50)[1:]
        first.ack()
        assert drain(queue) == []


@pytest.mark.parametrize("closed", ["subscription", "connection"])
def test_a_close_with_a_timeout_leaves_a_stuck_handler_and_only_marks_its_message(
    shared_mantou, name, closed
):
    entered, go_on = SimpleQueue(), threading.Event()

    def handle(message):
        entered.put(message.body)
        go_on.wait(PATIENCE_S)

    with mantou.connect(shared_mantou.url) as other:
        other.queue(name).send_many(numbers(3))
        for _ in range(3):
            with mantou.connect(shared_mantou.url) as connection:
                subscription = connection.queue(name).subscribe().listen(handle, concurrency=2)
                assert {entered.get(timeout=PATIENCE_S) for _ in range(2)} == {"0", "1"}
                locals()[closed].close(timeout=0.01)
                assert subscription.wait(0)
        assert counts(other.queue(name), 3) == {"0": 1, "1": 1, "2": 0}
    go_on.set()


async def test_a_close_with_a_timeout_cancels_a_stuck_task(broker, queue):
    tasks = asyncio.Queue()

    async def hang(message):
        tasks.put_nowait(asyncio.current_task())
        await asyncio.Event().wait()

    queue.send("kept")
    connection = await mantou.aio.connect(broker.url)
    subscription = (await connection.queue(queue.name).subscribe()).listen(hang)
    task = await tasks.get()
    await connection.close(timeout=0)
    assert (task.cancelled(), await subscription.wait(), drain(queue)) == (True, True, ["kept"])


def test_a_handler_can_still_make_a_request_while_a_close_waits_for_it(connect, connection, queue):
    echo, entered = f"{queue.name}.echo", threading.Event()
    connection.queue(echo).subscribe().listen(lambda message: message.reply(message.body))

    def handle(message):
        worker.queue(echo).request("before")
        entered.set()
        wait_until(lambda: worker._session.is_closing, "the close")
        worker.queue(queue.name).send(worker.queue(echo).request("during").body)

    queue.send("job")
    with connect() as worker:
        worker.queue(queue.name).subscribe().listen(handle)
        assert entered.wait(PATIENCE_S)
    assert drain(queue) == ["during"]


def test_a_handler_that_closes_its_connection_keeps_its_ack(connect, queue):
    queue.send_many(["first", "second"])
    with connect() as connection:
        subscription = connection.queue(queue.name).subscribe()
        assert subscription.listen(lambda message: connection.close()).wait(PATIENCE_S)
    assert drain(queue) == ["second"]


def test_a_handlers_exit_is_logged_and_raised_by_wait(queue, caplog):
    queue.send("kept")
    with queue.subscribe() as subscription, pytest.raises(SystemExit, match="3"):
        subscription.listen(lambda message: sys.exit(3)).wait(PATIENCE_S)
    assert "has stopped: SystemExit(3)" in caplog.text
    assert drain(queue) == ["kept"]


async def test_a_cancellation_of_something_that_a_handler_awaits_is_only_a_failure(broker, queue):
    done = asyncio.Queue()

    async def handle(message):
        if not message.redeliveries:
            lookup = asyncio.create_task(asyncio.Event().wait())
            lookup.cancel()
            await lookup
        done.put_nowait(message.body)

    queue.send("one")
    async with mantou.aio.connect(broker.url) as connection:
        (await connection.queue(queue.name).subscribe(redelivery_delay=0)).listen(handle)
        assert await done.get() == "one"


async def test_wait_raises_if_the_handlers_own_task_is_cancelled(broker, queue, caplog):
    async def handle(message):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    queue.send("kept")
    async with mantou.aio.connect(broker.url) as connection:
        subscription = (await connection.queue(queue.name).subscribe()).listen(handle)
        with pytest.raises(mantou.Closed, match="cancelled"):
            await subscription.wait()
    assert "has stopped" in caplog.text
    assert drain(queue) == ["kept"]


def test_a_forked_child_sends_by_a_connection_of_its_own_and_leaves_the_parents(run, queue):
    queue.send("held")
    assert run("""
with mantou.connect(url, client_id=name + "-parent") as connection:
    queue, echo = connection.queue(name), connection.queue(name + ".echo")
    echo.subscribe().listen(lambda message: message.reply(message.body))
    echo.request("before")
    subscription = queue.subscribe(prefetch=0)
    held = subscription.receive()
    for number in range(3):
        if (child := os.fork()) == 0:
            durable = lambda: connection.topic(name).subscribe(durable="sync")
            for call in held.ack, subscription.receive, durable:
                try:
                    call()
                except mantou.IllegalState as error:
                    assert "fork" in str(error)
                else:
                    sys.exit("It took what is its parent's.")
            if number:
                queue.send(echo.request("child").body)
            sys.exit()
        print(os.waitpid(child, 0)[1])
    held.ack()
    queue.send("parent")
""") == ["0", "0", "0"]
    messages = list(queue.browse())
    assert [message.body for message in messages] == ["child", "child", "parent"]
    assert len({message.id for message in messages}) == 3


@pytest.mark.parametrize("patched", ["before", "after"])
def test_a_forked_childs_greenlets_can_send(run, queue, patched):
    assert run(f"""
import gevent.monkey
if "{patched}" == "before":
    gevent.monkey.patch_all()
    gevent.get_hub().NOT_ERROR += (KeyError,)  # of `threading`, when an inherited thread ends
connection = mantou.connect(url)
queue = connection.queue(name)
if (child := os.fork()) == 0:
    if "{patched}" == "after":
        gevent.monkey.patch_all(ssl=False)
    gevent.joinall([gevent.spawn(queue.send, "child") for _ in range(8)], raise_error=True)
    connection.close()
    os._exit(0)
print(os.waitpid(child, 0)[1])
queue.send("parent")
connection.close()
""") == ["0"]
    assert drain(queue) == ["child"] * 8 + ["parent"]


def test_a_forked_child_is_told_that_an_asyncio_connection_is_not_its_own(run, queue):
    assert run("""
import asyncio, multiprocessing, mantou.aio

def child(connection):
    try:
        asyncio.run(connection.queue(name).send("child"))
    except mantou.IllegalState as error:
        print("fork" in str(error), flush=True)
    asyncio.run(connection.close())

async def main():
    async with mantou.aio.connect(url) as connection:
        process = multiprocessing.get_context("fork").Process(target=child, args=[connection])
        process.start()
        process.join()
        await connection.queue(name).send("parent")

asyncio.run(main())
""") == ["True"]
    assert drain(queue) == ["parent"]


def test_a_close_waits_for_a_handler_also_while_the_broker_is_away(connect, proxy, name):
    connection, started, may_end = connect(proxy.url), threading.Event(), threading.Event()
    queue = connection.queue(name)
    queue.send("slow")
    subscription = queue.subscribe().listen(lambda _: (started.set(), may_end.wait(PATIENCE_S)))
    assert started.wait(PATIENCE_S)
    proxy.admitting = False
    proxy.cut()
    wait_until(lambda: not connection.connected, "the loss to be noticed")
    with ThreadPoolExecutor() as pool:
        has_waited = pool.submit(lambda: (subscription.close(), may_end.is_set())[1])
        wait_until(lambda: subscription._consumer.lifetime.is_stopped, "the close")
        subscription.wait(0.05)
        may_end.set()
        assert has_waited.result(PATIENCE_S)


@pytest.mark.parametrize("how", ["cancelled", "from a handler, with a timeout"])
async def test_a_close_that_stops_waiting_frees_a_durable_subscription(broker, name, how):
    started = asyncio.Event()

    async def handle(message):
        started.set()
        if how != "cancelled":
            await subscription.close(timeout=0)
        await asyncio.Event().wait()

    async with mantou.aio.connect(broker.url, client_id=name) as connection:
        topic = connection.topic(name)
        subscription = (await topic.subscribe(durable="sync")).listen(handle)
        await topic.send("stuck")
        await started.wait()
        if how == "cancelled":
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(subscription.close(), 0.01)
        assert await subscription.wait(PATIENCE_S)
        async with topic.subscribe(durable="sync") as again:
            assert (await again.receive(PATIENCE_S)).body == "stuck"


async def test_a_commit_that_was_cancelled_does_not_keep_its_subscription_open(broker, name):
    async with mantou.aio.connect(broker.url, client_id=name) as connection:
        topic = connection.topic(name)
        with pytest.raises(TimeoutError):
            async with topic.subscribe(durable="sync") as subscription:
                await topic.send_many(numbers(2))
                message = await subscription.receive(PATIENCE_S)
                async with asyncio.timeout(None) as limit, connection.transaction():
                    await message.ack()
                    limit.reschedule(0)
        async with topic.subscribe(durable="sync") as again:
            assert (await again.receive(PATIENCE_S)).body == "1"
