"""Damage to MQTT's notes or to retained messages is named, and a salvage gets past it."""

import asyncio
import json
import shutil

import pytest

from mantou.admin.service.messages import raw_body
from mantou.core.destinations.retained import is_index
from mantou.core.model.address import topic
from mantou.core.model.errors import StoreError
from mantou.core.persistence.storage import Batch, NoteRecord
from mantou.store.check import check_folder
from mantou.store.embedded.readonly import read_only
from tests.protocols.mqtt import device
from tests.store import salvaging
from tests.store.damage import overwrite_table, run_sql
from tests.store.salvaging import drain
from tests.store.test_salvage import unpack
from tests.transfer.tenant import mantou

READINGS = salvaging.texts("reading", range(4))
RETAINED = {"plant.1": READINGS[-1], "door": "shut"}
OWED = {"meter": READINGS, "other": ["dead"]}


async def fill(data):
    core = await salvaging.start(data)
    await device.away(core, "meter", "plant/+")
    await device.away(core, "other", "wills/#")
    will = {"topic": "wills/sensor", "payload": "dead", "qos": 1}
    sensor = await device.connect(core, "sensor", stays=True, will=will)
    await sensor.publish("plant/1", *READINGS, retain=True)
    await sensor.publish("door", "open", "shut", retain=True)
    await sensor.send(sensor.writer.publish("nowhere", "not released", 2, 77))
    await core.advance(2_000)
    await core.stop()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    asyncio.run(fill(data := tmp_path_factory.mktemp("original") / "data"))
    return data


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


@pytest.fixture
def target(tmp_path):
    return tmp_path / "new"


async def spoil(data, name, change):
    """The first such note, under a right checksum, as in a database, which has none."""
    store = salvaging.open_store(data)
    await store.acquire(on_standby=None)
    note = min(e for e in await store.load() if isinstance(e, NoteRecord) and e.name == name)
    spoiled = note._replace(value=change(note.value))
    await store.commit(Batch(records={(NoteRecord, note.id): spoiled}))
    await store.release()


async def backlogs(data):
    return {name: [each.text for each in got] for name, got in (await drain(data)).items() if got}


async def retained(data):
    core = await salvaging.start(data)
    found = await core.drain(topic(">"), retroactive=True)
    await core.stop()
    return {
        each.content.destination.name: raw_body(each.content).decode()
        for each in found
        if "ActiveMQ.Retained" in each.content.properties
    }


@pytest.mark.parametrize(
    ("name", "where", "lost"),
    [
        ("mqtt:session", "MQTT session of client 'meter'", None),
        ("mqtt:received", "MQTT session of client 'sensor'", None),
        ("mqtt:will", "", "other"),
    ],
)
async def test_a_note_that_cannot_be_read_is_named_and_costs_no_backlog(
    data, target, name, where, lost
):
    await spoil(data, name, lambda value: value[:-1])
    finding = f"the note {name!r} of an MQTT client cannot be read"
    assert check_folder(data).problems == [finding]
    assert finding in mantou("export", "-", "--data", data, code=1).stderr

    assert [loss.where for loss in salvaging.run(data, target).losses] == [where]

    assert await backlogs(target) == {key: OWED[key] for key in OWED if key != lost}
    with pytest.raises(StoreError, match=finding):
        await salvaging.start(data)


@pytest.mark.parametrize("is_traced", [True, False])
async def test_the_backlog_of_a_lost_filter_is_kept_for_the_operator(data, target, is_traced):
    await spoil(data, "mqtt:filter", lambda value: value[:-1] if is_traced else b"?")

    [loss] = salvaging.run(data, target).losses

    assert loss.where == "MQTT session of client 'meter'" * is_traced
    assert "topic filter" in loss.cause
    core = await salvaging.start(target)
    [stand_in] = (each for each in core.broker.subscriptions if each.name.isdigit())
    assert (stand_in.address, stand_in.pending()[0]) == (topic("plant.1"), len(READINGS))
    assert (await device.connect(core, "meter", stays=True)).connack.is_present != is_traced
    await core.stop()


