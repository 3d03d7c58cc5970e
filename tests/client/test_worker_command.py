"""`mantou worker` as a supervisor runs it: a real process, and real signals."""

import json
import re
import signal
import socket
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from urllib.request import Request, urlopen

import pytest

import mantou
from mantou.cli import main
from tests.client.steps import consume, drain, numbers
from tests.support.cache import ROOT
from tests.support.process import PATIENCE_S, Process, clean_environment, free_port, wait_until
from tests.support.serve import MANTOU

HEAD = "import asyncio, multiprocessing, sys, time\nimport mantou\nworker = mantou.Worker({})\n"
# It works on each message until it reads a line.
PATIENT = """
@worker.queue({name!r})
def handle(message):
    print("began", message.body, flush=True)
    sys.stdin.readline()

@worker.lifespan
def pool():
    yield
    print("closed the pool")
"""
USERS = ROOT / "tests/admin/conf/users.xml"


@pytest.fixture
def start(tmp_path):
    """Write the module `tasks`, and run `mantou worker` beside it."""
    with ExitStack() as stack:

        def start_worker(code, *flags, url=None, options="", target="tasks:worker", **variables):
            (tmp_path / "tasks.py").write_text(HEAD.format(options) + textwrap.dedent(code))
            variables["MANTOU_URL"] = url or ""
            command = [*MANTOU, "worker", target, *flags]
            process = Process(command, cwd=tmp_path, env=clean_environment(**variables))
            stack.callback(lambda: print(process.log))
            return stack.enter_context(process)

        yield start_worker


def nowhere():
    return f"tcp://127.0.0.1:{free_port()}"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_handler_finish_and_gives_back_the_rest_uncounted(
    start, broker, queue, name, number
):
    queue.send_many(numbers(5))
    url = f"{broker.url}?jms.prefetchPolicy.all=10"
    worker = start(PATIENT.format(name=name), url=url)
    worker.expect("began 0")
    worker.signal(number)
    worker.expect_log("Stopping")
    worker.tell("go on")
    assert worker.succeed() == ["began 0", "closed the pool"]
    assert [(each.body, each.redeliveries) for each in queue.browse()] == [
        (body, 0) for body in "1234"
    ]


