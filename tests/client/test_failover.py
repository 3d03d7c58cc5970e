"""Broken networks, through a proxy, and brokers that die by kill -9."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue

import pytest

import mantou
from mantou.client import session
from tests.client.steps import consume, drain, failover, numbers, reconnect, rest, take
from tests.support.activemq import ActiveMQ
from tests.support.process import PATIENCE_S, free_port, wait_until
from tests.support.serve import MantouProcess


@pytest.fixture
def resilient(connect, proxy, name):
    return connect(failover(proxy.url), client_id=f"{name}-resilient")


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)


def test_a_plain_url_reconnects_and_stores_a_repeated_send_once(connect, proxy, queue, pool):
    mine = connect(proxy.url).queue(queue.name)
    proxy.swallow_responses()
    sending = pool.submit(mine.send, "once")
    wait_until(lambda: list(queue.browse()), "the message to be stored")
    proxy.cut()
    sending.result(PATIENCE_S)
    assert drain(mine) == ["once"]


@pytest.mark.parametrize("url", ["{}", "failover:({})"])
def test_by_default_no_call_waits_for_ever_for_a_broker_that_is_away(
    connect, proxy, name, monkeypatch, url
):
    connection = connect(url.format(proxy.url))
    monkeypatch.setattr(connection._session, "_outage_s", 0.1)
    queue = connection.queue(name)
    loop = queue.subscribe().messages(timeout=0)
    proxy.admitting = False
    proxy.cut()
    wait_until(lambda: not connection.connected, "the loss to be noticed")
    begin = connection.transaction().__enter__
    for call in queue.send, lambda: queue.send_many(["a"]), queue.subscribe, begin, loop.__next__:
        with pytest.raises(mantou.Timeout, match="could not be reached again"):
            call()
    proxy.admitting = True
    wait_until(lambda: connection.connected, "the reconnect")
    assert drain(queue) == []


def test_by_default_the_first_connect_to_a_failover_url_gives_up(monkeypatch):
    monkeypatch.setattr(session, "OUTAGE_PATIENCE_S", 0.1)
    with pytest.raises(mantou.BrokerUnreachable, match="Gave up"):
        mantou.connect(f"failover:(tcp://127.0.0.1:{free_port()})")


@pytest.mark.parametrize(("option", "arguments"), [("", {"timeout": None}), ("&timeout=-1", {})])
def test_a_program_can_choose_to_wait_without_limit(
    connect, proxy, queue, pool, monkeypatch, option, arguments
):
    monkeypatch.setattr(session, "OUTAGE_PATIENCE_S", 0.001)
    connection = connect(failover(proxy.url, options=option), **arguments)
    proxy.admitting = False
    proxy.cut()
    sending = pool.submit(connection.queue(queue.name).send, "patient")
    with pytest.raises(TimeoutError):
        sending.result(0.2)
    proxy.admitting = True
    assert sending.result(PATIENCE_S)


def test_a_broker_that_is_there_may_hold_a_producer_back(connect, proxy, name, pool, monkeypatch):
    connection = connect(proxy.url)
    monkeypatch.setattr(connection._session, "_outage_s", 0.01)
    proxy.swallow_responses()
    sending = pool.submit(connection.queue(name).send, "slow")
    assert not wait([sending], 0.2).done


def test_a_drain_loop_does_not_take_an_outage_for_an_empty_queue(resilient, proxy, queue, pool):
    subscription = resilient.queue(queue.name).subscribe()
    proxy.admitting = False
    proxy.cut()
    wait_until(lambda: not resilient.connected, "the loss to be noticed")
    queue.send("meanwhile")
    first = pool.submit(next, subscription.messages(timeout=1), None)
    assert not wait([first], 1.2).done
    proxy.admitting = True
    assert first.result(PATIENCE_S).body == "meanwhile"


@pytest.mark.parametrize("durable", [False, True])
def test_a_transaction_that_is_run_until_it_commits_takes_effect_once(
    resilient, proxy, connection, name, durable
):
    source = resilient.topic(name) if durable else resilient.queue(name)
    subscription = source.subscribe(durable="sync") if durable else source.subscribe()
    source.send("order")
    order = take(subscription)
    reconnect(proxy, resilient)

    def bill():
        with resilient.transaction():
            resilient.queue(f"{name}.invoices").send("invoice")
            order.ack()

    with pytest.raises(mantou.TransactionRolledBack):
        bill()
    bill()
    assert rest(source, subscription) == []
    assert drain(connection.queue(f"{name}.invoices")) == ["invoice"]


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_transaction_that_is_run_again_takes_more_repeats_than_its_prefetch(
    resilient, proxy, name, prefetch
):
    topic = resilient.topic(name)
    subscription = topic.subscribe(durable="sync", prefetch=prefetch)
    topic.send_many(numbers(6))
    batch = [take(subscription) for _ in range(5)]
    reconnect(proxy, resilient)

    def finish():
        with resilient.transaction():
            for message in reversed(batch):
                message.ack()

    with pytest.raises(mantou.TransactionRolledBack):
        finish()
    finish()
    assert rest(topic, subscription) == ["5"]


def test_a_handler_that_outlasts_a_reconnect_does_not_meet_its_own_message(resilient, proxy, queue):
    calls, go_on = SimpleQueue(), threading.Event()

    def handle(message):
        calls.put(message.body)
        if message.body == "slow":
            go_on.wait(PATIENCE_S)

    with resilient.queue(queue.name).subscribe().listen(handle, concurrency=3):
        queue.send("slow")
        assert calls.get(timeout=PATIENCE_S) == "slow"
        reconnect(proxy, resilient)
        queue.send("next")
        assert calls.get(timeout=PATIENCE_S) == "next"
        go_on.set()
    assert calls.empty()


def test_with_no_attempts_to_reconnect_a_lost_connection_raises_everywhere(connect, proxy, name):
    queue = connect(failover(proxy.url, options="&maxReconnectAttempts=0")).queue(name)
    queue.send("held")
    subscription = queue.subscribe()
    message = take(subscription)
    listening = queue.subscribe(selector="FALSE").listen(print)
    proxy.cut()
    for call in subscription.receive, listening.wait, message.ack, queue.send:
        with pytest.raises(mantou.ConnectionLost, match=proxy.url):
            call()


def test_the_next_broker_that_answers_is_used(connect, broker, proxy, name):
    queue = connect(failover(f"tcp://127.0.0.1:{free_port()}", proxy.url, broker.url)).queue(name)
    subscription = queue.subscribe()
    assert proxy.accepted == 1
    proxy.close()
    assert rest(queue, subscription) == []


def test_a_send_whose_confirmation_was_lost_is_stored_once(resilient, proxy, queue, pool):
    proxy.swallow_responses()
    sending = pool.submit(resilient.queue(queue.name).send_many, numbers(20))
    wait_until(lambda: len(list(queue.browse())) == 20, "the messages to be stored")
    assert not sending.done()
    proxy.cut()
    assert sending.result(PATIENCE_S) == 20
    assert drain(queue) == numbers(20)


def test_a_send_that_never_arrived_is_repeated(resilient, proxy, queue):
    def source():
        proxy.swallow_requests()
        yield "swallowed"
        proxy.cut()
        yield "next"

    resilient.queue(queue.name).send_many(source())
    assert drain(queue) == ["swallowed", "next"]


@pytest.mark.parametrize("cut", ["cut", "cut_client_side"])
def test_subscriptions_are_restored_with_their_selectors(resilient, proxy, queue, topic, cut):
    wanted = "n IS NULL"
    on_queue = resilient.queue(queue.name).subscribe(selector=wanted)
    durable = resilient.topic(topic.name).subscribe(durable="sync", selector=wanted)
    reconnect(proxy, resilient, getattr(proxy, cut))
    for destination, subscription in (queue, on_queue), (topic, durable):
        destination.send_many([mantou.Draft("no", properties={"n": 1}), "yes"])
        assert rest(destination, subscription) == ["yes"]


def test_work_finished_across_a_reconnect_is_not_delivered_again(resilient, proxy, queue):
    queue.send_many(numbers(3))
    with resilient.queue(queue.name).subscribe() as subscription:
        message = take(subscription)
        reconnect(proxy, resilient)
        message.ack()
        assert consume(subscription, 2) == ["1", "2"]
    assert drain(queue) == []


def test_requests_work_after_a_reconnect(resilient, proxy, queue):
    queue.subscribe().listen(lambda message: message.reply(message.body * 2))
    assert resilient.queue(queue.name).request("a").body == "aa"
    reconnect(proxy, resilient)
    assert resilient.queue(queue.name).request("b").body == "bb"


def test_a_transaction_cut_by_a_reconnect_raises_and_has_no_effect(resilient, proxy, queue):
    queue.send("in")
    mine = resilient.queue(queue.name)
    subscription = mine.subscribe()
    with pytest.raises(mantou.TransactionRolledBack, match="was lost"), resilient.transaction():
        take(subscription).ack()
        mine.send("out")
        reconnect(proxy, resilient)
    assert rest(mine, subscription) == ["in"]


def test_a_transaction_cannot_commit_a_message_from_before_a_reconnect(resilient, proxy, queue):
    queue.send("in")
    mine = resilient.queue(queue.name)
    subscription = mine.subscribe()
    message = take(subscription)
    reconnect(proxy, resilient)
    with pytest.raises(mantou.TransactionRolledBack, match="gone back"), resilient.transaction():
        message.ack()
        mine.send("out")
    assert rest(mine, subscription) == ["in"]


def test_a_commit_whose_answer_was_lost_is_reported_as_in_doubt(resilient, proxy, queue, pool):
    def transact():
        with resilient.transaction():
            resilient.queue(queue.name).send("committed")
            proxy.swallow_responses()

    committing = pool.submit(transact)
    wait_until(lambda: list(queue.browse()), "the commit")
    proxy.cut()
    with pytest.raises(mantou.TransactionInDoubt):
        committing.result(PATIENCE_S)
    assert drain(queue) == ["committed"]


def test_a_browse_cut_by_a_reconnect_raises(shared_mantou, proxy_to, name):
    proxy = proxy_to(shared_mantou.openwire_port)
    with mantou.connect(failover(proxy.url)) as connection:
        connection.queue(name).send_many(numbers(600))
        browsing = connection.queue(name).browse()
        next(browsing)
        reconnect(proxy, connection)
        with pytest.raises(mantou.ConnectionLost):
            list(browsing)


def test_a_silent_broker_is_noticed(connect, proxy, name):
    url = failover(proxy.url, options="&nested.wireFormat.maxInactivityDuration=900")
    queue = connect(url).queue(name)
    proxy.go_silent()
    queue.send("through the second socket")
    assert proxy.accepted >= 2


def test_heartbeats_go_on_while_a_handler_blocks(connect, broker, queue, caplog):
    connection = connect(f"{broker.url}?wireFormat.maxInactivityDuration=1500")
    finished = threading.Event()

    def handle(message):
        threading.Event().wait(3.5)  # either side would have hung up twice over
        finished.set()

    queue.send("slow")
    with connection.queue(queue.name).subscribe().listen(handle):
        assert finished.wait(PATIENCE_S)
    assert connection.connected
    assert "Reconnecting" not in caplog.text
    assert drain(queue) == []


def test_a_send_that_times_out_during_an_outage_is_never_sent(connect, proxy, queue):
    connection = connect(failover(proxy.url, options="&timeout=1500"))
    proxy.admitting = False
    proxy.cut()
    wait_until(lambda: not connection.connected, "the loss to be noticed")
    with pytest.raises(mantou.Timeout, match="could not be reached again"):
        connection.queue(queue.name).send("too late")
    proxy.admitting = True
    wait_until(lambda: connection.connected, "the reconnect")
    connection.close()
    assert drain(queue) == []


def test_reconnecting_stops_at_its_limit(connect, proxy, name):
    url = failover(proxy.url, options="&maxReconnectAttempts=3")
    subscription = connect(url).queue(name).subscribe()
    proxy.admitting = False
    proxy.cut()
    with pytest.raises(mantou.ConnectionLost, match="Gave up"):
        subscription.receive()


def test_closing_during_an_outage_frees_whoever_waits(resilient, proxy, name, pool):
    proxy.admitting = False
    proxy.cut()
    sending = pool.submit(resilient.queue(name).send, "never")
    wait_until(lambda: not resilient.connected, "the loss to be noticed")
    resilient.close()
    with pytest.raises(mantou.Closed):
        sending.result(PATIENCE_S)


@pytest.mark.parametrize("kind", [MantouProcess, ActiveMQ])
def test_a_killed_broker_costs_no_message_and_stores_none_twice(kind, tmp_path):
    with (
        kind(tmp_path) as broker,
        mantou.connect(failover(broker.url), client_id="crm") as connection,
    ):
        topic = connection.topic("users")
        topic.subscribe(durable="away").close()
        present = topic.subscribe(durable="present")

        def source():
            for number in numbers(600):
                if number == "400":
                    assert take(present).body == "0"  # so some are stored, and others under way
                    broker.crash_and_restart()
                yield number

        assert topic.send_many(source()) == 600
        assert rest(topic, topic.subscribe(durable="away")) == numbers(600)
        assert consume(present, 600) == numbers(600)
