"""Every release opens the stores of all earlier ones, whole."""

import gzip
import json
import tarfile
from contextlib import closing
from random import Random
from typing import get_args, get_type_hints

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.persistence import storage
from mantou.store.check import check_folder
from mantou.store.embedded.backup import back_up
from mantou.store.embedded.disk import Disk
from mantou.store.embedded.storefile import StoreFile
from mantou.store.sql import schema
from mantou.store.sqlite.connection import DIALECT, Connection
from mantou.store.system.folder import Room
from mantou.wire.openwire import commands, ids
from tests.admin.web import Web
from tests.faults.connections import OpenWire, Refused, Stomp, xid
from tests.faults.formats import generate
from tests.faults.gauges import fetch, metrics
from tests.store import amqp_state, mqtt_state
from tests.store.damage import run_sql
from tests.support.process import Process, clean_environment, wait_until
from tests.support.serve import MANTOU

VERSIONS = range(1, schema.current_version() + 1)


def unpack_killed(packed, data):
    data.mkdir()
    with tarfile.open(packed) as archive:
        for member in archive:
            (data / member.name).write_bytes(archive.extractfile(member).read())
    return data


def contents(connection, address, **options):
    """Everything that is waiting, which is whatever comes before a marker."""
    consumer = connection.subscribe(address, **options)
    target = topic("news.food") if options else address
    connection.send(target, marker := b"marker %d" % consumer.value, {"number": 9})
    found = []
    while (delivery := connection.receive()).body != marker:
        found += [] if delivery.body.startswith(b"marker") else [delivery]
    connection.stop(consumer)
    return found


def bodies(connection, address, **options):
    return [delivery.body for delivery in contents(connection, address, **options)]


def check_queues(broker, client):
    orders = contents(client, queue("orders"))
    assert [(order.body, order.redelivered) for order in orders] == [
        (b"order 1", True),
        (b"order 3", False),
        (b"order 4", False),
    ]
    (letter,) = contents(client, queue("ActiveMQ.DLQ"))
    assert (letter.body, letter.raw.message.original_destination) == (b"order 2", queue("orders"))
    rich, large, from_stomp = contents(client, queue("kinds"))
    fields = {name: getattr(rich.raw.message, name, None) for name in generate.RICH}
    assert fields | {"cls": type(rich.raw.message)} == generate.RICH
    assert large.body == generate.LARGE
    assert (from_stomp.body, from_stomp.headers["colour"]) == (b"from STOMP", "red")
    figures = metrics(broker)
    assert figures['queue_pending_messages{queue="empty"}'] == 0
    assert figures['queue_pending_messages{queue="paused"}'] == 1
    assert figures['queue_paused{queue="paused"}'] == 1
    jobs = json.loads(fetch(broker, "/api/v1/scheduled"))["items"]
    (job,) = (each for each in jobs if each["destination"] == "queue://later")
    assert fetch(broker, f"/api/v1/scheduled/{job['seq']}/body") == "scheduled"


def check_topics(client):
    news = [b"news %d" % number for number in range(4)]
    assert bodies(client, topic("news.food"), name="gaps") == [news[2], news[0], news[3]]
    assert bodies(client, topic("news.food"), name="picky", selector="number > 1") == news[2:]
    assert bodies(client, topic("news.>"), name="wildcard") == [*news, b"retained"]
    late = commands.ConsumerInfo(
        consumer_id=ids.ConsumerId(client.id.value, 2, 1),
        destination=topic("news.tea"),
        prefetch_size=1,
        retroactive=True,
    )
    client.request(late)
    assert client.receive().body == b"retained"


def check_promises(broker, client):
    assert bodies(client, queue("inbox")) == bodies(client, queue("outbox")) == []
    assert client.recover() == [xid("prepared")]
    assert metrics(broker)['queue_pending_messages{queue="inbox"}'] == 2  # with our marker
    client.commit_prepared(xid("prepared"))
    assert metrics(broker)['queue_pending_messages{queue="inbox"}'] == 1
    assert bodies(client, queue("outbox")) == [b"held back"]
    with generate.failover_client(broker, again=True) as producer:
        producer.send(queue("once"), b"sent twice")
    assert bodies(client, queue("once")) == [b"sent twice"]


def check_everything(broker, client):
    check_queues(broker, client)
    check_topics(client)
    check_promises(broker, client)
    Process([*MANTOU, "store", "check", "--data", broker.data], env=clean_environment()).succeed()


@pytest.mark.parametrize("version", [*VERSIONS, "made just now"])
def test_a_stopped_store_of_any_format_gives_back_all_that_it_holds(
    serve, connect, tmp_path, version
):
    packed = generate.FOLDER / f"{version}.db.gz"
    if version == "made just now":  # so that the generator still works when it is next needed
        generate.stopped(packed := tmp_path / "fresh.db.gz")
    (data := tmp_path / "data").mkdir()
    (data / "mantou.db").write_bytes(gzip.decompress(packed.read_bytes()))

    broker = serve(data=data)

    check_everything(broker, connect(OpenWire, broker, "客户"))


