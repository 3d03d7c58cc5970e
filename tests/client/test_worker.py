"""`mantou.Worker`, run inside the test's process."""

import asyncio
import functools
import threading
from contextlib import ExitStack, asynccontextmanager
from queue import SimpleQueue
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

import mantou
import mantou.aio
from mantou.testing import Broker
from mantou.worker.health import Health, State
from tests.client.steps import consume, dead_letter, drain, numbers, take
from tests.support.activemq import ActiveMQ
from tests.support.process import PATIENCE_S, free_port, wait_until

STEALING = """
<broker><transportConnectors>
  <transportConnector uri="tcp://127.0.0.1:0" allowLinkStealing="true"/>
</transportConnectors></broker>
"""
ABORTING = """
<destinationPolicy><policyMap><policyEntries><policyEntry queue="slow"><slowConsumerStrategy>
  <abortSlowAckConsumerStrategy checkPeriod="100" maxTimeSinceLastAck="300" maxSlowDuration="100"/>
</slowConsumerStrategy></policyEntry></policyEntries></policyMap></destinationPolicy>
"""


class Seen(SimpleQueue):
    def next(self):
        return self.get(timeout=PATIENCE_S)


@pytest.fixture
def seen():
    return Seen()


@pytest.fixture
def gate():
    """Holds handlers up, at most until the test ends."""
    event = threading.Event()
    yield event
    event.set()


def probe(port, path="/healthz"):
    try:
        response = urlopen(f"http://127.0.0.1:{port}{path}")
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode().strip()


def await_state(port, text):
    wait_until(lambda: probe(port)[1] == text, f"a worker that is {text}")


def test_plain_and_async_handlers_share_one_client_id(broker, connection, topic, name, seen):
    worker = mantou.Worker(broker.url, client_id=f"{name}-worker")

    @worker.topic(name, durable="plain")
    def plain(message):
        seen.put(("plain", message.body, type(message)))

    @worker.topic(name, durable="async", selector="wanted = true")
    async def awaited(message):
        seen.put(("async", message.body, type(message)))

    with worker.running():
        pass
    topic.send("a")
    topic.send("b", properties={"wanted": True})
    with worker.running():
        assert {seen.next() for _ in range(3)} == {
            ("plain", "a", mantou.Message),
            ("plain", "b", mantou.Message),
            ("async", "b", mantou.aio.Message),
        }


def invoice_plainly(message, connection):
    with connection.transaction():
        connection.queue(f"{message.destination}.out").send_many([message.body])
        message.ack()
        if not message.redeliveries:
            raise OSError("The database is away.")


async def invoice_async(message, connection):
    async with connection.transaction():
        await connection.queue(f"{message.destination}.out").send(message.body)
        await message.ack()
        if not message.redeliveries:
            raise OSError("The database is away.")


@pytest.mark.parametrize("handler", [invoice_plainly, invoice_async])
def test_each_call_has_its_own_transaction_and_a_failure_is_logged_with_the_id(
    broker, connection, queue, name, handler, caplog
):
    worker = mantou.Worker(broker.url)
    worker.queue(name, concurrency=4, redelivery_delay=0)(handler)
    message_ids = [queue.send(number) for number in numbers(8)]
    invoices = connection.queue(f"{name}.out")
    with worker.running(), invoices.subscribe() as subscription:
        assert sorted(consume(subscription, 8)) == numbers(8)
    assert drain(invoices) == drain(queue) == []
    assert [each for each in message_ids if repr(each) not in caplog.text] == []


def test_a_plain_handler_can_request_reply_and_reject(broker, connection, queue, name):
    worker = mantou.Worker(broker.url)
    worker.queue(f"{name}.square")(lambda message: message.reply(json=message.json() ** 2))

    @worker.queue(name)
    def ask(message, connection):
        reply = connection.queue(f"{name}.square").request(message.body)
        message.reject(f"It makes {reply.body}.")

    with worker.running():
        queue.send("12", properties={"mark": name})
        assert (
            "It makes 144." in dead_letter(connection, name).properties["dlqDeliveryFailureCause"]
        )


def test_workers_share_a_backlog_whichever_came_first(broker, queue, name, seen, gate, caplog):
    queue.send_many(numbers(12))
    with ExitStack() as stack:
        for label in "abc":
            worker = mantou.Worker(broker.url)

            @worker.queue(name, concurrency=2)
            def handle(message, label=label):
                seen.put(label)
                gate.wait()

            stack.enter_context(worker.running())
            stack.callback(gate.set)
            assert [seen.next(), seen.next()] == [label, label]
    assert caplog.text == ""  # No stop had to leave a handler behind.


