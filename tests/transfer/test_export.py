"""`mantou export` and `mantou import`, judged by what the Java client then gets."""

import json
import stat
import subprocess
import urllib.request

from tests.admin.web import Web
from tests.store import amqp_state, mqtt_state
from tests.support.databases import shared
from tests.support.process import clean_environment
from tests.support.serve import MANTOU
from tests.transfer.sample import SAMPLE, large_export, sample_lines, upgraded
from tests.transfer.tenant import mantou

CONFIGURATION = """\
<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core">
    <destinationPolicy><policyMap><policyEntries>
      <policyEntry queue="ranked" prioritizedMessages="true"/>
      <policyEntry topic="kept"><?mantou retention="1h"?></policyEntry>
    </policyEntries></policyMap></destinationPolicy>
    <transportConnectors><transportConnector uri="tcp://127.0.0.1:0"/></transportConnectors>
  </broker>
</beans>
"""
UNFINISHED = "An import into this store did not finish"


def body_of(export):
    """All but the header and the end, which hold the time."""
    return export.splitlines()[1:-1]


def rewind(broker, client_id, name):
    request = urllib.request.Request(
        f"{broker.http_url}/api/v1/subscriptions/{client_id}/{name}/seek",
        data=json.dumps({"to": "start"}).encode(),
        headers={"Content-Type": "application/json"},
    )
    urllib.request.urlopen(request).close()


def test_broker_is_carried_through_every_kind_of_store(serve, tenant, tmp_path):
    config = tmp_path / "activemq.xml"
    config.write_text(CONFIGURATION)
    first = serve("--config", config, data=tmp_path / "first")
    behind, halfway = {"durable": ("crm", "behind")}, {"durable": ("馒头 \0", "halfway")}
    picky, reader = {"durable": ("shop", "picky"), "selector": "even"}, {"durable": ("a", "b")}
    for options in behind, halfway, picky:
        tenant.receive(first.url, "topic://news", 0, **options)
    tenant.receive(first.url, "topic://kept", 0, **reader)
    news = tenant.send(first.url, "topic://news", 30)
    kept = tenant.send(first.url, "topic://kept", 5)
    orders = tenant.send(first.url, "orders", 20)
    ranked = tenant.send(first.url, "ranked", 10)
    tenant.receive(first.url, "topic://kept", 5, **reader)
    tenant.receive(first.url, "topic://news", 10, **halfway)
    tenant.receive(first.url, "topic://news", 2, **halfway, ending="abandon")
    tenant.receive(first.url, "orders", 5)
    tenant.receive(first.url, "orders", 1, ending="abandon")
    waiting = tenant.send(first.url, "xa.in", 2)
    prepared = tenant.prepare(first.url, "xa.in", "xa.out")
    tenant.send(first.url, "later", 1, "delay=86400000")
    assert "in use" in mantou("export", "-", "--data", first.data, code=1).stderr
    first.stop()

    original = mantou("export", "-", "--data", first.data)
    assert (
        "4 durable subscriptions, 1 scheduled message and 1 prepared transaction" in original.stderr
    )
    export = original.stdout
    for where in [
        ("--store", shared("postgresql").create_database(), "--data", tmp_path / "spill"),
        ("--store", shared("mysql").create_database(), "--data", tmp_path / "spill"),
        ("--data", tmp_path / "last"),
    ]:
        mantou("import", "-", *where, input=export.encode())
        export = mantou("export", "-", *where).stdout
        assert body_of(export) == body_of(original.stdout)

    last = serve("--config", config, data=tmp_path / "last")
    got = tenant.receive_all(last.url, "orders", 15)
    assert got == orders[5:]
    assert [message.redelivered for message in got] == [True] + 14 * [False]
    assert tenant.receive(last.url, "ranked", 10) == ranked[::-1]
    live = tenant.send(last.url, "topic://news", 1)
    assert tenant.receive(last.url, "topic://news", 31, **behind) == news + live
    assert tenant.receive(last.url, "topic://news", 16, **picky) == news[::2] + live
    got = tenant.receive(last.url, "topic://news", 21, **halfway)
    assert got == news[10:] + live
    assert [message.redelivered for message in got] == 2 * [True] + 19 * [False]
    rewind(last, "a", "b")
    assert tenant.receive(last.url, "topic://kept", 5, **reader) == kept
    tenant.commit_prepared(last.url)
    assert tenant.receive_all(last.url, "xa.in", 1) == waiting[1:]
    assert tenant.receive_all(last.url, "xa.out", 1) == prepared