@pytest.mark.parametrize("version", [*VERSIONS, "made just now"])
def test_a_killed_store_of_any_format_gives_back_all_that_it_holds(
    serve, connect, tmp_path, version
):
    packed = generate.FOLDER / f"{version}.killed.tar.gz"
    if version == "made just now":
        generate.killed(packed := tmp_path / "fresh.tar.gz")

    broker = serve(data=unpack_killed(packed, tmp_path / "data"))

    late = connect(OpenWire, broker, "late")
    assert bodies(late, queue("late")) == [b"sent late"]
    late.subscribe(topic("late"), name="late")
    assert late.receive().body == b"published late"
    check_everything(broker, connect(OpenWire, broker, "客户"))


@pytest.mark.parametrize("by_way_of_an_export", [False, True])
@pytest.mark.parametrize("version", VERSIONS[2:])
def test_messages_in_the_encoding_of_stomp_come_back_whole(
    serve, connect, tmp_path, version, by_way_of_an_export
):
    data = unpack_killed(generate.FOLDER / f"{version}.killed.tar.gz", tmp_path / "data")
    if by_way_of_an_export:
        exported, copy = tmp_path / "export", tmp_path / "copy"
        for words in ["export", exported, "--data", data], ["import", exported, "--data", copy]:
            Process([*MANTOU, *words], env=clean_environment()).succeed()
        assert '"encoding":83' in exported.read_text()
        data = copy
    broker = serve(data=data)
    shown = json.loads(fetch(broker, "/api/v1/queues/stomp/messages"))["items"]
    assert [each["correlation_id"] for each in shown] == [None, "a:b"]

    client = connect(Stomp, broker)
    client.subscribe(queue("stomp"))
    plain, rich = client.receive(), client.receive()
    assert (plain.body, rich.body.decode()) == (b"\0\xff", "馒头")
    assert rich.headers.items() >= generate.RICH_HEADERS.items()
    retroactive = {"id": "r", "destination": "/topic/stomp", "activemq.retroactive": "true"}
    client.request("SUBSCRIBE", retroactive)
    assert client.receive().body == b"retained"


def unpack(version, form, tmp_path):
    """A killed store, unless `form` names the stopped one, and perhaps by way of a command."""
    data, copy = tmp_path / "data", tmp_path / "copy"
    if form == "db.gz":
        data.mkdir()
        packed = (generate.FOLDER / f"{version}.db.gz").read_bytes()
        (data / "mantou.db").write_bytes(gzip.decompress(packed))
    else:
        unpack_killed(generate.FOLDER / f"{version}.killed.tar.gz", data)
    exported = tmp_path / "export"
    steps = {
        "export": [["export", exported, "--data", data], ["import", exported, "--data", copy]],
        "backup": [["backup", copy, "--data", data]],
        "salvage": [["store", "salvage", copy, "--data", data]],
    }
    for words in steps.get(form, ()):
        Process([*MANTOU, *words], env=clean_environment()).succeed()
    return copy if form in steps else data


@pytest.mark.parametrize("form", ["db.gz", "killed.tar.gz", "export", "backup", "salvage"])
@pytest.mark.parametrize("version", VERSIONS[4:])
def test_what_mqtt_and_amqp_have_left_comes_back_whole(serve, tmp_path, version, form):
    data = unpack(version, form, tmp_path)
    assert check_folder(data).problems == []

    broker = serve(data=data, mqtt=True, amqp=True)

    mqtt_state.check(broker)
    if version >= 6:
        amqp_state.check(broker)


@pytest.mark.parametrize("form", ["db.gz", "killed.tar.gz", "export"])
@pytest.mark.parametrize("version", VERSIONS[3:])
def test_shared_and_converted_subscriptions_come_back_whole(
    serve, connect, tmp_path, version, form
):
    broker = serve(data=unpack(version, form, tmp_path))
    web, client = Web(broker.http_url), connect(OpenWire, broker, "shop")
    sales = [b"sale %d" % number for number in range(4)]

    def drain(path, address, **options):
        consumer = client.subscribe(address, **options)
        found = [client.receive() for _ in range(web.pending(path))]
        for delivery in found:
            client.ack(delivery)
        client.stop(consumer)
        return [delivery.body for delivery in found]

    billing = "/shared-subscriptions/billing"
    wait_until(lambda: not web.api("GET", billing)["upper_bound"], "the backlog to be counted")
    assert web.api("GET", f"{billing}/count")["held"] == 1
    assert drain(billing, generate.BILLING, selector="number > 0") == sales[2:]
    with pytest.raises(Refused, match="messages that wait for a retry"):
        client.subscribe(generate.BILLING)
    assert drain("/subscriptions/shop/billing", topic("sales.eu"), name="billing") == sales
    assert drain("/shared-subscriptions/converted", topic("sales.eu"), name="old") == sales


