"""When a message that failed comes again, and who waits for it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

import pytest

import mantou
from mantou.client.retries import RetryPolicy
from mantou.client.url import parse
from tests.client.steps import consume, dead_letter, drain, numbers, rest, take
from tests.support.process import PATIENCE_S, wait_until

HOUR = 3_600
PLUGIN = """<beans><broker xmlns="http://activemq.apache.org/schema/core"><plugins>
<redeliveryPlugin><redeliveryPolicyMap><redeliveryPolicyMap><defaultEntry>
<redeliveryPolicy maximumRedeliveries="3" initialRedeliveryDelay="1" redeliveryDelay="1"/>
</defaultEntry></redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin>
</plugins></broker></beans>"""


def pauses(query="", **options):
    policy = RetryPolicy(parse(f"tcp://broker?{query}"), **options)
    return [policy.delay_s(count) for count in range(1, 10) if policy.allows(count)]


@pytest.mark.parametrize(
    ("query", "options", "least"),
    [
        ("", {}, [1, 2, 4, 8, 16, 32]),
        ("", {"max_redeliveries": 8}, [1, 2, 4, 8, 16, 32, 60, 60]),
        ("", {"redelivery_delay": 5, "backoff": 1}, [5] * 6),
        ("", {"redelivery_delay": 600}, [600] * 6),
        ("", {"backoff": 10, "max_redelivery_delay": 500}, [1, 10, 100, 500, 500, 500]),
        ("jms.redeliveryPolicy.useExponentialBackOff=false", {}, [1] * 6),
        (
            "jms.redeliveryPolicy.backOffMultiplier=5&jms.redeliveryPolicy.maximumRedeliveryDelay=-1",
            {},
            [1, 5, 25, 125, 625, 3125],
        ),
    ],
)
def test_the_pause_grows_to_its_limit_and_jitter_only_adds(query, options, least):
    drawn = pauses(query, **options)
    assert all(low <= pause <= low * 1.25 for low, pause in zip(least, drawn, strict=True))
    assert drawn != pauses(query, **options)


def test_a_drain_loop_waits_for_a_retry(queue):
    queue.send_many(numbers(3))
    subscription = queue.subscribe(redelivery_delay=0.3)
    take(subscription).nack()
    assert next(subscription.messages(timeout=0)).body == "0"


@pytest.mark.parametrize("kind", ["queue", "durable", "topic"])
def test_others_overtake_a_retry_if_the_subscription_says_so(queue, topic, kind):
    destination = queue if kind == "queue" else topic
    options = {"durable": "sync"} if kind == "durable" else {}
    subscription = destination.subscribe(
        overtake=True, redelivery_delay=HOUR, prefetch=1, **options
    )
    destination.send_many(numbers(4))
    take(subscription).nack()
    take(subscription).nack()
    assert rest(destination, subscription) == ["2", "3"]


@pytest.mark.parametrize("durable", [False, True])
def test_a_message_that_is_overtaken_keeps_its_id_and_is_counted_to_the_end(
    connection, queue, topic, name, durable
):
    destination, options = (topic, {"durable": "sync"}) if durable else (queue, {})
    calls = SimpleQueue()

    def handle(message):
        calls.put((message.id, message.redeliveries))
        raise RuntimeError("No.")

    with destination.subscribe(redelivery_delay=0.001, **options).listen(handle, concurrency=2):
        sent = destination.send("bad", properties={"mark": name})
        assert [calls.get(timeout=PATIENCE_S) for _ in range(7)] == [(sent, n) for n in range(7)]
        assert dead_letter(connection, name).body == "bad"
    assert calls.empty()


def test_a_delay_outlives_the_worker_and_concerns_its_subscriber_alone(mantou_broker):
    with mantou.connect(mantou_broker.url, client_id="crm") as connection:
        topic = connection.topic("users")
        other = topic.subscribe(durable="other")
        subscription = topic.subscribe(durable="sync")
        soon, _ = topic.send("soon"), topic.send("late")
        take(subscription).nack(delay=0.05)
        take(subscription).nack(delay=HOUR)
        assert consume(other, 2) == ["soon", "late"]
    mantou_broker.restart()
    with mantou.connect(mantou_broker.url, client_id="crm") as connection:
        topic = connection.topic("users")
        subscription = topic.subscribe(durable="sync")
        again = take(subscription)
        again.ack()
        assert (again.id, again.redeliveries) == (soon, 1)
        assert rest(topic, topic.subscribe(durable="other")) == []
        assert consume(subscription, 1)[0].startswith("end")


def test_activemq_cannot_hold_a_message_and_the_error_says_so(activemq, name):
    with mantou.connect(activemq.url) as connection:
        queue = connection.queue(name)
        queue.send("kept")
        with queue.subscribe() as subscription, pytest.raises(mantou.Refused, match="ActiveMQ"):
            take(subscription).nack(delay=5)
        assert drain(queue) == ["kept"]


@pytest.mark.mantou_config(PLUGIN)
def test_the_redelivery_plugins_retries_reach_the_handler(mantou_broker):
    calls = []

    def handle(message):
        calls.append(message.redeliveries)
        raise OSError("The mail server is away.")

    with mantou.connect(mantou_broker.url) as connection:
        connection.queue("mail").send("hello", properties={"mark": "mail"})
        connection.queue("mail").subscribe(max_redeliveries=0).listen(handle)
        assert dead_letter(connection, "mail").body == "hello"
    assert calls == [0, 1, 2, 3]


@pytest.mark.mantou_config(PLUGIN)
def test_the_plugins_retry_is_still_rejected_if_it_ends_every_run(mantou_broker):
    with mantou.connect(mantou_broker.url) as connection:
        queue, letters = connection.queue("mail"), connection.queue("ActiveMQ.DLQ")
        queue.send("killer")
        runs = []

        def run():
            with queue.subscribe(max_redeliveries=1) as subscription:
                if (message := subscription.receive(0.05)) is not None:
                    runs.append(message.redeliveries)
            return list(letters.browse())

        wait_until(run, "the dead letter")
    assert runs == [0, 1, 1, 2, 2, 3, 3, 4]


def test_what_a_lost_connection_had_only_prefetched_is_not_rejected(connect, proxy, queue):
    queue.send_many(numbers(3))
    fragile = connect(f"failover:({proxy.url})?maxReconnectAttempts=0")
    first = fragile.queue(queue.name).subscribe(prefetch=3)
    take(first)
    proxy.cut()
    assert sorted(consume(queue.subscribe(max_redeliveries=0), 3)) == numbers(3)


@pytest.mark.parametrize("reply_to", ["gone", "none"])
def test_a_request_that_nobody_waits_for_is_handled_once(connect, queue, caplog, reply_to):
    if reply_to == "none":
        queue.send("stale")
    else:
        with connect() as sender, pytest.raises(mantou.Timeout):
            sender.queue(queue.name).request("stale", timeout=0.3)
    calls = []

    def respond(message):
        calls.append(message.body)
        message.reply("charged")

    with queue.subscribe(redelivery_delay=0).listen(respond):
        assert connect().queue(queue.name).request("live").body == "charged"
    assert (calls, drain(queue)) == (["stale", "live"], [])
    assert "Nobody gets the reply" in caplog.text


def test_a_transaction_commits_though_its_requester_has_gone(connect, connection, queue, name):
    with connect() as sender:
        sender.queue(name).send("order", reply_to=sender.temporary_queue())
    with queue.subscribe() as subscription, connection.transaction():
        order = take(subscription)
        queue.send("invoice")
        order.reply("done")
        order.ack()
    assert drain(queue) == ["invoice"]


def test_a_transaction_that_is_run_again_acknowledges_again(connection, queue):
    queue.send("order")
    with queue.subscribe(redelivery_delay=0) as subscription:
        order = take(subscription)
        with pytest.raises(KeyError), connection.transaction():
            order.ack()
            raise KeyError
        with connection.transaction():
            queue.send("invoice")
            order.ack()
        assert rest(queue, subscription) == ["invoice"]


def test_a_transaction_can_be_run_again_on_a_messages_last_delivery(connection, queue, name):
    queue.send_many(["saved", "lost"], properties={"mark": name})
    with queue.subscribe(max_redeliveries=0) as subscription:
        for message in take(subscription), take(subscription):
            with pytest.raises(KeyError), connection.transaction():
                message.ack()
                raise KeyError
            if message.body == "saved":
                with connection.transaction():
                    message.ack()
        assert rest(queue, subscription) == []
    assert dead_letter(connection, name).body == "lost"


@pytest.mark.parametrize("overtake", [False, True])
def test_a_transaction_can_be_run_again_although_a_dispatcher_has_asked_for_more(
    connection, queue, topic, overtake
):
    source = topic if overtake else queue  # Only so does an overtaken retry wait in the client.
    with source.subscribe(redelivery_delay=600, overtake=overtake) as jobs:
        source.send("order")
        order = take(jobs)
        for _ in range(2):
            with pytest.raises(KeyError), connection.transaction():
                order.ack()
                raise KeyError
            assert jobs.receive(0) is None
        with connection.transaction():
            order.ack()
            queue.send("invoice")
    assert drain(queue) == ["invoice"]


def test_a_transaction_never_commits_without_its_acknowledgement(connection, queue):
    queue.send_many(["done", "again"])
    with queue.subscribe(redelivery_delay=0) as subscription:
        done, again = take(subscription), take(subscription)
        done.ack()
        again.nack()
        for message in done, again:
            with pytest.raises(mantou.TransactionRolledBack), connection.transaction():
                queue.send("double")
                with pytest.raises(mantou.MantouError):
                    message.ack()
        assert rest(queue, subscription) == ["again"]


def test_a_handler_that_swallows_a_rollback_does_not_acknowledge_the_undone_work(connection, queue):
    finished = threading.Event()

    def handle(message):
        try:
            with connection.transaction():
                message.ack()
                1 / message.redeliveries
            finished.set()
        except ZeroDivisionError:
            pass

    queue.send("order")
    with queue.subscribe(redelivery_delay=0).listen(handle):
        assert finished.wait(PATIENCE_S)
    assert drain(queue) == []


def test_breaks_do_not_use_up_the_retries_of_a_held_message(shared_mantou, proxy_to, name):
    proxy = proxy_to(shared_mantou.openwire_port)
    with mantou.connect(proxy.url) as connection:
        queue = connection.queue(name)
        queue.send_many(numbers(2))  # two, since a break is blamed on one that is alone
        subscription = queue.subscribe(prefetch=2)
        for message in [take(subscription), take(subscription)]:
            message.nack(delay=0)
        wait_until(lambda: len(subscription._consumer.inbox.ready) == 2, "them to be prefetched")
        proxy.cut()
        wait_until(lambda: proxy.accepted == 2 and connection.connected, "the reconnect")
        messages = [take(subscription), take(subscription)]
        for message in messages:
            message.nack(delay=0)
        assert [each.redeliveries for each in (*messages, take(subscription))] == [2, 2, 2]


@pytest.mark.parametrize("style", ["loop", "receive"])
def test_a_block_that_fails_before_its_ack_has_its_message_retried(connection, queue, style):
    queue.send_many(numbers(2))
    subscription = queue.subscribe(redelivery_delay=0)
    loop, done = iter(subscription), []
    for _ in range(3):
        message = next(loop) if style == "loop" else None
        with suppress(ZeroDivisionError), connection.transaction():
            message = message or take(subscription)
            1 / (int(message.body) + message.redeliveries)
            message.ack()
            done.append(message.body)
    assert done == numbers(2)


@pytest.mark.parametrize("style", ["listen", "loop"])
def test_deployments_during_an_outage_do_not_use_up_a_messages_retries(queue, style):
    counts = SimpleQueue()

    def fail(message):
        counts.put(message.redeliveries)
        message.nack()

    queue.send("innocent")
    for deployment in range(9):
        with ThreadPoolExecutor() as pool, queue.subscribe(redelivery_delay=HOUR) as subscription:
            lifetime = subscription._consumer.lifetime
            if style == "listen":
                subscription.listen(fail)
            else:
                pool.submit(list, map(fail, subscription))
            assert counts.get(timeout=PATIENCE_S) == min(deployment, 1)
            wait_until(lambda: style == "listen" or lifetime.waiting_loops, "the pause")  # noqa: B023


def test_a_program_that_fails_and_leaves_at_once_has_each_run_counted(queue):
    queue.send("bad")
    for run in range(3):
        with queue.subscribe() as subscription:
            message = take(subscription)
            assert message.redeliveries == run
            message.nack()


@pytest.mark.mantou_config("""
<broker><plugins>
  <simpleAuthenticationPlugin><users>
    <authenticationUser username="root" password="pw" groups="admins"/>
    <authenticationUser username="ann" password="pw" groups="readers"/>
  </users></simpleAuthenticationPlugin>
  <authorizationPlugin><map><authorizationMap><authorizationEntries>
    <authorizationEntry queue=">" read="admins,readers" write="admins" admin="admins"/>
    <authorizationEntry topic=">" read="admins,readers" write="admins" admin="admins"/>
  </authorizationEntries></authorizationMap></map></authorizationPlugin>
</plugins></broker>
""")
@pytest.mark.parametrize(("name", "options"), [("queue://a", {}), ("topic://a", {"durable": "s"})])
def test_a_user_who_may_only_read_can_have_a_message_held(mantou_broker, name, options):
    with (
        mantou.connect(mantou_broker.url, user="root", password="pw") as root,
        mantou.connect(mantou_broker.url, user="ann", password="pw", client_id="ann") as ann,
    ):
        root.destination(name).send("to create it")
        subscription = ann.destination(name).subscribe(selector="n = 1", **options)
        message_id = root.destination(name).send("bun", properties={"n": 1})
        take(subscription).nack(delay=0.01)
        again = take(subscription)
        assert (again.id, again.properties["redeliveryDelay"]) == (message_id, 10)
        with pytest.raises(mantou.AccessDenied):
            ann.destination(name).send("bun")
