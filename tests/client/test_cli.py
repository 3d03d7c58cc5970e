"""The commands that send and receive, run as a shell would run them."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

import mantou
from mantou.cli import main
from mantou.cli.terminal import escape, to_json
from tests.admin.web import Web
from tests.client.steps import consume, drain, numbers, rest, take
from tests.support.process import PATIENCE_S, Process, clean_environment, free_port
from tests.support.serve import MANTOU

HOSTILE = "\x1b]0;title\x07\x9b2J\u202e\r\n馒头"


@pytest.fixture(scope="module")
def broker(shared_mantou):
    return shared_mantou


@pytest.fixture
def run(broker):
    def run_command(*arguments, stdin=b"", code=0, **streams):
        done = subprocess.run(
            [*MANTOU, *map(str, arguments)],
            input=stdin,
            env=clean_environment(MANTOU_URL=broker.url, TERM="xterm"),
            timeout=PATIENCE_S,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
        )
        assert done.returncode == code, done.stderr
        return done

    return run_command


@pytest.fixture
def invoke(broker):
    """In this process, which is quicker, for commands that write no messages."""

    def invoke_command(*arguments, stdin=b""):
        arguments = [str(argument) for argument in arguments]
        return CliRunner().invoke(main, arguments, input=stdin, env={"MANTOU_URL": broker.url})

    return invoke_command


def on_terminal(run, stream, *arguments, **options):
    screen, device = pty.openpty()
    run(*arguments, **{stream: device}, **options)
    os.close(device)
    shown = b""
    with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reader:
        while data := reader.read(65_536):
            shown += data
    return shown.decode()


def test_lines_go_in_one_pipe_and_come_out_of_another(run, queue):
    assert run("send", queue, stdin="\ufeffone\r\n\n馒头\nthree".encode()).stdout == b""
    assert run("browse", queue, "--count", 2).stdout.decode() == "one\n馒头\n"
    done = run("receive", queue, "--count", 2)
    assert (done.stdout.decode(), done.stderr) == ("one\n馒头\n", b"")
    left = take(queue.subscribe())
    assert (left.body, left.redeliveries) == ("three", 0)


def test_send_sets_headers_and_typed_properties(invoke, queue):
    flags = "-p region=7 -p total:=12.5 --priority 9 --ttl 600 --non-persistent --type Order"
    more = "--correlation-id c --reply-to topic://answers --group g --count 2"
    assert invoke("send", queue, "a", "b", *flags.split(), *more.split()).exit_code == 0
    messages = list(queue.browse())
    assert [message.body for message in messages] == ["a", "a", "b", "b"]
    first = messages[0]
    assert first.properties == {"region": "7", "total": 12.5}
    assert (first.priority, first.persistent, first.type, first.group) == (9, False, "Order", "g")
    assert (first.correlation_id, first.reply_to) == ("c", "topic://answers")
    assert (first.expires - first.timestamp).total_seconds() == 600


def test_a_property_that_is_really_a_header_sets_it_or_is_refused(invoke, queue):
    given = "JMSXGroupID=g", "JMSCorrelationID=c", "JMSPriority=9", "JMSDeliveryMode=1"
    flags = [f"--property={pair}" for pair in given]
    assert invoke("send", queue, "x", *flags).exit_code == 0
    assert "Give one of them" in invoke("send", queue, *flags, "--group", "h", stdin=b"y").stderr
    [sent] = queue.browse()
    assert (sent.group, sent.correlation_id, sent.priority, sent.persistent) == ("g", "c", 9, False)
    assert sent.properties == {}


def test_send_repeats_and_follows_a_cron_expression(invoke, broker, queue):
    assert invoke("send", queue, "--repeat", 2, "--period", "10ms", stdin=b"x").exit_code == 0
    assert consume(queue.subscribe(), 3) == ["x"] * 3
    assert invoke("send", queue, "--cron", "0 9 1 1 *", stdin=b"new year").exit_code == 0
    jobs = Web(broker.http_url).api("GET", "/scheduled")["items"]
    assert [job["body"] for job in jobs if job["destination"] == str(queue)] == ["new year"]


def test_a_flag_takes_a_time_with_its_unit(invoke, queue):
    assert invoke("send", queue, "x", "--ttl", "1h30m", "--timeout", "2 minutes").exit_code == 0
    [message] = queue.browse()
    assert (message.expires - message.timestamp).total_seconds() == 5_400


def test_a_name_may_have_stomps_prefix(invoke, connect, name):
    subscription = connect(client_id=name).topic(name).subscribe(durable="sync")
    assert invoke("send", f" /Topic/{name}", "x", "--reply-to", "/queue/back").exit_code == 0
    message = take(subscription)
    assert (message.body, message.reply_to) == ("x", "queue://back")


@pytest.mark.parametrize(
    ("exact", "typed"),
    [
        (("{} ", "{}", "s"), ("topic://{} ", "{}", "s")),
        (("{} ", "{}", "s"), ("/topic/{} ", "{}", "s")),
        (("/topic/{}", "{}", "s"), ("/topic/{}", "{}", "s")),
        (("{}", "{} ", "s"), ("topic://{}", "{} ", "s")),
        (("{}", "{}", " s"), ("topic://{}", "{}", " s")),
    ],
)
def test_an_odd_name_costs_no_backlog_and_the_message_shows_the_way_to_it(
    run, invoke, connect, name, exact, typed
):
    topic, client_id, durable = (each.format(name) for each in exact)
    with connect(client_id=client_id) as connection:
        connection.topic(topic).subscribe(durable=durable)
    connect().topic(topic).send("kept")
    topic, client_id, durable = (each.format(name) for each in typed)
    words = ["receive", topic, "--client-id", client_id, "--durable", durable]

    refusal = invoke(*words, "--count", 0)

    assert refusal.exit_code == 2
    odd, really = re.search(r"'([^']*)' is ambiguous.*, or (.*) if the", refusal.output).groups()
    words[words.index(odd)] = shlex.split(really)[0]
    assert run(*words, "--count", 1).stdout == b"kept\n"
    assert invoke("unsubscribe", *words[1:]).exit_code == 0


def test_a_list_of_topics_is_resumed_as_it_was_written(run, connect, name):
    topics = f"topic://{name}.a, {name}.b"
    with connect(client_id=name) as connection:
        connection.topic(topics).subscribe(durable="s")
    connect().topic(f"{name}.b").send("kept")
    which = ("--client-id", name, "--durable", "s")
    assert run("receive", topics, *which, "--count", 1, "--timeout", 5).stdout == b"kept\n"


@pytest.mark.parametrize("command", ["send", "browse", "receive"])
@pytest.mark.parametrize("typed", ["queue://orders ", "/queue/orders "])
def test_a_space_around_a_name_is_ambiguous_on_the_wire(invoke, command, typed):
    refusal = invoke(command, typed, "--count", 1, "--timeout", 1)
    assert refusal.exit_code == 2
    assert """Write queue://orders, or 'queue://"orders "' if""" in refusal.output


