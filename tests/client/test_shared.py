"""Shared subscriptions, from both clients."""

import asyncio
import sys
import threading
from queue import SimpleQueue

import pytest

import mantou
import mantou.aio
from mantou.wire.openwire import negotiation
from tests.client.steps import (
    consume,
    dead_letter,
    drain,
    failover,
    numbers,
    reconnect,
    rest,
    take,
)
from tests.support.cache import ROOT
from tests.support.process import PATIENCE_S, Process

MEMBER = """
import sys, mantou

with mantou.connect(sys.argv[1]) as connection:
    topic = connection.topic(sys.argv[2])
    for message in topic.subscribe(durable=sys.argv[2], shared=True, prefetch=5):
        print("has", message.body, flush=True)
        sys.stdin.readline()
"""


@pytest.fixture(scope="module")
def broker(shared_mantou):
    return shared_mantou


@pytest.fixture
def connection(connect):
    """It has no client ID."""
    return connect()


@pytest.fixture(params=["durable", "non-durable", "by queue name"])
def join(request, connection, name):
    def join_on(on=connection, **options):
        if request.param == "by queue name":
            return on.queue(f"Mantou.Shared.{name}.{name}").subscribe(**options)
        if request.param == "durable":
            return on.topic(name).subscribe(durable=name, shared=True, **options)
        return on.topic(name).subscribe(shared=name, **options)

    return join_on


def test_members_take_turns_on_one_connection_or_several(connect, topic, join):
    members = [join(prefetch=9), join(prefetch=9), join(connect(), prefetch=9)]
    topic.send_many(numbers(6))
    assert [consume(each, 2) for each in members] == [["0", "3"], ["1", "4"], ["2", "5"]]
    topic.send("last")
    assert take(members[0]).destination == str(topic)


def test_each_kind_of_subscription_has_names_of_its_own(connect, name):
    topic = connect(client_id=name).topic(name)
    kinds = {"durable": name}, {"durable": name, "shared": True}, {"shared": name}
    subscriptions = [topic.subscribe(**kind) for kind in kinds]
    topic.send("for all")
    assert [take(each).body for each in subscriptions] == ["for all"] * 3


def test_only_a_durable_one_outlasts_its_members(topic, name):
    for kind in {"durable": name, "shared": True}, {"shared": name}:
        topic.subscribe(**kind).close()
    topic.send("meanwhile")
    live = topic.subscribe(shared=name)
    assert consume(topic.subscribe(durable=name, shared=True), 1) == ["meanwhile"]
    assert rest(topic, live) == []


def test_an_exclusive_member_has_everything_until_it_leaves(topic, join):
    other, first = join(), join(exclusive=True)
    topic.send_many(numbers(6))
    assert consume(first, 4) == numbers(4)
    first.close()
    assert rest(topic, other) == ["4", "5"]


def test_it_is_described_and_deleted_by_its_name(connection, topic, name):
    assert connection.describe(name, shared=True) is None
    with topic.subscribe(durable=name, shared=True, selector="total > 1"):
        assert connection.describe(name, shared=True) == (str(topic), "total > 1", False)
        with pytest.raises(mantou.IllegalState, match="1 member"):
            connection.unsubscribe(name, shared=True)
    connection.unsubscribe(name, shared=True)
    with pytest.raises(mantou.InvalidDestination, match="no shared subscription"):
        connection.unsubscribe(name, shared=True)


def test_another_topic_is_refused_while_something_is_at_stake(connection, topic, name):
    typo, mine = connection.topic(f"{name}x"), {"durable": name, "shared": True}
    topic.subscribe(**mine).close()
    topic.send("kept")
    with pytest.raises(mantou.IllegalState, match="a backlog of 1"):
        typo.subscribe(**mine)
    with topic.subscribe(**mine, replace=False) as member:
        assert consume(member, 1) == ["kept"]
    with pytest.raises(mantou.IllegalState, match="would start it afresh"):
        typo.subscribe(**mine, replace=False)
    typo.subscribe(**mine).close()
    assert connection.describe(name, shared=True).topic == str(typo)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"shared": True}, "needs a name"),
        ({"durable": "a", "shared": "b"}, "two names"),
        ({"shared": "a", "no_local": True}, "cannot have no_local"),
        ({"shared": ""}, "cannot name a shared"),
        ({"durable": "a.b", "shared": True}, "no dot"),
        ({"durable": "", "shared": True}, "cannot be empty"),
        ({"shared": 1}, "True, False or a name"),
        ({"exclusive": True}, "for a queue or a shared"),
    ],
)
def test_a_senseless_combination_is_named(topic, options, text):
    with pytest.raises((ValueError, TypeError), match=text):
        topic.subscribe(**options)