async def test_a_will_that_fails_its_checksum_is_named_and_not_sent(data, target):
    def rot(value):
        *fields, text = json.loads(value)
        return json.dumps([*fields, text[:-4] + "AAAA"]).encode()

    await spoil(data, "mqtt:will", rot)
    findings = check_folder(data)
    assert findings.problems == ["the will of client 'sensor' has a wrong checksum"]
    assert findings.can_serve

    assert [loss.where for loss in salvaging.run(data, target).losses] == [
        "the will of client 'sensor'"
    ]
    assert await backlogs(target) == await backlogs(data) == {"meter": READINGS}


async def test_a_session_that_starts_again_reads_only_its_own_topics(data, target):
    run_sql(data / "mantou.db", "UPDATE mantou_logs SET removed_count = 1 WHERE owner_id > 0")
    salvaging.run(data, target)
    assert await backlogs(target) == OWED


@pytest.mark.parametrize("tables", [["mantou_logs"], ["mantou_logs", "mantou_destinations"]])
async def test_retained_messages_are_told_from_their_topics_without_a_record(data, target, tables):
    for table in tables:
        overwrite_table(data / "mantou.db", table)

    report = salvaging.run(data, target)

    assert "the log of retained messages was found again by its messages." in report.repairs
    assert await retained(target) == RETAINED
    assert await backlogs(target) == OWED


async def test_a_lost_retained_message_is_counted_and_leaves_the_index(data, target):
    run_sql(data / "mantou.db", "DELETE FROM mantou_messages WHERE instr(payload, 'shut')")
    [problem] = check_folder(data).problems
    assert problem.startswith("the log of retained messages should hold 2 messages")

    [loss] = salvaging.run(data, target).losses

    assert (loss.where, loss.messages) == ("the log of retained messages", 1)
    assert await retained(target) == {"plant.1": READINGS[-1]}
    assert check_folder(target).losses == [loss]


async def test_a_damaged_index_of_retained_messages_is_no_loss(data, target):
    run_sql(
        data / "mantou.db",
        "UPDATE mantou_notes SET value = zeroblob(40) WHERE instr(name, 'retained-index:leaf')",
    )
    assert salvaging.run(data, target).losses == []
    assert await retained(target) == RETAINED


async def test_an_export_counts_retained_messages_and_an_import_takes_a_store_that_had_some(
    data, tmp_path
):
    core = await salvaging.start(emptied := tmp_path / "emptied")
    await (await device.connect(core)).publish("door", "open", "", retain=True)
    await core.advance(2_000)
    assert any(map(is_index, await core.broker.commits.call(core.store.load)))
    await core.stop()

    export = mantou("export", "-", "--data", data)
    mantou("import", "-", "--data", emptied, input=export.stdout.encode())

    assert "4 messages, 0 queues, 1 topic, 2 retained messages, 3 durable" in export.stderr
    assert await retained(emptied) == RETAINED


@pytest.mark.parametrize("by_way_of_an_export", [False, True])
async def test_retained_notes_become_rows_wherever_the_broker_is_killed(
    tmp_path, monkeypatch, by_way_of_an_export
):
    data, moments = unpack("4.killed.tar.gz", tmp_path / "data"), []
    if by_way_of_an_export:
        export = mantou("export", "-", "--data", data)
        assert "2 retained messages" in export.stderr
        mantou("import", "-", "--data", data := tmp_path / "copy", input=export.stdout.encode())

    def copy_files():
        ignore = shutil.ignore_patterns("mantou.reserve")
        moments.append(shutil.copytree(data, tmp_path / str(len(moments)), ignore=ignore))

    async def commit(store, batch, plain=salvaging.EmbeddedStore.commit):
        copy_files()
        await plain(store, batch)

    with monkeypatch.context() as patch:
        patch.setattr(salvaging.EmbeddedStore, "commit", commit)
        core = await salvaging.start(data)
        await core.advance(2_000)
        copy_files()
        await core.stop()

    notes = []
    for moment in moments:
        with read_only(moment) as store:
            names = [each.name for each in await store.load() if isinstance(each, NoteRecord)]
        notes.append(sum(name.startswith("retained:") for name in names))
        assert await retained(moment) == {"news.tea": "retained", "stomp": "retained"}
        assert check_folder(moment).problems == []
    assert (notes[0], set(notes), notes[-1]) == (2, {0, 2}, 0)