def test_the_url_of_a_java_program_is_taken(run, invoke, broker, queue):
    url = f"failover:({broker.url}?keepAlive=true)?priorityBackup=true&jms.prefetchPolicy.all=0"
    assert invoke("send", queue, "x", "--url", url).exit_code == 0
    assert run("receive", queue, "--timeout", 5, "--count", 1, "--url", url).stdout == b"x\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), *(("\ufeff", f"utf-{each}") for each in ("8", "16-le", "16-be", "32-le"))],
)
def test_lines_arrive_the_same_however_they_were_saved(invoke, queue, mark, encoding, end):
    lines = ["上海\u0d0a", "café\u2028 🥟"]  # In UTF-16, the first has the bytes of CR and LF.
    saved = (mark + end.join(["", *lines, ""])).encode(encoding)
    assert invoke("send", queue, stdin=saved).exit_code == 0
    assert invoke("send", queue, "--whole", stdin=saved).exit_code == 0
    assert drain(queue) == [*lines, end.join(["", *lines, ""])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_has_no_lines(run, queue, encoding):
    assert run("send", queue, stdin="".encode(encoding)).stderr == b""
    assert drain(queue) == []


def test_latin_1_is_read_and_a_file_that_is_no_text_is_refused(invoke, queue):
    assert invoke("send", queue, stdin=b"caf\xe9\n").exit_code == 0
    for data in (b"\x89PNG\r\n\0", "cut short".encode("utf-16")[:-1]):
        for flags in ((), ("--whole",)):
            assert "--bytes" in invoke("send", queue, *flags, stdin=data).stderr
    assert drain(queue) == ["café"]


def test_a_line_is_sent_while_its_pipe_stays_open(broker, queue):
    subscription = queue.subscribe()
    with Process([*MANTOU, "send", queue, "--url", broker.url]) as process:
        for body in ("a", "b"):
            process.tell(body)
            assert take(subscription).body == body


def test_a_whole_file_travels_as_bytes(run, invoke, queue):
    data = bytes(range(256))
    assert invoke("send", queue, "--whole", "--bytes", stdin=data).exit_code == 0
    assert run("receive", queue, "--count", 1).stdout == data + b"\n"


def test_json_records_carry_messages_from_one_queue_to_another(run, connection, queue, name):
    options = {"properties": {"n": 1}, "priority": 2, "ttl": 600, "reply_to": "queue://back"}
    bodies = [HOSTILE, b"\0\xff", {"key": b"\1", "x": float("inf")}, [1, "a"], None]
    queue.send_many(bodies, **options)
    lines = run("receive", queue, "--json", "--count", 5).stdout
    assert json.loads(lines.splitlines()[0])["body"] == HOSTILE
    copy = connection.queue(f"{name}.copy")
    run("send", copy, "--json", stdin=lines)
    copies = list(copy.browse())
    assert [message.body for message in copies] == bodies
    for message in copies:
        assert (message.properties, message.priority) == ({"n": 1}, 2)
        assert message.reply_to == "queue://back" and message.expires is not None


@pytest.mark.parametrize(
    ("flags", "line", "words"),
    [
        ((), "5 €".encode("cp1252"), "not UTF-8"),
        ((), "no mark".encode("utf-16-le"), "has a NUL"),
        (("--json",), b"{", "not one whole JSON value"),
        (("--json",), b'{"id": 7}', "drop --json"),
        (("--json",), b'{"body": "x", "priority": "high"}', "'priority' cannot be"),
        (("--json",), b'{"body": "x", "colour": 1}', "'colour' is not a field"),
        (("--json",), b'{"body": 7}', "'body' cannot be 7"),
    ],
)
def test_a_bad_line_is_named_and_the_lines_before_it_are_sent(invoke, queue, flags, line, words):
    result = invoke("send", queue, *flags, stdin=b'{"body": "x"}\n' + line + b"\nnever\n")
    assert result.exit_code == 1
    assert re.search(f"Line 2: .*{words}.*Confirmed: 1 message", result.stderr)
    assert len(drain(queue)) == 1


def test_a_durable_subscription_is_made_resumed_and_deleted(run, invoke, connect, name):
    topic = connect().topic(name)
    which = (topic, "--client-id", name, "--durable", "sync")
    run("receive", *which, "--selector", "n > 1", "--count", 0)
    topic.send_many(mantou.Draft(str(n), properties={"n": n}) for n in range(4))
    assert run("receive", *which, "--selector", "n > 1", "--count", 1).stdout == b"2\n"
    assert invoke("unsubscribe", *which).exit_code == 0
    assert invoke("unsubscribe", *which).exit_code == 1
    assert rest(topic, connect(client_id=name).topic(name).subscribe(durable="sync")) == []


def test_a_message_that_could_not_be_written_is_not_acknowledged(run, queue):
    queue.send_many(numbers(3))
    with Path("/dev/full").open("wb") as full:
        assert b"No space left" in run("receive", queue, stdout=full, code=1).stderr
    reader, writer = os.pipe()
    os.close(reader)
    assert run("receive", queue, stdout=writer, code=1).stderr == b""
    os.close(writer)
    assert drain(queue) == numbers(3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_receive_quietly(broker, queue, number):
    def hear_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits "ignore"

    command = [*MANTOU, "receive", queue, "--url", broker.url]
    with Process(command, preexec_fn=hear_interrupts) as process:
        queue.send("hello")
        process.expect("hello")
        process.signal(number)
        assert (process.wait(), process.stderr) == (128 + number, [])


def test_a_timeout_fails_only_if_it_cuts_the_count_short(run, queue):
    assert run("receive", queue, "--timeout", 0.1).stdout == b""
    assert (
        b"0 messages of 2" in run("receive", queue, "--timeout", 0.1, "--count", 2, code=4).stderr
    )


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_control_characters_never_reach_a_terminal(run, queue, flags):
    bodies = [HOSTILE, HOSTILE.encode() + b"\x9b", {HOSTILE: HOSTILE}]
    queue.send_many(bodies, properties={HOSTILE: HOSTILE}, type=HOSTILE)
    lines = on_terminal(run, "stdout", "receive", queue, "--count", 3, *flags).split("\r\n")
    assert len(lines) == 4 and "馒头" in lines[0]
    assert all(line.isprintable() for line in lines)


def test_escaped_text_is_readable_and_escaped_json_is_the_same_value():
    assert escape(HOSTILE) == r"\x1b]0;title\x07\x9b2J\u202e\r\n馒头"
    assert escape("a\n\x7f", keep="\n") == "a\n\\x7f"
    assert json.loads(to_json({"a": HOSTILE}, indent=2)) == {"a": HOSTILE}


def test_progress_is_shown_on_a_terminal(run, queue):
    shown = on_terminal(run, "stderr", "send", queue, "x", "--count", 300)
    assert "300/300" in shown and f"Sent 300 messages to {queue}." in shown


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("send orders x", 2, "queue://NAME"),
        ("send queue://q x -p nameless", 2, "NAME=TEXT"),
        ("send queue://q x --repeat 2", 2, "--period"),
        ("send queue://q x --period 2", 2, "--repeat"),
        ("receive queue://q --replace", 2, "--durable"),
        ("receive queue://q --raw --json", 2, "do not go together"),
        ("send queue://q x --ttl nan", 2, "seconds"),
        ("send queue://q x --url stomp://127.0.0.1:{closed}", 2, "speaks OpenWire"),
        ("send queue://q x --url tcp://127.0.0.1:{closed}", 3, "Is the broker running?"),
        ("send queue://q x --url failover:(tcp://127.0.0.1:{closed}) --timeout 0.1", 3, "Gave up"),
        ("receive topic://t --durable sync", 2, "--client-id"),
        ("receive queue://q --durable sync --client-id c", 2, "topic://"),
        ("receive queue://q --selector ((", 1, "selector"),
        ("browse topic://t", 2, "Only a queue"),
        ("browse /topic/t", 2, "Only a queue"),
        ("send /queue/ x", 2, "needs a name"),
    ],
)
def test_a_mistake_gets_a_hint_and_its_exit_code(invoke, arguments, code, words):
    result = invoke(*arguments.format(closed=free_port()).split())
    assert result.exit_code == code
    assert words in result.stderr


@pytest.mark.parametrize("command", ["send", "receive", "browse", "unsubscribe", "demo"])
def test_help_has_an_example(invoke, command):
    assert re.search(rf"Examples?:\n +mantou {command}", invoke(command, "--help").stdout)


def test_version_is_shown(invoke):
    assert re.fullmatch(r"mantou, version \d+\.\d+\S*\n", invoke("--version").stdout)


def test_the_demo_shows_that_only_the_durable_subscriber_catches_up(invoke):
    result = invoke("demo")
    assert result.exit_code == 0
    assert re.search(r"C1 non-durable +C1 durable +C2 non-durable", result.stdout)
    assert re.search(r"Received in all +2, 3, 5  +2, 3, 4, 5  +3, 4, 5\n", result.stdout)