def test_a_dropped_member_can_settle_its_message_while_others_have_the_rest(topic, join):
    messages = join(prefetch=50).messages()
    topic.send_many(numbers(50))
    first = next(messages)
    del messages
    other = join()
    assert consume(other, 49) == numbers(50)[1:]
    first.ack()
    assert rest(topic, other) == []


def test_a_dropped_member_does_not_keep_its_subscription_from_being_deleted(
    connection, topic, name
):
    topic.subscribe(durable=name, shared=True).close()
    topic.send("unsettled")
    message = take(connection.queue(f"Mantou.Shared.{name}.{name}").subscribe())
    connection.unsubscribe(name, shared=True)
    assert (message.body, connection.describe(name, shared=True)) == ("unsettled", None)


def test_a_retry_is_held_for_the_subscription_and_ends_as_a_dead_letter(
    connection, topic, name, join
):
    other, failing = join(prefetch=0, max_redeliveries=1), join()
    topic.send("hard", properties={"mark": name})
    take(failing).nack(delay=0.05)
    failing.close()
    again = take(other)
    assert (again.body, again.redeliveries) == ("hard", 1)
    again.nack()
    assert dead_letter(connection, name).original_destination == str(topic)


def test_a_message_group_keeps_its_order_among_listeners(topic, join):
    handled = SimpleQueue()

    def handle(message):
        if message.body == "4" and not message.redeliveries:
            raise OSError("The database is away.")
        handled.put((message.group, int(message.body)))

    for _ in range(3):
        join(redelivery_delay=0).listen(handle, concurrency=4)
    topic.send_many(mantou.Draft(str(number), group=f"g{number % 4}") for number in range(80))
    seen = [handled.get(timeout=PATIENCE_S) for _ in range(80)]
    for group in range(4):
        assert [number for each, number in seen if each == f"g{group}"] == [*range(group, 80, 4)]


def test_a_message_from_before_a_reconnect_is_settled_once(connect, proxy, topic, name, join):
    mine = connect(failover(proxy.url))
    with join(prefetch=0):  # which keeps a non-durable one alive
        member, invoices = join(mine), mine.queue(f"{name}.invoices")
        topic.send_many(["plain", "billed"])
        plain, billed = take(member), take(member)
        reconnect(proxy, mine)
        plain.ack()

        def bill():
            with mine.transaction():
                invoices.send("invoice")
                billed.ack()

        with pytest.raises(mantou.TransactionRolledBack):
            bill()
        bill()
        assert (rest(topic, member), drain(invoices)) == ([], ["invoice"])


def test_the_backlog_is_browsed_by_the_queue_name(connection, topic, name):
    short, full = (connection.queue(f"Mantou.Shared.{name}{end}") for end in ("", f".{name}"))
    assert not short.exists() and not full.exists()
    with pytest.raises(mantou.InvalidDestination, match="no shared subscription"):
        list(full.browse())
    full.subscribe().close()
    topic.send_many(numbers(600))
    assert short.exists() and full.exists()
    assert not connection.queue(f"{short.name}.other").exists()
    for queue in short, full:
        assert [message.body for message in queue.browse()] == numbers(600)


def test_only_a_user_who_could_join_is_told_of_it(serve):
    broker = serve("--config", ROOT / "tests/admin/conf/users.xml")
    with mantou.connect(broker.url, user="root", password="root-pw") as root:
        root.topic("shop.events").subscribe(durable="billing", shared=True).close()
    with mantou.connect(broker.url, user="ann", password="ann-pw") as ann:
        for name in "billing", "unknown":
            with pytest.raises(mantou.AccessDenied):
                ann.describe(name, shared=True)
            with pytest.raises(mantou.AccessDenied):
                ann.queue(f"Mantou.Shared.{name}").exists()