def test_lifespans_enclose_the_handlers_and_end_in_reverse(broker, queue, name, seen):
    worker = mantou.Worker(broker.url)

    @worker.lifespan
    def plain():
        seen.put("open plain")
        thread = threading.current_thread()
        yield
        seen.put("close plain" if thread is threading.current_thread() else "another thread")

    @worker.lifespan
    @asynccontextmanager
    async def awaited():
        seen.put("open async")
        task = asyncio.current_task()
        yield
        seen.put("close async" if task is asyncio.current_task() else "another task")

    @worker.queue(name)
    async def handle(message):
        seen.put("begin")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.1)
            seen.put("cancelled")

    queue.send("bun")
    with worker.running(stop_timeout=0):
        assert [seen.next() for _ in range(3)] == ["open plain", "open async", "begin"]
    assert [seen.next() for _ in range(3)] == ["cancelled", "close async", "close plain"]
    assert drain(queue) == ["bun"]


def test_a_lifespan_that_fails_ends_the_earlier_ones_and_raises(seen):
    worker = mantou.Worker(f"tcp://127.0.0.1:{free_port()}")
    worker.queue("orders")(seen.put)

    @worker.lifespan
    async def first():
        yield
        seen.put("closed")

    @worker.lifespan
    def second():
        raise TimeoutError("No database.")
        yield

    with pytest.raises(TimeoutError, match="No database"), worker.running():
        pass
    assert seen.get_nowait() == "closed"


async def test_async_with_runs_handlers_on_the_callers_loop(mantou_broker):
    worker, loops = mantou.Worker(), asyncio.Queue()

    def traced(function):
        return functools.wraps(function)(lambda *arguments: function(*arguments))

    @worker.queue("orders")
    @traced
    async def handle(message):
        await message.ack()
        loops.put_nowait(asyncio.get_running_loop())

    async with worker.running(mantou_broker.url), mantou.aio.connect(mantou_broker.url) as sender:
        await sender.queue("orders").send("bun")
        assert await loops.get() is asyncio.get_running_loop()


def test_a_wrong_selector_ends_it_before_any_handler_has_run(broker, queue, name, seen):
    worker = mantou.Worker(broker.url)
    worker.queue(name)(seen.put)

    @worker.queue(name, selector="total >")
    def picky(message): ...

    queue.send("bun")
    with pytest.raises(mantou.InvalidSelector, match="for picky"), worker.running():
        pass
    assert seen.empty()
    assert take(queue.subscribe()).redeliveries == 0


@pytest.mark.parametrize(("suffix", "selector"), [("", "n > 1"), (".new", None)])
def test_a_changed_subscription_keeps_its_backlog_unless_it_is_to_replace(
    broker, name, seen, suffix, selector
):
    def deploy(topic, **options):
        worker = mantou.Worker(broker.url, client_id=name)
        worker.topic(topic, durable="sync", **options)(lambda message: seen.put(message.body))
        return worker.running()

    with deploy(name):
        pass
    with mantou.connect(broker.url) as connection:
        connection.topic(name).send("backlog")
        with (
            pytest.raises(mantou.IllegalState, match=r"its backlog.*replace=True"),
            deploy(name + suffix, selector=selector),
        ):
            pass
        with deploy(name):
            assert seen.next() == "backlog"
        with deploy(name + suffix, selector=selector, replace=True):
            connection.topic(name + suffix).send("new", properties={"n": 2})
            assert seen.next() == "new"


def test_it_waits_for_a_broker_that_is_not_up_and_for_one_that_restarts(mantou_broker, seen):
    port = free_port()
    worker = mantou.Worker(mantou_broker.url, client_id="crm", health_port=port)
    worker.queue("orders")(lambda message: seen.put(message.body))
    mantou_broker.stop()
    with worker.running():
        for body in "ab":
            await_state(port, "waiting for the broker")
            assert [probe(port, path)[0] for path in ("/healthz", "/readyz", "/")] == [
                200,
                503,
                404,
            ]
            mantou_broker.start()
            with mantou.connect(mantou_broker.url) as connection:
                connection.queue("orders").send(body)
            wait_until(lambda: seen.next() == body, body)  # noqa: B023
            await_state(port, "working")
            assert probe(port, "/readyz")[0] == 200
            mantou_broker.stop()


