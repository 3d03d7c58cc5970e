"""No command loses a message or a backlog in silence, on either broker."""

import errno
import os
import select
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import mantou
from mantou.cli import outlets
from mantou.cli.draining import Drain
from mantou.cli.output import Output
from mantou.client import inquiries
from mantou.testing import Broker
from tests.admin.web import Web
from tests.client.steps import drain, numbers, rest, take
from tests.support.process import PATIENCE_S, clean_environment
from tests.support.serve import MANTOU

CONF = Path(__file__).parents[1] / "admin" / "conf"
mantou_only = pytest.mark.parametrize("broker", ["shared_mantou"], indirect=True)


def shell(url, line, **variables):
    path = f"{MANTOU[0].parent}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(MANTOU_URL=url, **variables) | {"PATH": path}
    return subprocess.run(
        ["sh", "-c", line], env=environment, capture_output=True, text=True, timeout=PATIENCE_S
    )


def counts(queue):
    return [(message.body, message.redeliveries) for message in queue.browse()]


def waiting(broker, name, **definition):
    with mantou.connect(broker.url, client_id=name) as connection:
        connection.topic(name).subscribe(durable="s", **definition).close()
    with mantou.connect(broker.url) as connection:
        connection.topic(name).send_many(["a", "b"], properties={"n": 2})
    return f"--client-id {name} --durable s --timeout {PATIENCE_S}"


def test_a_subscription_is_resumed_as_it_is_stored_however_that_is_spelled(broker, name):
    which = waiting(broker, name, selector="n > 1", no_local=True)
    line = f"mantou receive topic://{name} {which} --count 1"
    assert shell(broker.url, line).stdout == "a\n"
    assert shell(broker.url, f"{line} --selector 'n>1'").stdout == "b\n"
    with mantou.connect(broker.url, client_id=name) as connection:
        assert connection.describe("s") == (f"topic://{name}", "n > 1", True)
        assert connection.describe("other") is None


@pytest.mark.parametrize("change", [".typo", " --selector 'n > 0'"])
def test_another_topic_or_selector_is_refused_unless_it_is_to_replace(broker, name, change):
    which = waiting(broker, name, selector="n > 1")
    line = f"mantou receive topic://{name}{change} {which} --count 0"

    refusal = shell(broker.url, line)

    assert refusal.returncode == 1
    assert "'n > 1'" in refusal.stderr and "--replace" in refusal.stderr
    with mantou.connect(broker.url, client_id=name) as connection:
        assert take(connection.topic(name).subscribe(durable="s", selector="n > 1")).body == "a"
    assert shell(broker.url, f"{line} --replace").returncode == 0
    with mantou.connect(broker.url, client_id=name) as connection:
        assert connection.describe("s") != (f"topic://{name}", "n > 1", False)


@mantou_only
def test_the_broker_keeps_a_subscription_that_appears_after_the_check(
    broker, connection, topic, name, monkeypatch
):
    ask = inquiries._stored

    async def ask_and_lose_the_race(*arguments):
        answer = await ask(*arguments)
        Web(broker.http_url).api("PUT", f"/subscriptions/{name}/s", topic=name, selector="n > 1")
        return answer

    monkeypatch.setattr(inquiries, "_stored", ask_and_lose_the_race)
    with pytest.raises(mantou.IllegalState, match="would delete its backlog"):
        topic.subscribe(durable="s", replace=False)
    monkeypatch.undo()
    assert connection.describe("s").selector == "n > 1"


def test_only_a_user_who_may_read_is_told_what_exists():
    with Broker(config=CONF / "users.xml") as broker:
        Web(broker.http_url, "root:root-pw").api("PUT", "/subscriptions/crm/s", topic="shop.events")
        with mantou.connect(broker.url, client_id="crm", user="eve", password="eve-pw") as eve:
            for ask in (lambda: eve.describe("s"), eve.queue("shop.orders").exists):
                with pytest.raises(mantou.AccessDenied):
                    ask()


def test_head_takes_one_message_and_the_others_are_not_even_counted(broker, queue):
    queue.send_many(numbers(5))
    assert shell(broker.url, f"mantou receive {queue} | head -1").stdout == "0\n"
    assert counts(queue) == [(body, 0) for body in numbers(5)[1:]]


def test_receive_ends_with_its_reader_though_no_more_messages_come(broker, queue):
    queue.send("only")
    assert shell(broker.url, f"mantou receive {queue} | head -1").stdout == "only\n"
    assert drain(queue) == []


@mantou_only
@pytest.mark.parametrize("pair", ["pipe", "socket"])
def test_a_reader_that_leaves_with_a_message_unread_has_not_taken_it(broker, queue, pair):
    queue.send_many(numbers(3))
    reader, writer = os.pipe() if pair == "pipe" else (s.detach() for s in socket.socketpair())
    command = [*MANTOU, "receive", str(queue), "--url", broker.url]
    with subprocess.Popen(command, stdout=writer) as process:
        os.close(writer)
        assert os.read(reader, 100) == b"0\n"
        assert select.select([reader], [], [], PATIENCE_S)[0]
        os.close(reader)
        assert process.wait(PATIENCE_S) == 1
    assert counts(queue) == [("1", 0), ("2", 0)]