async def test_async_members_share_and_unsubscribe(broker, name):
    async with mantou.aio.connect(broker.url) as connection:
        topic, heard = connection.topic(name), asyncio.Queue()
        async with (
            topic.subscribe(durable=name, shared=True) as first,
            topic.subscribe(durable=name, shared=True) as second,
            topic.subscribe(shared=name, exclusive=True) as live,
        ):
            live.listen(lambda message: heard.put(message.body))
            await topic.send_many(["a", "b"])
            assert [(await each.receive(PATIENCE_S)).body for each in (first, second)] == ["a", "b"]
            assert [await asyncio.wait_for(heard.get(), PATIENCE_S) for _ in "ab"] == ["a", "b"]
        assert (await connection.describe(name, shared=True)).topic == str(topic)
        await connection.unsubscribe(name, shared=True)
        assert await connection.describe(name, shared=True) is None


def test_what_a_killed_member_had_goes_to_the_others(broker, topic, name):
    with topic.subscribe(durable=name, shared=True, prefetch=0) as survivor:
        topic.send_many(numbers(20))
        with Process([sys.executable, "-c", MEMBER, broker.url, name]) as member:
            member.expect("has 0")
            assert consume(survivor, 15) == numbers(20)[5:]
            member.kill()
        again = [take(survivor) for _ in range(5)]
        assert [(each.body, each.redeliveries) for each in again] == [(n, 1) for n in numbers(5)]


def test_members_go_on_after_the_broker_is_killed(serve):
    broker, handled, gate = serve(), SimpleQueue(), threading.Event()

    def handle(message):
        handled.put(message.body)
        if int(message.body) >= 100:
            gate.wait(PATIENCE_S)

    with mantou.connect(failover(broker.url)) as one, mantou.connect(failover(broker.url)) as two:
        live = one.topic("live").subscribe(shared="live")
        for connection in one, two:
            connection.topic("orders").subscribe(durable="billing", shared=True).listen(handle)
        one.topic("orders").send_many(numbers(300))
        seen = {handled.get(timeout=PATIENCE_S)}
        while "100" not in seen:
            seen.add(handled.get(timeout=PATIENCE_S))
        broker.crash_and_restart()
        gate.set()
        while len(seen) < 300:
            seen.add(handled.get(timeout=PATIENCE_S))
        assert rest(one.topic("live"), live) == []


def test_activemq_is_refused_by_name(activemq, name, caplog):
    with mantou.connect(activemq.url, client_id=name) as connection:
        topic = connection.topic(name)
        topic.subscribe(durable=name).close()
        topic.send("kept")
        for call in (
            lambda: topic.subscribe(durable=name, shared=True),
            lambda: topic.subscribe(durable=name, shared=True, replace=False),
            lambda: topic.subscribe(shared=name),
            lambda: connection.describe(name, shared=True),
            lambda: connection.unsubscribe(name, shared=True),
        ):
            with pytest.raises(mantou.Refused, match=f"shared subscription '{name}': ActiveMQ"):
                call()
        assert take(topic.subscribe(durable=name)).body == "kept"
        assert drain(connection.queue(f"Mantou.Shared.{name}.{name}")) == []
        assert "has no shared subscriptions" in caplog.text


async def test_a_failover_to_activemq_refuses_members_and_requests_under_way(activemq, proxy, name):
    async with mantou.aio.connect(failover(proxy.url, activemq.url), client_id=name) as connection:
        topic = connection.topic(name)
        member = await topic.subscribe(durable=name, shared=True)
        proxy.swallow_requests()
        calls = topic.subscribe(shared="late"), connection.unsubscribe("other", shared=True)
        under_way = asyncio.gather(*calls, member.receive(PATIENCE_S), return_exceptions=True)
        while len(connection._session._requests) < len(calls):
            await asyncio.sleep(0)
        proxy.admitting = False
        proxy.cut()
        for outcome in await under_way:
            assert isinstance(outcome, mantou.Refused) and "no shared sub" in str(outcome)
        assert [await connection.describe(each) for each in (name, "late")] == [None, None]


def test_a_mantou_from_before_shared_subscriptions_is_refused(connect, name, monkeypatch):
    monkeypatch.setattr(negotiation, "_SHARING", "NotOffered")
    with pytest.raises(mantou.Refused, match="older releases"):
        connect().topic(name).subscribe(durable=name, shared=True)