@pytest.mark.parametrize("version", [*VERSIONS[1:], "made just now"])
def test_a_store_with_gaps_gives_each_subscriber_what_it_missed_once(
    serve, connect, tmp_path, version
):
    packed = generate.FOLDER / f"{version}.gaps.tar.gz"
    if version == "made just now":
        generate.with_gaps(packed := tmp_path / "fresh.tar.gz")
    data = unpack_killed(packed, tmp_path / "data")
    exported, copy = tmp_path / "export", tmp_path / "copy"
    for words in (
        ["store", "check", "--data", data],
        ["export", exported, "--data", data],
        ["import", exported, "--data", copy],
    ):
        Process([*MANTOU, *words], env=clean_environment()).succeed()
    broker = serve(data=copy)
    wait_until(lambda: metrics(broker)["expired_total"], "the hidden message to expire")
    fetch(broker, "/api/v1/queues/ActiveMQ.DLQ/retry", method="POST")

    client = connect(OpenWire, broker, "gaps")
    client.send(topic("brief"), b"end")
    for name in ("away", "busy"):
        client.subscribe(topic("brief"), name=name)
        got = sorted(iter(lambda: client.receive().body, b"end"))
        assert got == [b"cut out", b"hidden", b"lasts"]
    client.subscribe(queue("Consumer.a.VirtualTopic.>"))
    assert client.receive().body == b"virtual"


@pytest.mark.parametrize("version", VERSIONS)
def test_an_export_changes_no_file_and_has_what_only_the_logs_hold(
    serve, connect, tmp_path, version
):
    data = unpack_killed(generate.FOLDER / f"{version}.killed.tar.gz", tmp_path / "data")
    before = {file: file.read_bytes() for file in data.iterdir() if "-shm" not in file.name}
    exported, copy = tmp_path / "export", tmp_path / "copy"
    for words in ["export", exported, "--data", data], ["import", exported, "--data", copy]:
        Process([*MANTOU, *words], env=clean_environment()).succeed()
    assert all(file.read_bytes() == content for file, content in before.items())
    broker = serve(data=copy)
    assert bodies(connect(OpenWire, broker, "late"), queue("late")) == [b"sent late"]
    check_everything(broker, connect(OpenWire, broker, "客户"))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_killed_store_needs_both_of_its_logs(tmp_path, version):
    data = unpack_killed(generate.FOLDER / f"{version}.killed.tar.gz", tmp_path / "data")
    pending = generate.pending_changes(data)
    untouched = set(schema.tables_of(version)) - {change.table for change in pending}
    assert {table.name for table in untouched} == {"mantou_counters"}  # written at the start
    assert any(change.deleted for change in pending)
    (data / "mantou.db-wal").unlink()
    assert run_sql(data / "mantou.db", "SELECT seq FROM mantou_messages") == []


@pytest.mark.parametrize("by_way_of_a_backup", [False, True])
def test_a_later_format_reads_a_pending_commit_log_by_its_own_layout(
    tmp_path, monkeypatch, by_way_of_a_backup
):
    def open_killed(name):
        data = unpack_killed(generate.FOLDER / "1.killed.tar.gz", tmp_path / name)
        if by_way_of_a_backup:
            data = back_up(data, data / "backup").parent
        StoreFile(data, Room(data, lambda: 0, reserve=False), Disk(), Random()).open().close()
        return [run_sql(data / "mantou.db", f"SELECT * FROM {table.name}") for table in today]

    today = schema.FORMATS[-1].tables
    expected = [[(*row, 7) for row in rows] for rows in open_killed("today")]
    # Every table gains a column, and the records change places.
    messages, *records = (
        schema.Table(table.name.removeprefix("mantou_"), table.types | {"extra": int})
        for table in today
    )
    step = [f"ALTER TABLE {table.name} ADD extra INTEGER DEFAULT 7" for table in today]
    later = schema.Format((messages, *reversed(records)), lambda _: step)
    monkeypatch.setattr(schema, "FORMATS", [*schema.FORMATS, later])

    assert open_killed("later") == expected


@pytest.mark.parametrize("database", generate.DIALECTS)
@pytest.mark.parametrize("version", VERSIONS)
def test_the_sql_of_a_format_never_changes(version, database):
    recorded = (generate.FOLDER / f"{version}.{database}.sql").read_text()
    assert generate.sql(version, database) == recorded


def test_the_newest_format_has_a_table_for_each_record_with_just_its_fields():
    """If this fails, add a format to schema.FORMATS. Never edit one that was released."""
    assert set(schema.RECORD_TABLES) == set(get_args(storage.Record))
    assert {schema.MESSAGES, *schema.RECORD_TABLES.values()} == set(schema.FORMATS[-1].tables)
    assert tuple(schema.MESSAGES.types.values()) == get_args(storage.MessageRow)
    for record, table in schema.RECORD_TABLES.items():
        fields = get_type_hints(record).items()
        columns = [("no_local" if name == "flags" else name, kind) for name, kind in fields]
        assert columns == list(table.types.items())


def test_the_steps_make_the_tables_that_each_format_names():
    with closing(Connection(":memory:")) as connection:
        for each in schema.FORMATS:
            connection.transact([(sql, ()) for sql in each.step(DIALECT)])
            for table in each.tables:
                columns = connection.rows(f"PRAGMA table_info({table.name})")
                assert [(name, kind) for _, name, kind, *_ in columns] == [
                    (name, "INTEGER" if kind is int else "BLOB")
                    for name, kind in table.types.items()
                ]
