"""Shared subscriptions in workers, and in the commands that receive."""

import threading
from contextlib import ExitStack
from queue import SimpleQueue

import pytest

import mantou
from tests.client.steps import consume, numbers, rest
from tests.support.process import PATIENCE_S, Process, clean_environment
from tests.support.serve import MANTOU

TASKS = """
import sys, mantou

worker = mantou.Worker()

@worker.topic({0!r}, durable={0!r}, shared=True)
def bill(message):
    print("began", message.body, message.redeliveries, flush=True)
    sys.stdin.readline()
"""


@pytest.fixture(scope="module")
def broker(shared_mantou):
    return shared_mantou


@pytest.fixture
def start(broker, tmp_path):
    environment = clean_environment(MANTOU_URL=broker.url)
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(
            Process([*MANTOU, *arguments], cwd=tmp_path, env=environment)
        )


def failure(process, code=1):
    assert process.wait() == code, process.log
    return " ".join(process.log.split())


def worker_on(broker, topic, handler=print, *, client_id=None, **options):
    worker = mantou.Worker(broker.url, client_id=client_id)
    worker.topic(topic, **options)(handler)
    return worker


def test_replicas_work_at_once_and_take_over_from_one_that_is_killed(start, tmp_path, topic, name):
    (tmp_path / "tasks.py").write_text(TASKS.format(name))
    topic.subscribe(durable=name, shared=True).close()
    topic.send_many(numbers(2))
    first = start("worker", "tasks:worker")
    first.expect("began 0 0")
    second = start("worker", "tasks:worker")
    second.expect("began 1 0")
    first.kill()
    second.tell("go on")
    second.expect("began 0 1")
    assert f"durable and shared as '{name}'" in second.log


def test_workers_share_a_non_durable_one(broker, topic, name):
    seen, gate = SimpleQueue(), threading.Event()
    with ExitStack() as stack:
        for label in "abc":

            def handle(message, label=label):
                seen.put(label)
                gate.wait()

            stack.enter_context(worker_on(broker, name, handle, shared=name).running())
        stack.callback(gate.set)
        topic.send_many(numbers(30))
        assert {seen.get(timeout=PATIENCE_S) for _ in range(3)} == set("abc")


def test_a_changed_handler_replaces_only_when_told_and_never_a_backlog(
    broker, connection, topic, name
):
    def run(**options):
        with worker_on(broker, f"{name}x", durable=name, shared=True, **options).running():
            pass

    topic.subscribe(durable=name, shared=True).close()
    topic.send("kept")
    for replace in False, True:
        with pytest.raises(mantou.IllegalState, match=r"backlog of 1\..*drain or delete it\.$"):
            run(replace=replace)
    with topic.subscribe(durable=name, shared=True) as member:
        assert consume(member, 1) == ["kept"]
    with pytest.raises(mantou.IllegalState, match="give the handler replace=True"):
        run()
    run(replace=True)
    assert connection.describe(name, shared=True).topic == f"{topic}x"


def test_a_client_id_that_only_keeps_replicas_waiting_is_warned_of(broker, name, caplog):
    with worker_on(broker, name, client_id=name, durable=name, shared=True).running():
        assert "Leave it out" in caplog.text


def test_a_workers_mistake_raises_where_it_is_written(broker):
    with pytest.raises(ValueError, match="needs a name"):
        worker_on(broker, "orders", shared=True)
    worker = worker_on(broker, "orders", shared="live")
    worker.topic("orders", shared="live")(print)
    with pytest.raises(ValueError, match="shared name 'live' already"):
        worker.topic("users", shared="live")(print)


def test_a_worker_says_that_activemq_has_none(activemq, name):
    worker = worker_on(activemq, name, durable=name, shared=True)
    with pytest.raises(mantou.Refused, match=r"no shared sub.*virtual topic\.$"), worker.running():
        pass


def test_receive_and_browse_keep_the_selector_by_either_name(start, topic, name):
    mine, queue = ("--durable", name, "--shared"), f"queue://Mantou.Shared.{name}"
    start("receive", *mine, topic, "--selector", "n > 0", "--count", 0).succeed()
    start("receive", f"{queue}.{name}", "--count", 0).succeed()
    topic.send_many(mantou.Draft(str(n), properties={"n": n}) for n in range(5))
    assert start("browse", queue).succeed() == list("1234")
    assert start("receive", topic, *mine, "--count", 1).succeed() == ["1"]
    assert start("receive", f"{queue}.{name}", "--count", 2).succeed() == ["2", "3"]
    assert start("browse", f"{queue}.{name}").succeed() == ["4"]
    assert "no shared subscription or queue" in failure(start("browse", f"{queue}.typo"))


def test_receive_replaces_only_when_told_and_never_a_backlog(start, connection, topic, name):
    typo = "receive", f"{topic}x", "--durable", name, "--shared", "--count", 0
    topic.subscribe(durable=name, shared=True).close()
    topic.send("kept")
    assert "a backlog of 1" in failure(start(*typo, "--replace"))
    with topic.subscribe(durable=name, shared=True) as member:
        assert consume(member, 1) == ["kept"]
    assert "add --replace" in failure(start(*typo))
    assert f"is on '{topic}'" in failure(start("receive", f"queue://Mantou.Shared.{name}.typo"))
    start(*typo, "--replace").succeed()
    assert connection.describe(name, shared=True).topic == f"{topic}x"


def test_receive_joins_a_non_durable_one(start, topic, name):
    with topic.subscribe(shared=name, prefetch=0) as member:
        topic.send_many(numbers(3))
        assert start("receive", topic, "--shared-name", name, "--count", 2).succeed() == ["0", "1"]
        assert rest(topic, member) == ["2"]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("topic://a --shared", "needs --durable"),
        ("topic://a --durable a --shared-name b", "two names"),
        ("topic://a --durable a.b --shared", "no dot"),
        ("queue://a --shared-name b", "and a topic://"),
        ("topic://a --shared-name b --replace", "needs --durable"),
    ],
)
def test_receive_names_a_senseless_combination(start, arguments, text):
    assert text in failure(start("receive", *arguments.split()), 2)
