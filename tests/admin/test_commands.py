"""The commands that manage a running broker."""

import json
import os
import socket
import subprocess
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from mantou import Draft, connect
from mantou.cli import api, main
from tests.admin.web import Web, eventually
from tests.client.steps import consume, take
from tests.security.certificates import make_certificates
from tests.support.process import Process
from tests.support.serve import MANTOU


def mantou(url, *arguments, code=0, **environment):
    result = CliRunner().invoke(
        main, arguments, env={"MANTOU_API_URL": url, **environment}, catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture
def run(web):
    return lambda *arguments, **options: mantou(web.url, *arguments, **options)


def test_status_shows_totals_and_concerns(web, run):
    web.send("/queues/ActiveMQ.DLQ", "dead")
    assert "ActiveMQ.DLQ holds 1 dead letter." in run("status")
    assert (
        json.loads(run("status", "--json", "--api", f"{web.url}/admin/"))["totals"]["queues"] == 1
    )


def test_queues_are_listed_across_pages_with_control_characters_spelled_out(run, monkeypatch):
    monkeypatch.setattr(api, "_PAGE", 2)
    for name in ("a/b", "queue://b", "c\x1b[2J", "饅"):
        run("queues", "create", name)
    run("queues", "pause", "b")
    lines = run("queues").splitlines()
    assert [line.split()[0] for line in lines] == ["NAME", "a/b", "b", r"c\x1b[2J", "饅"]
    assert lines[2].endswith("paused")
    rows = json.loads(run("queues", "--sort", "-name", "--limit", "3", "--json"))
    assert [row["name"] for row in rows] == ["饅", "c\x1b[2J", "b"]


def test_nothing_is_destroyed_unasked(web, run):
    web.send("/queues/q", "a", "b", properties={"n": 1})
    web.send("/queues/q", "c")
    assert "Delete 3 messages from queue://q?" in run("purge", "q", code=2)
    assert "--yes" in run("queues", "delete", "q", code=2)
    run("purge", "q", "--selector", "", "--yes", code=2)
    run("purge", "topic://q", "--yes", code=2)
    assert run("purge", "q", "--selector", "n = 1", "--yes") == "Deleted 2 messages.\n"
    run("queues", "delete", "q", "--yes")
    assert run("queues") == "No queues.\n"


def test_what_comes_while_a_command_asks_is_kept(web, run, monkeypatch):
    def agree_slowly(question, **_):
        questions.append(question)
        web.send("/queues/q", "late")
        web.send("/topics/t", "late")

    questions = []
    monkeypatch.setattr(api, "sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
    monkeypatch.setattr(api.click, "confirm", agree_slowly)
    web.api("PUT", "/subscriptions/crm/sync", topic="t")
    web.send("/queues/q", "a", "b")
    assert run("purge", "q") == "Deleted 2 messages.\n"
    assert "it has 1 pending message" in run("subscriptions", "seek", "crm", "sync", "end")
    assert "More messages have come" in run("queues", "delete", "q", code=1)
    assert questions[:2] == ["Delete 2 messages from queue://q?", "Skip 1 pending message?"]


def test_one_cause_of_dead_letters_is_retried(web, run, connect):
    reasons = ["No stock for 17", "Bad JSON", "No stock for 240"]
    web.send("/queues/q", *reasons)
    with connect().queue("q").subscribe() as subscription:
        for reason in reasons:
            take(subscription).reject(reason)
    group, rest = run("queues", "causes").splitlines()[1].split(maxsplit=1)
    assert rest.split() == ["2", "queue://q", "No", "stock", "for", "…"]
    run("retry", "--group", "", code=1)
    assert run("retry", "--group", group) == "Retried 2 messages.\n"
    assert web.bodies("/queues/q") == reasons[::2]


def test_a_queue_is_copied_and_moved_by_a_selector(web, run):
    for n in range(4):
        web.send("/queues/q", str(n), properties={"n": n})
    assert run("copy", "q", "queue://all") == "Copied 4 messages to queue://all, which is new.\n"
    assert "Moved 2 messages" in run("move", "/queue/q", "high", "-y", "--selector", "n > 1")
    assert [web.bodies(f"/queues/{name}") for name in ("all", "high", "q")] == [
        ["0", "1", "2", "3"],
        ["2", "3"],
        ["0", "1"],
    ]
    assert "Left 2. Nobody subscribes" in run("move", "q", "topic://void", code=1)
    assert "no queue named 'typo'" in run("move", "typo", "new", code=1)
    run("move", "q", "new", "-y", "--selector", "((", code=1)
    run("move", "q", "new", "--selector", " ", code=2)
    assert web.try_api("GET", "/queues/new").status == 404


def test_on_a_terminal_a_move_asks_before_it_makes_a_queue(web):
    web.send("/queues/q", "kept")
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"n\n")
    command = [*MANTOU, "move", "q", "tpyo", "--api", web.url]
    done = subprocess.run(command, stdin=terminal, capture_output=True, text=True, check=False)
    os.close(keyboard)
    os.close(terminal)
    assert "There is no queue://tpyo. Create it?" in done.stderr
    assert (done.returncode, web.names("/queues")) == (1, ["q"])


def test_a_subscriptions_backlog_is_moved_and_what_it_does_not_select_is_not(web, run):
    run("subscriptions", "create", "crm", "sync", "users", "--selector", "n > 0")
    for n in range(4):
        web.send("/topics/users", str(n), properties={"n": n})
    which = ("--client-id", "crm", "--durable", "sync")
    assert "is on topic://users" in run("move", "topic://other", "q", *which, code=1)
    run("move", "topic://users", "q", code=2)
    run("copy", "topic://users", "all", "-y", *which)
    run("move", "users", "q", "-y", *which, "--selector", "n <> 1")
    assert (web.bodies("/queues/all"), web.bodies("/queues/q")) == (["1", "2", "3"], ["2", "3"])
    assert web.bodies("/subscriptions/crm/sync") == ["1"]


@pytest.mark.parametrize("source", ["orders", "users --client-id crm --durable sync"])
def test_a_move_that_kill_cuts_short_leaves_each_message_in_one_place(serve, source):
    broker = serve()
    web, bodies = Web(broker.http_url), [str(n) for n in range(6_000)]
    path = "/queues/orders" if source == "orders" else "/subscriptions/crm/sync"
    web.api("PUT", "/subscriptions/crm/sync", topic="users")
    with connect(broker.url) as connection:
        drafts = (Draft(body, properties={"n": int(body)}) for body in bodies)
        connection.destination(
            "queue://orders" if source == "orders" else "topic://users"
        ).send_many(drafts)
    name, *which = source.split()
    words = ["move", name, "out", *which, "--selector", "n % 3 > 0"]
    with (
        connect(broker.url) as connection,
        connection.queue("out").subscribe(prefetch=1) as watcher,
        Process([*MANTOU, *words, "--api", broker.http_url]) as process,
    ):
        take(watcher)
        broker.kill()
        process.wait()
    broker.start()
    assert 0 < web.pending("/queues/out") == len(bodies) - web.pending(path)

    mantou(broker.http_url, *words)

    with connect(broker.url, client_id="crm") as connection:
        assert [m.body for m in connection.queue("out").browse()] == [
            body for body in bodies if int(body) % 3
        ]
        rest = (
            connection.queue("orders").subscribe()
            if source == "orders"
            else connection.topic("users").subscribe(durable="sync")
        )
        assert web.pending(path) == 2_000
        assert consume(rest, 2_000) == bodies[::3]


def test_subscription_is_created_skipped_rewound_and_deleted(web, run):
    run("subscriptions", "create", "crm", "sync", "topic://kept.users")
    web.send("/topics/kept.users", "a", "b")
    row = run("subscriptions", "--topic", "kept.users").splitlines()[1]
    assert row.split()[:5] == ["crm", "sync", "kept.users", "offline", "2"]
    assert run("topics").splitlines()[1].endswith("7 d")
    assert "Skip 2 pending messages?" in run("subscriptions", "seek", "crm", "sync", "end", code=2)
    run("subscriptions", "seek", "crm", "sync", "end", "--yes")
    assert "2 pending messages" in run("subscriptions", "seek", "crm", "sync", "24h")
    assert "no position" in run("subscriptions", "seek", "crm", "sync", "then", code=1)
    run("subscriptions", "delete", "crm", "sync", "--yes")
    assert json.loads(run("subscriptions", "list", "--json")) == []


def test_retry_empties_the_dead_letter_queue_and_fails_for_what_it_leaves(web, run, connect):
    web.send("/queues/q", "job")
    with connect().queue("q").subscribe() as subscription:
        subscription.receive(30).reject()
    eventually(lambda: web.pending("/queues/q"), 0)
    assert run("retry") == "Retried 1 message.\n"
    assert web.bodies("/queues/q") == ["job"]
    assert "Left 1" in run("retry", "q", code=1)


def test_command_logs_in_over_https_with_a_client_certificate(serve, tmp_path):
    keys = make_certificates(tmp_path)
    (keys / "users").write_text("ann=pässword\n", encoding="utf-8")
    (keys / "client.pem").write_text(
        (keys / "client.crt").read_text() + (keys / "client.key").read_text()
    )
    settings = {
        "TLS_CERTIFICATE": "broker.crt",
        "TLS_KEY": "broker.key",
        "TLS_CLIENT_CA": "ca.crt",
        "USERS_FILE": "users",
    }
    environment = {f"MANTOU_{name}": str(keys / file) for name, file in settings.items()}
    broker = serve(env=environment | {"MANTOU_HTTP_CLIENT_CERTIFICATES": "true"})
    url, trust = f"https://localhost:{broker.http_port}", ("--ca-file", str(keys / "ca.crt"))
    both = (*trust, "--certificate", str(keys / "client.pem"))
    assert "--ca-file" in mantou(url, "status", code=3)
    assert "--certificate" in mantou(url, "status", *trust, code=3)
    assert "write https://" in mantou(url.replace("https", "http"), "status", code=3)
    assert "Give --user" in mantou(url, "status", *both, code=1)
    assert "active" in mantou(url, "status", *both, "--user", "ann", MANTOU_PASSWORD="pässword")


def test_https_on_a_console_without_tls_names_the_fix(web):
    assert "Write http://" in mantou(web.url.replace("http", "https"), "status", code=3)


def test_absent_broker_is_exit_code_3_and_the_password_is_not_shown():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        output = mantou(f"http://ann:hunter2@127.0.0.1:{closed.getsockname()[1]}", "status", code=3)
    assert "mantou serve" in output and "hunter2" not in output
    assert "console's address" in mantou("tcp://127.0.0.1:1", "status", code=2)
