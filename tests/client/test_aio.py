"""The asyncio client shares the blocking one's logic, so these tests are about its own face."""

import asyncio
import inspect

import pytest

import mantou
import mantou.aio
from tests.client.steps import dead_letter, drain, failover, numbers
from tests.support.process import PATIENCE_S, free_port, wait_until


@pytest.fixture
async def client(broker, name):
    async with mantou.aio.connect(broker.url, client_id=f"{name}-aio") as connection:
        yield connection


def shape(thing):
    """A function's parameters, or a class's public members with theirs."""
    if inspect.isclass(thing):
        return {name: shape(member) for name, member in inspect.getmembers(thing) if name[0] != "_"}
    if callable(thing):
        return [(p.name, p.kind, p.default) for p in inspect.signature(thing).parameters.values()]
    return None


@pytest.mark.parametrize("public", mantou.aio.__all__)
def test_both_clients_have_the_same_shape(public):
    assert shape(getattr(mantou.aio, public)) == shape(getattr(mantou, public))


async def test_a_durable_subscriber_catches_up(client, name):
    topic = client.topic(name)
    async with topic.subscribe(durable="sync"):
        pass
    await topic.send(json={"id": 1})
    await topic.send(json={"id": 2})
    seen = []
    async for message in topic.subscribe(durable="sync"):
        seen.append(message.json())
        await message.ack()
        if len(seen) == 2:
            break
    assert seen == [{"id": 1}, {"id": 2}]


async def test_a_batch_comes_from_a_list_or_an_async_iterator(client, name):
    async def source():
        for number in "2", "3":
            yield number

    queue = client.queue(name)
    assert await queue.send_many(["0", "1"]) + await queue.send_many(source()) == 4
    assert [message.body async for message in queue.browse()] == numbers(4)


async def test_concurrent_requests_each_get_their_own_reply(client, name):
    async def square(message):
        await message.reply(json=message.json() ** 2)

    queue = client.queue(name)
    (await queue.subscribe()).listen(square)
    replies = await asyncio.gather(*(queue.request(json=number) for number in range(20)))
    assert [reply.json() for reply in replies] == [number**2 for number in range(20)]


async def test_a_handler_that_keeps_failing_makes_a_dead_letter(client, connection, name):
    async def handle(message):
        raise RuntimeError("No.")

    (await client.queue(name).subscribe(redelivery_delay=0)).listen(handle)
    await client.queue(name).send("bad", properties={"mark": name})
    assert (await asyncio.to_thread(dead_letter, connection, name)).body == "bad"


async def test_a_transaction_takes_in_its_own_tasks_and_no_others(client, queue):
    mine = client.queue(queue.name)
    outsider = asyncio.create_task(mine.send("outside"))
    with pytest.raises(KeyError):
        async with client.transaction():
            await asyncio.gather(mine.send("undone"), outsider)
            raise KeyError
    async with client.transaction():
        await mine.send("committed")
        late = asyncio.create_task(mine.send("too late"))
    with pytest.raises(mantou.IllegalState, match="has ended"):
        await late
    assert drain(queue) == ["outside", "committed"]


async def test_cancelling_a_receive_or_a_handler_loses_no_message(client, queue):
    mine = client.queue(queue.name)
    handlers = asyncio.Queue()

    async def hang(message):
        handlers.put_nowait(asyncio.current_task())
        await asyncio.Event().wait()

    async with mine.subscribe() as subscription:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(subscription.receive(), 0.01)
        await mine.send("kept")
        subscription.listen(hang)
        (await handlers.get()).cancel()
    assert drain(queue) == ["kept"]


async def test_sends_and_subscriptions_outlive_a_reconnect(proxy, queue):
    async with mantou.aio.connect(failover(proxy.url)) as client:
        mine = client.queue(queue.name)
        subscription = await mine.subscribe()
        proxy.swallow_responses()
        sending = asyncio.gather(*(mine.send(number) for number in numbers(5)))
        await asyncio.to_thread(wait_until, lambda: proxy.swallowed, "an answer to be lost")
        proxy.cut()
        await sending
        await mine.send("5")
        for number in numbers(6):
            message = await subscription.receive(PATIENCE_S)
            assert message.body == number
            await message.ack()
    assert drain(queue) == []


async def test_errors_are_those_of_the_blocking_client(client, name):
    with pytest.raises(mantou.InvalidSelector):
        await client.queue(name).subscribe(selector="((")
    with pytest.raises(mantou.BrokerUnreachable, match="Is the broker running"):
        await mantou.aio.connect(f"tcp://127.0.0.1:{free_port()}")


async def test_closing_leaves_no_task_behind(broker, name):
    before = asyncio.all_tasks()
    async with mantou.aio.connect(broker.url) as client:
        queue = client.queue(name)
        subscription = (await queue.subscribe()).listen(lambda message: message.reply("yes"))
        await queue.request("anyone?")
    assert await subscription.wait(0)
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == before
