"""With no prefetch given, a consumer holds what it will soon get through. Its clock is ours."""

import threading
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

import mantou
from mantou.client import adaptive_prefetch, inquiries
from mantou.client.adaptive_prefetch import AdaptivePrefetch
from mantou.testing import Broker
from tests.client.steps import consume, failover, numbers, reconnect, take
from tests.support.activemq import ActiveMQ
from tests.support.process import PATIENCE_S, wait_until

SLOW_S = 10
POLICY = """
<destinationPolicy><policyMap><policyEntries>
  <policyEntry queue="jobs" queuePrefetch="{0}"/>
  <policyEntry topic="jobs" durableTopicPrefetch="{0}"/>
</policyEntries></policyMap></destinationPolicy>
"""


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(adaptive_prefetch, "monotonic", lambda: clock.now)
    return clock


@pytest.fixture(params=["queue", "shared", "queue on ActiveMQ"])
def kind(request):
    return request.param


@pytest.fixture
def broker(request, kind):
    return request.getfixturevalue("activemq" if "ActiveMQ" in kind else "shared_mantou")


@pytest.fixture
def join(connect, kind, name):
    def join_on(connection=None, **options):
        connection = connection or connect()
        if kind == "shared":
            return connection.topic(name).subscribe(durable=name, shared=True, **options)
        return connection.queue(name).subscribe(**options)

    return join_on


@pytest.fixture
def send(connection, join, kind, name):
    join().close()
    destination = connection.topic(name) if kind == "shared" else connection.queue(name)
    return lambda count: destination.send_many(numbers(count), persistent=False)


def prefetch_of(subscription):
    return subscription._consumer.window.prefetch


def at_hand(subscription):
    return len(subscription._consumer.inbox.ready)


def work(subscription, clock, count, seconds):
    for _ in range(count):
        message = take(subscription)
        clock.now += seconds
        message.ack()


def sizes(clock, *, work_s, round_trip_s, count=20_000):
    """Each size that it has, and the rate, if the broker always has more."""
    prefetch = AdaptivePrefetch(SimpleNamespace(round_trip_s=round_trip_s, has_sharing=True))
    seen, acked_at = [1], []
    for number in range(count):
        if number >= seen[-1]:  # It was sent for an earlier one's acknowledgement.
            clock.now = max(clock.now, acked_at[number - seen[-1]] + round_trip_s)
        seen.append(prefetch.size(1, taken=1))
        clock.now += work_s
        acked_at.append(clock.now)
    return seen, count / clock.now


@pytest.mark.parametrize(
    ("work_s", "most"), [(1, 1), (0.06, 1), (0.01, 8), (0.001, 64), (0.00001, 1_000)]
)
def test_it_holds_a_tenth_of_a_second_of_work(clock, work_s, most):
    seen, _ = sizes(clock, work_s=work_s, round_trip_s=0.0001)
    assert seen[-1] == most
    assert max(seen) <= 2 * most


@pytest.mark.parametrize("round_trip_s", [0.0002, 0.02, 0.3])
@pytest.mark.parametrize("work_s", [0.001, 0.02, 0.5])
def test_a_distant_broker_does_not_slow_it(clock, work_s, round_trip_s):
    _, rate = sizes(clock, work_s=work_s, round_trip_s=round_trip_s, count=50_000)
    assert rate > 0.9 / work_s


def test_a_worker_that_joins_later_gets_its_share_of_900(join, send, clock):
    send(900)
    first = join()
    work(first, clock, 10, SLOW_S)
    busy = take(first)
    assert {busy.body, *consume(join(), 888)} <= set(numbers(900)[10:])


def test_a_fast_consumer_reaches_the_usual_prefetch_and_gives_it_up_when_it_slows(
    join, send, clock, kind
):
    def is_filled():
        if "ActiveMQ" in kind:  # It can overlook new room for a minute, unless a send wakes it.
            send(1)
        return at_hand(worker) >= 900

    send(4_000)
    worker = join()
    consume(worker, 2_500)
    work(worker, clock, 2, 0)
    clock.now += worker._consumer.window._adaptive.review_in_s + 0.001
    consume(worker, 1)
    assert prefetch_of(worker) == 1_000
    wait_until(is_filled, "the prefetch to fill")
    work(worker, clock, 2, SLOW_S)
    assert prefetch_of(worker) == 1
    work(worker, clock, 800, SLOW_S)  # It keeps what it has, and gets no more.
    assert len(consume(join(), 490)) == 490


