"""The commands that manage a running broker."""

import json
import socket

import pytest
from click.testing import CliRunner

from mantou.cli import api, main
from tests.admin.web import eventually
from tests.security.certificates import make_certificates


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