@mantou_only
def test_a_message_that_was_read_in_part_stays_and_is_counted(broker, queue):
    queue.send("x" * 300_000)
    assert shell(broker.url, f"mantou receive {queue} | head -c 3").stdout == "xxx"
    assert [count for _, count in counts(queue)] == [1]


@mantou_only
def test_a_file_is_synced_before_its_messages_are_acknowledged(queue, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    queue.send_many(numbers(3))
    monkeypatch.setattr(os, "fsync", fail)
    with (tmp_path / "out").open("w") as file, queue.subscribe() as subscription:
        output = Output(as_json=False, raw=False)
        output.outlet = outlets.outlet_for(file.fileno())
        with pytest.raises(OSError, match="Input/output"):
            Drain(subscription, output, is_kept=True).run(3, PATIENCE_S, lambda: None)
    assert drain(queue) == numbers(3)


@mantou_only
def test_raw_adds_nothing_to_a_body(broker, queue, tmp_path):
    queue.send_many([b"\0\xff", "", "end"])
    file = shlex.quote(str(tmp_path / "out"))
    shell(broker.url, f"mantou browse {queue} --raw >{file}")
    shell(broker.url, f"mantou receive {queue} --raw --count 3 >>{file}")
    assert (tmp_path / "out").read_bytes() == b"\0\xffend" * 2
    assert drain(queue) == []


def test_a_pipeline_delivers_each_message_once_and_nothing_of_the_rehearsal(broker, queue, topic):
    queue.send_many(numbers(20))
    subscription = topic.subscribe()
    line = f"mantou receive {queue} --count 20 --json | mantou send {topic} --json"
    assert shell(broker.url, line).returncode == 0
    assert (rest(topic, subscription), drain(queue)) == (numbers(20), [])


@pytest.mark.parametrize(
    ("sending", "words"),
    [
        ("queue://secret", "not authorized"),
        ("queue://shop.missing", "not authorized"),
        ("queue://shop.in --user nobody", "password"),
        ("queue://shop.in --cron soon", "cron"),
        ("queue://shop.in -p AMQ_SCHEDULED_DELAY=soon", "AMQ_SCHEDULED_DELAY"),
    ],
)
def test_a_send_that_is_refused_has_read_nothing(sending, words):
    with (
        Broker(config=CONF / "users.xml") as broker,
        mantou.connect(broker.url, user="root", password="root-pw") as root,
    ):
        queue = root.queue("shop.in")
        queue.send_many(numbers(3))
        line = f"mantou receive {queue} | mantou send {sending}"
        done = shell(broker.url, line, MANTOU_USER="ann", MANTOU_PASSWORD="ann-pw")
        assert (done.returncode, words in done.stderr) == (1, True), done.stderr
        assert counts(queue) == [(body, 0) for body in numbers(3)]


def test_a_target_that_fills_up_costs_a_pipeline_one_message_at_most():
    with Broker(config=CONF / "retention.xml") as broker, mantou.connect(broker.url) as connection:
        source, small = connection.queue("in"), connection.queue("small")
        source.send_many(numbers(50))
        done = shell(broker.url, f"mantou receive {source} | mantou send {small}")
        assert f"Confirmed: {len(counts(small))} messages" in done.stderr
        assert len(counts(small)) + len(counts(source)) == 49


def test_browsing_a_mistyped_queue_says_so_and_does_not_create_it(broker, queue):
    done = shell(broker.url, f"mantou browse {queue}")
    assert (done.returncode, "There is no queue named" in done.stderr) == (1, True)
    assert not queue.exists()
    drain(queue)
    assert queue.exists()
    assert shell(broker.url, f"mantou browse {queue}").returncode == 0


def test_the_dead_letter_queue_can_be_browsed_before_its_first_letter(mantou_broker):
    done = shell(mantou_broker.url, "mantou browse queue://ActiveMQ.DLQ")
    assert (done.returncode, done.stdout) == (0, "")


@mantou_only
def test_a_program_browses_a_missing_queue_as_empty_and_does_not_create_it(queue):
    assert list(queue.browse()) == []
    assert not queue.exists()


@mantou_only
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("step", ["write", "secure"])
@pytest.mark.parametrize("kind", [outlets.File, outlets.Outlet])
def test_a_signal_never_falls_between_a_write_and_its_acknowledgement(
    queue, tmp_path, number, step, kind
):
    queue.send_many(numbers(3))
    with (tmp_path / "out").open("w") as file, queue.subscribe() as subscription:
        output = Output(as_json=False, raw=False)
        output.outlet = kind(file.fileno())
        real = getattr(output.outlet, step)
        setattr(output.outlet, step, lambda *data: (real(*data), signal.raise_signal(number)))
        previous = signal.signal(number, lambda *_: pytest.fail("It was not put off."))
        try:
            with pytest.raises(SystemExit, match=str(128 + number)):
                Drain(subscription, output, is_kept=True).run(None, None, lambda: None)
        finally:
            signal.signal(number, previous)
    assert (tmp_path / "out").read_text().split() + drain(queue) == numbers(3)


@mantou_only
def test_a_reader_that_never_reads_does_not_hold_up_a_stop(broker, queue):
    queue.send("x" * 300_000)
    command = [*MANTOU, "receive", str(queue), "--url", broker.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert select.select([process.stdout], [], [], PATIENCE_S)[0]
        process.terminate()
        assert process.wait(PATIENCE_S) == 128 + signal.SIGTERM
    assert len(drain(queue)) == 1