def test_a_fast_consumer_that_stalls_stops_collecting(connect, join, send, clock):
    connection = connect()
    worker = join(connection)
    send(200)
    consume(worker, 200)
    clock.now += 100 * SLOW_S
    send(1)
    wait_until(lambda: at_hand(worker), "the message")
    connection.temporary_queue()  # So the broker has what it wrote before.
    send(900)
    assert len(consume(join(), 900)) == 900


def test_a_fast_consumer_that_has_run_dry_does_not_catch_the_next_burst(connect, join, send, clock):
    connection = connect()
    worker, handled, gate = join(connection), SimpleQueue(), threading.Event()
    gate.set()
    worker.listen(lambda message: (gate.wait(PATIENCE_S), handled.put(message.body)))
    send(200)
    assert len([handled.get(timeout=PATIENCE_S) for _ in range(200)]) == 200
    assert prefetch_of(worker) >= 32
    clock.now += 100 * SLOW_S
    wait_until(lambda: prefetch_of(worker) == 1, "the prefetch to shrink")
    connection.temporary_queue()
    gate.clear()
    send(900)
    try:
        assert len(consume(join(), 898)) == 898
    finally:
        gate.set()


def test_slow_handlers_all_work_and_hold_little_more(join, send):
    send(900)
    begun, gate = SimpleQueue(), threading.Event()
    join().listen(lambda message: (begun.put(message.body), gate.wait(PATIENCE_S)), concurrency=8)
    try:
        assert len({begun.get(timeout=PATIENCE_S) for _ in range(8)}) == 8
        assert len(consume(join(), 900 - 16)) == 900 - 16
    finally:
        gate.set()


def test_a_transaction_takes_a_batch_and_leaves_the_rest(connect, join, send, clock):
    send(900)
    connection = connect()
    worker = join(connection)
    with connection.transaction():
        work(worker, clock, 50, SLOW_S)
        assert len(consume(join(), 848)) == 848


def test_batches_that_do_not_wait_to_be_filled_become_full(connect, join, send, clock):
    send(900)
    connection = connect()
    worker, counts = join(connection), []
    for _ in range(10):
        wait_until(lambda: at_hand(worker) >= prefetch_of(worker), "the prefetch to fill")
        batch = [take(worker)]
        while len(batch) < 20 and (message := worker.receive(0)):
            batch.append(message)
        clock.now += SLOW_S
        for message in batch:
            message.ack()
        counts.append(len(batch))
    assert counts[-3:] == [20, 20, 20]
    assert prefetch_of(worker) <= 32


def test_a_program_that_only_polls_has_the_usual_prefetch(join, send, monkeypatch):
    monkeypatch.setattr("mantou.client.consumer._REFILL_S", PATIENCE_S)
    send(500)
    worker = join()
    wait_until(lambda: at_hand(worker), "the first message")
    for body in numbers(500):
        message = worker.receive(0)
        assert message.body == body
        message.ack()
    assert prefetch_of(worker) == 1_000


def test_it_starts_small_again_after_a_reconnect(connect, proxy, join, send, clock):
    connection = connect(failover(proxy.url))
    worker = join(connection)
    send(200)
    consume(worker, 200)
    connection.temporary_queue()
    reconnect(proxy, connection)
    send(900)
    assert len(consume(join(), 899)) == 899
    send(200)
    consume(worker, 100)
    assert prefetch_of(worker) >= 32


def test_a_transaction_that_is_run_again_finds_its_message_behind_others(
    connect, proxy, join, send
):
    connection = connect(failover(proxy.url))
    worker = join(connection)
    send(9)
    *_, last = [take(worker) for _ in range(5)]
    reconnect(proxy, connection)
    with pytest.raises(mantou.TransactionRolledBack), connection.transaction():
        last.ack()
    with connection.transaction():
        last.ack()
    assert sorted(consume(worker, 8)) == [each for each in numbers(9) if each != last.body]