def test_shared_subscriptions_keep_their_backlogs_through_every_kind_of_store(
    serve, tenant, tmp_path
):
    first = serve(data=tmp_path / "first")
    billing, former = "Mantou.Shared.billing.news.>", {"durable": ("crm", "sync")}
    namesake = {"durable": ("crm", "billing")}
    tenant.receive(first.url, billing, 0)
    for options in former, namesake:
        tenant.receive(first.url, "topic://news.eu", 0, **options)
    news = tenant.send(first.url, "topic://news.eu", 20)
    tenant.receive(first.url, billing, 5)
    Web(first.http_url).api("POST", "/subscriptions/crm/sync/share")
    first.stop()

    export = original = mantou("export", "-", "--data", first.data).stdout
    for where in [
        ("--store", shared("postgresql").create_database(), "--data", tmp_path / "spill"),
        ("--store", shared("mysql").create_database(), "--data", tmp_path / "spill"),
        ("--data", tmp_path / "last"),
    ]:
        mantou("import", "-", *where, input=export.encode())
        export = mantou("export", "-", *where).stdout
        assert body_of(export) == body_of(original)

    last = serve(data=tmp_path / "last")
    assert tenant.receive(last.url, billing, 15) == news[5:]
    assert tenant.receive(last.url, "topic://news.eu", 20, **namesake) == news
    assert tenant.receive(last.url, "topic://news.eu", 10, **former) == news[:10]
    assert tenant.receive(last.url, "Mantou.Shared.sync.news.eu", 10) == news[10:]


def test_mqtt_and_amqp_state_is_carried_through_every_kind_of_store(serve, tmp_path):
    first = serve(data=tmp_path / "first", mqtt=True, amqp=True)
    amqp_state.fill(first)
    with mqtt_state.fill(first):
        first.kill()

    export = original = mantou("export", "-", "--data", first.data).stdout
    assert "retained-index" not in export and '"encoding":53' in export
    for where in [
        ("--store", shared("postgresql").create_database(), "--data", tmp_path / "spill"),
        ("--store", shared("mysql").create_database(), "--data", tmp_path / "spill"),
    ]:
        mantou("import", "-", *where, input=export.encode())
        mantou("store", "check", *where)
        export = mantou("export", "-", *where).stdout
        assert body_of(export) == body_of(original)
        broker = serve(*where[:2], data=tmp_path / "spill", mqtt=True, amqp=True)
        mqtt_state.check(broker)
        amqp_state.check(broker)
        broker.stop()


def test_export_of_version_1_is_served_and_its_scheduled_message_fires(serve, tenant, tmp_path):
    mantou("import", SAMPLE, "--data", tmp_path / "data")
    broker = serve()
    [order] = tenant.receive_all(broker.url, "orders", 1)
    assert order.redelivered
    [due] = tenant.receive(broker.url, "later", 1)
    assert due.rest[0] == "ActiveMQTextMessage due long ago"


def test_killed_import_is_not_served_and_is_simply_run_again(tmp_path):
    data, export = tmp_path / "data", large_export(12_000, 10)
    command = [*MANTOU, "import", "-", "--data", data]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=clean_environment()) as importer:
        # A pipe holds little, so once this much has been taken, a batch has been stored.
        importer.stdin.write(export[:-1_000])
        importer.stdin.flush()
        importer.kill()
    refusal = mantou(
        "serve", "--data", data, "--openwire-port", 0, "--stomp-port", 0, "--http-port", 0, code=1
    )
    assert UNFINISHED in refusal.stderr
    assert UNFINISHED in mantou("export", "-", "--data", data, code=1).stderr

    cut_short = mantou("import", "-", "--data", data, input=export[:-1_000], code=1).stderr
    assert "is cut short" in cut_short
    assert "No broker will serve" in cut_short
    assert "Imported 12,000 messages" in mantou("import", "-", "--data", data, input=export).stdout
    assert body_of(mantou("export", "-", "--data", data).stdout) == body_of(export.decode())


def test_damaged_file_is_refused_before_a_store_is_made(tmp_path):
    file = tmp_path / "export.jsonl"
    file.write_bytes(large_export(6_000, 10)[:-200])
    assert "is cut short" in mantou("import", file, "--data", tmp_path / "data", code=1).stderr
    assert not (tmp_path / "data").exists()


def test_import_fills_a_store_that_was_only_started_and_no_other(serve, tmp_path):
    serve().stop()
    flags = "--data", tmp_path / "data"
    mantou("import", SAMPLE, *flags)
    assert "does not merge" in mantou("import", SAMPLE, *flags, code=1).stderr
    exported = body_of(mantou("export", "-", *flags).stdout)
    assert list(map(json.loads, exported)) == upgraded(sample_lines())[1:]


def test_export_file_is_private_and_replaces_another_only_when_whole(tmp_path):
    flags, file = ("--data", tmp_path / "data"), tmp_path / "out" / "broker.jsonl.gz"
    file.parent.mkdir()
    assert "There is no store" in mantou("export", file, *flags, code=1).stderr
    assert not (tmp_path / "data").exists()
    mantou("import", SAMPLE, *flags)
    mantou("export", file, *flags)
    written = file.read_bytes()
    assert written.startswith(b"\x1f\x8b")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    assert "--force" in mantou("export", file, *flags, code=1).stderr
    mantou("export", file, "--force", "--data", tmp_path / "nowhere", code=1)
    assert list(file.parent.iterdir()) == [file]
    assert file.read_bytes() == written
    assert "is whole" in mantou("import", file, "--dry-run", "--data", tmp_path / "dry").stdout
    assert not (tmp_path / "dry").exists()