def take_turns(url, name, seen):
    """The first holds the ID until it stops, and then the second gets what comes next."""
    ports = {"first": free_port(), "second": free_port()}
    workers = {}
    for label, port in ports.items():
        workers[label] = mantou.Worker(url, client_id=name, health_port=port)
        workers[label].topic(name, durable="sync")(
            lambda message, label=label: seen.put((label, message.body))
        )
    with mantou.connect(url) as connection, ExitStack() as first:
        first.enter_context(workers["first"].running())
        await_state(ports["first"], "working")
        with workers["second"].running():
            assert probe(ports["second"], "/readyz") == (200, "waiting its turn")
            connection.topic(name).send("a")
            assert seen.next() == ("first", "a")
            first.close()
            connection.topic(name).send("b")
            assert seen.next() == ("second", "b")


def test_a_second_instance_waits_its_turn_and_is_never_refused(broker, name, seen, caplog):
    take_turns(broker.url, name, seen)
    assert f"{name} already connected" not in broker.log
    assert caplog.text == ""


def test_it_takes_turns_on_a_broker_without_advisories(seen):
    with Broker(config='<broker advisorySupport="false"/>') as broker:
        take_turns(broker.url, "crm", seen)


@pytest.fixture(scope="module")
def strict_activemq(tmp_path_factory):
    """It lets links be stolen, and closes a slow consumer of the queue `slow`."""
    broker = ActiveMQ(tmp_path_factory.mktemp("activemq"), broker=ABORTING)
    file = broker.folder / "activemq.xml"
    file.write_text(file.read_text().replace(broker.url, f"{broker.url}?allowLinkStealing=true"))
    with broker:
        yield broker


@pytest.fixture
def stealing_mantou(serve, tmp_path):
    file = tmp_path / "activemq.xml"
    file.write_text(STEALING)
    return serve("--config", file)


@pytest.mark.parametrize("fixture", ["stealing_mantou", "strict_activemq"])
def test_it_steals_no_client_id_at_the_start_or_at_a_reconnect(request, fixture, seen, caplog):
    url = request.getfixturevalue(fixture).url
    take_turns(url, "crm", seen)
    assert caplog.text == ""

    port = free_port()
    worker = mantou.Worker(url, client_id="crm", health_port=port)
    worker.queue("orders")(seen.put)
    with worker.running():
        with mantou.connect(f"failover:({url})?maxReconnectAttempts=0", client_id="crm") as thief:
            await_state(port, "waiting its turn")
            thief.queue("orders").send("bun")
        assert seen.next().body == "bun"


def test_it_does_not_wait_for_its_own_stale_socket(broker, proxy, queue, name, seen):
    worker = mantou.Worker(proxy.url, client_id=f"{name}-worker")
    worker.queue(name)(lambda message: seen.put(message.body))
    with worker.running():
        proxy.cut_client_side()
        queue.send("bun")
        assert seen.get(timeout=20) == "bun"  # The broker would drop that socket after 30 s.


def test_a_subscription_that_the_broker_closes_is_made_again(strict_activemq, seen, caplog):
    port = free_port()
    worker = mantou.Worker(strict_activemq.url, health_port=port)

    @worker.queue("slow", concurrency=2)
    def handle(message):
        if message.body == "first" and not message.redeliveries:
            wait_until(lambda: probe(port, "/readyz") == (503, State.CUT_OFF.value), "the abort")
        seen.put(message.body)

    with worker.running(), mantou.connect(strict_activemq.url) as connection:
        connection.queue("slow").send("first")
        assert seen.next() == "first"
        assert "handler failed" not in caplog.text
        connection.queue("slow").send("second")
        wait_until(lambda: seen.next() == "second", "the second message")
    assert "Subscribing again for handle" in caplog.text


def test_a_stuck_handler_fails_the_probes_until_it_returns(mantou_broker, gate, caplog):
    port = free_port()
    worker = mantou.Worker(mantou_broker.url, health_port=port)
    worker.queue("orders", stuck_after=0.1)(lambda message: gate.wait())
    with worker.running(), mantou.connect(mantou_broker.url) as connection:
        message_id = connection.queue("orders").send("bun")
        wait_until(lambda: message_id in caplog.text, "the log to name the message")
        assert probe(port) == probe(port, "/readyz") == (503, "stuck")
        gate.set()
        await_state(port, "working")