@pytest.mark.parametrize(
    ("kind", "stuck"),
    [
        ("def", "time.sleep(1e6)"),
        ("async def", "await asyncio.sleep(1e6)"),
        ("async def", "await asyncio.to_thread(time.sleep, 1e6)"),
        ("async def", "time.sleep(1e6)"),
    ],
)
def test_a_stuck_handler_does_not_keep_it_from_exiting(start, mantou_broker, kind, stuck):
    code = f"@worker.queue('q')\n{kind} handle(message):\n print('began', flush=True)\n {stuck}"
    with mantou.connect(mantou_broker.url) as connection:
        message_id = connection.queue("q").send("bun")
        worker = start(code, "--stop-timeout", "100ms", url=mantou_broker.url)
        worker.expect("began")
        assert worker.stop() == 0
        assert f"handle on message {message_id!r}" in worker.log
        assert drain(connection.queue("q")) == ["bun"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_later_signal_does_not_wait_for_the_handler(start, mantou_broker, number):
    with mantou.connect(mantou_broker.url) as connection:
        connection.queue("q").send("bun")
        worker = start(PATIENT.format(name="q"), "--stop-timeout", "1h", url=mantou_broker.url)
        worker.expect("began")
        worker.signal(signal.SIGTERM)
        worker.expect_log("Stopping")
        wait_until(lambda: worker.signal(number) or "Not waiting" in worker.log, "it to hurry")
        assert worker.succeed()[-1] == "closed the pool"
        assert drain(connection.queue("q")) == ["bun"]


def test_a_sigterm_that_a_wrapper_passes_on_is_no_second_signal(start, mantou_broker):
    code = """
    import signal

    @worker.queue("q")
    def handle(message):
        for _ in range(2):
            signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)
        sys.stdin.readline()
    """
    with mantou.connect(mantou_broker.url) as connection:
        connection.queue("q").send("bun")
        worker = start(code, "--stop-timeout", "1h", url=mantou_broker.url)
        assert int(worker.expect_log(r"Stopping.* get (\d+) s")[1]) > 0
        worker.tell("go on")
        worker.succeed()
        assert drain(connection.queue("q")) == []


@pytest.mark.parametrize("fault", ["close", "go_silent"])
def test_it_exits_while_the_broker_is_away(start, mantou_broker, proxy_to, fault):
    proxy = proxy_to(mantou_broker.openwire_port)
    worker = start(PATIENT.format(name="q"), "--stop-timeout", "100ms", url=proxy.url)
    worker.expect_log("Working on")
    getattr(proxy, fault)()
    assert (worker.stop(), worker.stdout) == (0, ["closed the pool"])


def test_it_exits_while_it_waits_to_connect(start):
    worker = start(PATIENT.format(name="q"), url=nowhere())
    worker.expect_log("Waiting for the broker: .*Connection refused")
    assert (worker.stop(), worker.stdout) == (0, ["closed the pool"])


def test_it_exits_while_it_waits_its_turn(start, broker, connection, name):
    worker = start(PATIENT.format(name=name), "--client-id", name, url=broker.url)
    worker.expect_log("Waiting its turn")
    assert (worker.stop(), worker.stdout) == (0, ["closed the pool"])


SLEEP = "print('began', flush=True); time.sleep(1e6)"


@pytest.mark.parametrize("code", [SLEEP, f"@worker.lifespan\ndef slow():\n {SLEEP}; yield"])
def test_it_exits_while_it_is_starting(start, code):
    worker = start(f"worker.queue('q')(lambda message: None)\n{code}", url=nowhere())
    worker.expect("began")
    assert worker.stop() == 0


def test_a_handler_that_exits_ends_it_with_that_code_and_loses_nothing(start, mantou_broker):
    with mantou.connect(mantou_broker.url) as connection:
        connection.queue("q").send("bun")
        worker = start("worker.queue('q')(lambda message: sys.exit(7))", url=mantou_broker.url)
        assert worker.wait() == 7
        assert [each.redeliveries for each in connection.queue("q").browse()] == [1]


def test_a_process_that_a_handler_forks_can_be_terminated(start, mantou_broker):
    code = """
    @worker.queue("q")
    def handle(message):
        context = multiprocessing.get_context("fork")
        began = context.Event()
        child = context.Process(target=lambda: [(began.set(), time.sleep(0.1)) for _ in range(999)])
        child.start()
        began.wait()
        child.terminate()
        child.join()
        message.reply(json=child.exitcode)
    """
    start(code, url=mantou_broker.url)
    with mantou.connect(mantou_broker.url) as connection:
        assert connection.queue("q").request(timeout=PATIENCE_S).json() == -signal.SIGTERM


@pytest.mark.mantou_config(USERS)
@pytest.mark.parametrize(
    ("options", "variables", "said"),
    [
        ("user='ann', password='ann-pw'", {}, "Working on"),
        ("user='ann', password='old'", {"MANTOU_PASSWORD": "ann-pw"}, "Working on"),
        (
            "user='eve', password='eve-pw'",
            {"MANTOU_USER": "ann", "MANTOU_PASSWORD": "ann-pw"},
            "Working on",
        ),
        ("user='ann', password='ann-pw', client_id='shop'", {}, "Working on"),
        ("user='ann', password='wrong'", {}, "ERROR .*password"),
        ("user='ann', password='wrong', client_id='shop'", {}, "ERROR .*password"),
        ("user='eve', password='eve-pw'", {}, "ERROR .*for handle .*eve.* not authorized"),
    ],
)
def test_variables_beat_the_codes_login_and_a_refusal_ends_it(
    start, mantou_broker, options, variables, said
):
    with mantou.connect(mantou_broker.url, user="root", password="root-pw") as connection:
        connection.queue("shop.orders").subscribe().close()
    options = f"{mantou_broker.url!r}, {options}"
    worker = start(PATIENT.format(name="shop.orders"), options=options, **variables)
    worker.expect_log(said)
    assert (worker.wait() == 1) if "ERROR" in said else (worker.stop() == 0)
    assert "Traceback" not in worker.log


@pytest.mark.parametrize(
    ("target", "code", "exit_code", "said"),
    [
        ("tasks", "", 2, "as in shop.tasks:worker"),
        ("tasks.py:worker", "", 2, "is a path"),
        ("shop.tasks:worker", "", 2, "no module 'shop'"),
        ("tasks:app", "", 2, "does not exist. Write tasks:worker"),
        ("tasks:time", "", 2, "is a module, not a Worker"),
        ("tasks:worker", "import task", 1, 'tasks.py", line 4'),
        ("tasks:worker", "", 1, "no handlers"),
    ],
)
def test_a_wrong_target_is_explained(start, target, code, exit_code, said):
    worker = start(code, target=target, url=nowhere())
    assert worker.wait() == exit_code
    assert said in worker.log


def test_a_health_port_that_is_taken_ends_it(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        worker = start(PATIENT.format(name="q"), "--health-port", port, url=nowhere())
        assert worker.wait() == 1
    assert "Choose another port" in worker.log
    assert "Traceback" not in worker.log


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_failure_is_logged_with_its_id_and_a_body_stays_text(start, mantou_broker, log_format):
    code = "@worker.queue('q')\ndef handle(message): raise ValueError(message.body)"
    worker = start(code, "--log-format", log_format, url=mantou_broker.url)
    with mantou.connect(mantou_broker.url) as connection:
        message_id = connection.queue("q").send("\x1b[2J\nForged")
    worker.expect_log(f"failed on .*{re.escape(message_id)}")
    assert worker.stop() == 0
    assert "ValueError" in worker.log
    assert "\x1b" not in worker.log
    assert "\nForged" not in worker.log


def test_systemds_watchdog_is_fed_unless_the_worker_is_stuck(start, mantou_broker, tmp_path):
    def hear(text):
        wait_until(lambda: systemd.recv(1024).decode() == text, repr(text))

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(tmp_path / "n"))
        systemd.settimeout(PATIENCE_S)
        mantou_broker.stop()
        code, flags = PATIENT.format(name="q"), ("--stuck-after", "500ms")
        worker = start(code, *flags, url=mantou_broker.url, NOTIFY_SOCKET=address)
        hear("STATUS=waiting for the broker\nWATCHDOG=1\nREADY=1")
        mantou_broker.start()
        with mantou.connect(mantou_broker.url) as connection:
            connection.queue("q").send("bun")
        hear("STATUS=stuck\nREADY=1")
        worker.tell("go on")
        hear("STATUS=working\nWATCHDOG=1\nREADY=1")


def test_the_example_loses_and_doubles_nothing_while_its_workers_are_redeployed(broker, connection):
    options = {
        "cwd": ROOT / "examples/python/orders",
        "env": clean_environment(MANTOU_URL=broker.url),
    }
    port, accepted, enough = free_port(), [], threading.Event()
    orders, invoices = connection.queue("orders"), connection.queue("invoices")
    drain(orders), drain(invoices)
    buried = connection.topic("ActiveMQ.Advisory.MessageDLQd.Queue.orders").subscribe()

    def place_orders():
        for number in count():
            body = json.dumps({"id": number, "buns": 1}).encode()
            headers = {"Content-Type": "application/json"}
            urlopen(Request(f"http://127.0.0.1:{port}/orders", body, headers)).close()
            accepted.append(number)
            if enough.wait(0.005):
                return

    with ExitStack() as stack:

        def deploy():
            worker = stack.enter_context(Process([*MANTOU, "worker", "kitchen:worker"], **options))
            worker.expect_log("Cooked order")
            return worker

        uvicorn = [sys.executable, "-m", "uvicorn", "api:app", "--port", port]
        stack.enter_context(Process(uvicorn, **options)).expect_log("Uvicorn running")
        customer = stack.enter_context(ThreadPoolExecutor(1)).submit(place_orders)
        stack.callback(enough.set)
        workers = [deploy() for _ in range(3)]
        # More stops than a message has retries.
        for old in range(9):
            workers.append(deploy())
            assert workers[old].stop() == 0
        enough.set()
        customer.result()
        with invoices.subscribe() as subscription:
            billed = consume(subscription, len(accepted))
        assert [worker.stop() for worker in workers[-3:]] == [0, 0, 0]

    assert sorted(json.loads(each)["order"] for each in billed) == accepted
    assert drain(invoices) == drain(orders) == []
    assert buried.receive(0) is None
    assert [line for worker in workers for line in worker.stderr if " INFO " not in line] == []


def test_the_subscriber_example_follows_across_a_restart(mantou_broker):
    command = [sys.executable, ROOT / "examples/python/user_sync.py"]
    with Process([*command, "subscribe", mantou_broker.url]) as subscriber:
        subscriber.succeed()
    with Process([*command, "follow", mantou_broker.url]) as follower:
        for body in "before", "after":
            with mantou.connect(mantou_broker.url) as connection:
                connection.topic("userSyncTopic").send(body)
            follower.expect(body)
            mantou_broker.restart()
        assert follower.stop() == 0


def test_the_manual_has_every_flag_and_its_test_passes(mantou_broker):
    text = (ROOT / "docs/workers.md").read_text()
    flags = {flag for each in main.get_command(None, "worker").params for flag in each.opts}
    shared = {flag for each in main.get_command(None, "send").params for flag in each.opts}
    assert [flag for flag in flags - shared - {"target"} if f"`{flag}`" not in text] == []
    tasks, *_, test = re.findall(r"(?s)```python\n(.*?)```", text)
    exec(tasks + test, scope := {})
    scope["test_an_order_is_invoiced"](mantou_broker)
