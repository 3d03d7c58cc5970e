"""Damage to a shared subscription's record or notes is named, and a salvage gets past it."""

import asyncio
import shutil

import pytest

from mantou.core.model.address import queue
from mantou.core.model.errors import StoreError
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.persistence.storage import Batch, NoteRecord, SubscriptionRecord
from mantou.store.check import check_folder
from tests.store import salvaging
from tests.store.damage import run_sql
from tests.store.salvaging import NEWS, drain
from tests.transfer.tenant import mantou

OWED = salvaging.texts("news", range(5))


async def fill(data):
    """The shared `billing`, converted and with a note of held messages, and a namesake."""
    core = await salvaging.start(data)
    for name in "old", "billing":
        await core.drain(NEWS, "crm", name=name)
    await core.connect().send(NEWS, *OWED)
    converted = core.broker.subscriptions.get(SubscriptionKey("crm", "old"))
    core.broker.subscriptions.share(converted, "billing")
    converted.note_held(1)
    await core.stop()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    asyncio.run(fill(data := tmp_path_factory.mktemp("original") / "data"))
    return data


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


def spoiled(record, what):
    if isinstance(record, SubscriptionRecord) and what == "namespace" and record.key.is_shared:
        return record._replace(flags=14)
    if isinstance(record, NoteRecord) and record.name.startswith(what):
        return record._replace(value=b"[1]")
    return None


async def spoil(data, what):
    """Under a right checksum, as in a database, which has none."""
    store = salvaging.open_store(data)
    await store.acquire(on_standby=None)
    (record,) = filter(None, (spoiled(each, what) for each in await store.load()))
    await store.commit(Batch(records={(type(record), record.id): record}))
    await store.release()


def texts(found):
    return {name: [each.text for each in got] for name, got in found.items() if got}


@pytest.mark.parametrize(
    ("what", "finding"),
    [
        ("namespace", "subscription 'billing' has the unknown namespace 7"),
        ("converted:", "of a shared subscription cannot be read"),
        ("held:", "of a shared subscription cannot be read"),
    ],
)
async def test_what_cannot_be_read_is_named_and_a_salvage_keeps_the_backlog(
    data, tmp_path, what, finding
):
    await spoil(data, what)
    (problem,) = check_folder(data).problems
    assert finding in problem
    assert finding in mantou("export", "-", "--data", data, code=1).stderr

    report = salvaging.run(data, target := tmp_path / "new")

    assert len(report.losses) == 1
    assert list(texts(await drain(target)).values()) == [OWED, OWED]
    if what == "namespace":
        notes = run_sql(target / "mantou.db", "SELECT name FROM mantou_notes")
        ids = run_sql(target / "mantou.db", "SELECT id FROM mantou_subscriptions")
        kept = {name for (name,) in notes if name.startswith((b"held:", b"converted:"))}
        assert kept <= {b"held:%d" % each for each in ids}
    with pytest.raises(StoreError, match=finding):
        await salvaging.start(data)


async def test_a_flipped_namespace_is_found_and_mended(data, tmp_path):
    run_sql(data / "mantou.db", "UPDATE mantou_subscriptions SET no_local = 10 WHERE no_local = 2")
    (problem,) = check_folder(data).problems
    assert "subscription 'billing' in mantou_subscriptions fails its checksum" in problem

    assert salvaging.run(data, target := tmp_path / "new").losses == []

    assert texts(await drain(target)) == {"Mantou.Shared.billing": OWED, "billing": OWED}


async def test_a_lost_one_is_listed_as_shared_and_its_stand_in_can_be_shared_again(data, tmp_path):
    run_sql(
        data / "mantou.db",
        "UPDATE mantou_subscriptions SET topic = CAST('other' AS BLOB) WHERE no_local = 2",
    )
    (loss,) = salvaging.run(data, target := tmp_path / "new").losses
    assert loss.where == "shared subscription 'billing'"

    core = await salvaging.start(target)
    (stand_in,) = (each for each in core.broker.subscriptions if each.name.isdigit())
    core.broker.subscriptions.share(stand_in, "billing")
    got = await core.drain(queue("Mantou.Shared.billing.news.all"))
    await core.stop()
    assert [each.text for each in got] == OWED