@pytest.mark.parametrize("where", ["call", "url"])
def test_a_prefetch_that_is_given_stays(broker, connect, join, send, clock, where):
    send(100)
    url = f"{broker.url}?jms.prefetchPolicy.queuePrefetch=7"
    worker = join(prefetch=7) if where == "call" else join(connect(url))
    consume(worker, 40)
    work(worker, clock, 3, SLOW_S)
    wait_until(lambda: at_hand(worker) >= 7, "the prefetch to fill")
    assert prefetch_of(worker) == 7


@pytest.mark.parametrize("limit", [0, 1, 5, 150])
@pytest.mark.parametrize("options", [{}, {"durable": "all", "shared": True}])
def test_a_policys_prefetch_holds_also_after_a_restart(options, limit):
    with (
        Broker(config=f"<broker>{POLICY.format(limit)}</broker>") as broker,
        mantou.connect(failover(broker.url)) as connection,
    ):
        jobs = connection.topic("jobs") if options else connection.queue("jobs")
        worker = jobs.subscribe(**options)
        for _ in range(2):
            jobs.send_many(numbers(200 + limit))
            consume(worker, 200)
            wait_until(lambda: at_hand(worker) >= limit, "the prefetch to fill")
            assert prefetch_of(worker) == limit
            consume(worker, limit)
            jobs.send("stored with the acknowledgements")
            broker.restart()
            assert consume(worker, 1) == ["stored with the acknowledgements"]


@pytest.mark.parametrize("kind", ["queue", "queue on ActiveMQ"])
def test_a_batch_is_filled_although_the_broker_counts_it_against_the_prefetch(
    tmp_path, monkeypatch, kind
):
    monkeypatch.undo()
    policy = POLICY.replace('queuePrefetch="{0}"', 'usePrefetchExtension="false"').format(100)
    broker = (
        Broker(config=f"<broker>{policy}</broker>")
        if kind == "queue"
        else ActiveMQ(tmp_path, broker=policy)
    )
    with broker, mantou.connect(broker.url) as connection:
        connection.queue("jobs").send_many(numbers(10))
        with connection.queue("jobs").subscribe() as worker, connection.transaction():
            assert consume(worker, 10) == numbers(10)


def test_activemqs_policy_holds_for_a_fast_consumer(tmp_path, clock):
    with (
        ActiveMQ(tmp_path, broker=POLICY.format(50)) as broker,
        mantou.connect(broker.url) as connection,
    ):
        jobs = connection.queue("jobs")
        jobs.send_many(numbers(900), persistent=False)
        worker = jobs.subscribe()
        consume(worker, 200)
        clock.now += worker._consumer.window._adaptive.review_in_s + 0.001
        consume(worker, 1)
        assert prefetch_of(worker) == 1_000
        assert len(consume(jobs.subscribe(), 600)) == 600


@pytest.mark.parametrize("kind", ["queue on ActiveMQ"])
@pytest.mark.parametrize("pattern", ["{0}.a,{0}.b", "{0}.*"])
def test_a_consumer_of_several_queues_adapts_and_creates_none(connection, name, pattern):
    for end in "ab":
        connection.queue(f"{name}.{end}").send_many(numbers(100), persistent=False)
    worker = connection.queue(pattern.format(name)).subscribe()
    assert sorted(consume(worker, 200)) == sorted(numbers(100) * 2)
    assert prefetch_of(worker) >= 32
    session = connection._session
    connection.temporary_queue()
    queues = session.runtime.run(inquiries._activemq_queues(session, session.link.endpoint))
    assert {each.name for each in queues if name in each.name} == {f"{name}.a", f"{name}.b"}


@pytest.mark.parametrize("kind", ["queue"])
def test_a_list_of_no_queues_is_refused(connection):
    with pytest.raises(mantou.InvalidDestination):
        connection.queue(",").subscribe()