def test_a_message_that_wedges_every_worker_becomes_a_dead_letter(
    broker, connection, queue, name, gate
):
    port = free_port()
    worker = mantou.Worker(broker.url, health_port=port, stop_timeout=0)
    worker.queue(name, stuck_after=0.1, max_redeliveries=1)(lambda message: gate.wait())
    queue.send("bun", properties={"mark": name})
    for _ in range(2):
        with worker.running():
            await_state(port, "stuck")
    assert "more than 0.1 s" in dead_letter(connection, name).properties["dlqDeliveryFailureCause"]


def test_a_message_whose_handler_is_only_cut_short_is_never_counted(mantou_broker, seen, gate):
    worker = mantou.Worker(mantou_broker.url, stop_timeout=0)

    @worker.queue("orders")
    def handle(message):
        seen.put(message.redeliveries)
        gate.wait()

    with mantou.connect(mantou_broker.url) as connection:
        connection.queue("orders").send_many(["a", "b"])
        for redeliveries in 0, 1, 1, 1:
            with worker.running():
                assert seen.next() == redeliveries
        assert [each.redeliveries for each in connection.queue("orders").browse()] == [1, 0]


class Clock:
    now = 0

    def __call__(self):
        return self.now


@pytest.mark.parametrize("waiting", [State.CONNECTING, State.STANDBY])
def test_time_without_a_broker_does_not_count_against_a_handler(waiting):
    clock = Clock()
    health = Health(300, clock)
    with health.watching("cook"):
        for clock.now, state, fault in [
            (1_000, waiting, None),
            (1_300, State.WORKING, None),
            (1_301, State.WORKING, "cook has run for more than 300 s"),
        ]:
            health.beat(state)
            assert health.fault() == fault
    assert health.fault() is None


def test_a_broker_that_keeps_dropping_a_stuck_worker_does_not_hide_that():
    clock = Clock()
    health = Health(300, clock)
    with health.watching("cook"):
        for clock.now in range(1, 320):
            health.beat(State.WORKING if clock.now % 30 else State.CONNECTING)
        assert health.fault() == "cook has run for more than 300 s"


def test_a_blocked_event_loop_is_a_fault():
    clock = Clock()
    health = Health(300, clock)
    clock.now = 300
    assert health.fault() is None
    clock.now = 301
    assert "event loop" in health.fault()


def test_a_decorated_function_is_still_itself():
    worker = mantou.Worker()
    assert worker.queue("a")(worker.topic("b")(invoice_plainly)) is invoice_plainly


def yields(message):
    yield


def twice_durable(worker):
    for name in "ab":
        worker.topic(name, durable="sync")(invoice_plainly)


def start(worker, **options):
    worker.topic("users", **options)(invoice_plainly)
    with worker.running():
        pass


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda worker: worker.queue(invoice_plainly), "Name the queue"),
        (lambda worker: worker.queue("topic://users"), "not a queue"),
        (lambda worker: worker.queue("a", durable="x")(invoice_async), "no option 'durable'"),
        (lambda worker: worker.queue("a", concurrency=0)(invoice_async), "concurrency must"),
        (lambda worker: worker.queue("a", stuck_after=0)(invoice_async), "None for no limit"),
        (lambda worker: worker.queue("a")(lambda: None), r"takes \(message\) or"),
        (lambda worker: worker.queue("a")(lambda a, db: None), r"takes \(a, db\)"),
        (lambda worker: worker.queue("a")(yields), "yields"),
        (lambda worker: worker.lifespan(lambda: None), "must yield"),
        (twice_durable, "durable name 'sync' already"),
        (lambda worker: worker.running(), "no handlers"),
        (lambda worker: worker.running(clientid="a"), "no option 'clientid'"),
        (lambda worker: worker.running(health_port="80"), "health_port must"),
        (lambda worker: start(worker, durable="sync"), "belongs to a client ID"),
        (lambda worker: start(worker, prefetch=-1), "for invoice_plainly .* prefetch must"),
    ],
)
def test_a_mistake_is_named_with_no_broker_there(mistake, text):
    with pytest.raises((TypeError, ValueError, mantou.MantouError), match=text):
        mistake(mantou.Worker(f"tcp://127.0.0.1:{free_port()}"))
