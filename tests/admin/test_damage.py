"""What an operator sees of damage, on a real broker with each kind of store."""

# ruff: noqa: F811

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import mantou
from mantou.core.persistence.loss import Loss
from mantou.core.persistence.storage import Batch
from tests.admin import test_commands
from tests.admin.test_console import page  # noqa: F401
from tests.admin.web import HOSTILE, Web, eventually
from tests.support.databases import shared
from tests.support.process import accepts
from tests.support.rot import ROTTEN, at_rest, delete, rot

QUARANTINE = "/queues/Mantou.Quarantine"
USERS = Path(__file__).parent / "conf" / "users.xml"


def received(broker, name):
    with mantou.connect(broker.url) as connection, connection.queue(name).subscribe() as consumer:
        return [consumer.receive(timeout=60).body for _ in range(2)]


def damaged(serve, change, *flags, url=None):
    broker = serve(*flags)
    with mantou.connect(broker.url) as connection:
        connection.queue("pay").send_many(["first", "sound", "last"])
    broker.stop()
    at_rest(change, broker.data, url)
    return broker


def figures(web):
    metrics = web.metrics()
    names = "losses", "lost_messages", "quarantined_messages", "store_damaged"
    return [metrics.get((f"mantou_{name}",)) for name in names]


async def note_unknown_loss(store):
    note = Loss(1, HOSTILE, None, HOSTILE).note(2**20)
    await store.commit(Batch(records={(type(note), note.id): note}))


@pytest.mark.parametrize("kind", ["embedded", "postgresql", "mysql"])
@pytest.mark.parametrize("change", [rot, delete])
def test_a_loss_shows_until_it_is_dismissed(serve, kind, change):
    url = None if kind == "embedded" else shared(kind).create_database()
    broker = damaged(serve, change, *(["--store", url] if url else []), url=url).start()
    web = Web(broker.http_url)
    assert figures(web) == [0, 0, 0, 0]

    assert received(broker, "pay") == ["first", "last"]

    eventually(lambda: figures(web), [1, 1, change is rot, 0])
    broker.process.expect_log("1 message.* of 'queue://pay' will not be delivered")
    broker.restart()
    web = Web(broker.http_url)
    broker.process.expect_log("An earlier loss is not dismissed")
    losses = web.api("GET", "/losses")
    assert [(each["where"], each["messages"]) for each in losses["items"]] == [("queue://pay", 1)]
    assert web.api("GET", "/status")["attention"][0]["kind"] == "loss"
    assert web.api("POST", "/losses/dismiss", through=losses["through"] - 1)["left"] == 1
    assert web.api("POST", "/losses/dismiss", through=losses["through"])["left"] == 0
    if change is rot:
        [copy] = web.messages(QUARANTINE)
        path = f"{QUARANTINE}/messages/{copy['seq']}"
        assert ROTTEN in web.get(f"/api/v1{path}/body").body
        web.api("DELETE", path)
    assert figures(web) == [0, 0, 0, 0]


def test_export_and_import_carry_losses_and_damaged_messages(serve, tmp_path):
    async def both(store):
        await rot(store)
        await note_unknown_loss(store)

    old, file, new = damaged(serve, both), str(tmp_path / "all.jsonl"), tmp_path / "new"
    test_commands.mantou("", "export", file, "--data", str(old.data))
    test_commands.mantou("", "import", file, "--data", str(new))
    broker = serve(data=new)
    web = Web(broker.http_url)
    assert figures(web) == [1, 0, 0, 0]

    assert received(broker, "pay") == ["first", "last"]

    eventually(lambda: figures(web), [2, 1, 1, 0])
    listing = test_commands.mantou(web.url, "losses")
    assert "queue://pay" in listing
    assert "unknown" in listing
    assert "at least 1 message?" in test_commands.mantou(web.url, "losses", "--dismiss", code=2)
    assert "Dismissed 2 reports" in test_commands.mantou(web.url, "losses", "--dismiss", "--yes")
    assert json.loads(test_commands.mantou(web.url, "losses", "--json"))["count"] == 0


def test_only_who_manages_everything_dismisses_and_others_learn_no_name(serve):
    broker = serve("--config", str(USERS))
    broker.stop()
    at_rest(note_unknown_loss, broker.data)
    broker.start()
    ann, root = Web(broker.http_url, "ann:ann-pw"), Web(broker.http_url, "root:root-pw")

    losses = ann.api("GET", "/losses")
    assert (losses["count"], losses["items"]) == (1, [])
    assert ann.refusal("POST", "/losses/dismiss", through=losses["through"])[0] == 403
    assert "Dismiss" not in ann.get("/admin/losses.jsp").text
    assert root.api("POST", "/losses/dismiss", through=losses["through"])["dismissed"] == 1


@pytest.fixture
def broker(serve):
    """In the place of the sound one, for `page`."""
    broker = damaged(serve, rot)
    at_rest(note_unknown_loss, broker.data)
    return broker.start()


def test_a_banner_on_every_page_leads_to_the_losses_and_the_quarantine(broker, page):
    page.goto("topics.jsp")
    banner = page.locator("#alarm")
    expect(banner).to_contain_text("has cost an unknown number of messages")
    received(broker, "pay")

    banner.get_by_role("link", name="Open the quarantine").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Mantou.Quarantine")
    banner.get_by_role("link", name="See the losses").click()
    expect(page.locator("#losses li").last).to_contain_text(HOSTILE)
    page.get_by_role("link", name="Dismiss").click()
    page.get_by_role("button", name="Dismiss").click()

    expect(page.get_by_text("No losses")).to_be_visible()
    expect(banner).to_be_hidden()


def test_a_store_that_turns_out_damaged_stops_the_broker_and_leaves_the_console_up(serve):
    broker = serve()
    with mantou.connect(broker.url) as connection:
        connection.queue("pay").send_many(["first", "second", "last"])
    broker.stop()
    with closing(sqlite3.connect(broker.data / "mantou.db")) as store, store:
        store.execute("UPDATE mantou_messages SET stored_ms = 1 WHERE ordinal = 2")
    web = Web(broker.start().http_url)

    web.try_api("GET", "/queues/pay/messages")

    eventually(lambda: web.get("/readyz").json["role"], "damaged")
    assert web.get("/readyz").status == 503
    assert figures(web) == [None, None, None, 1]
    assert web.metrics()["mantou_role", "standby"] == 0
    message = web.api("GET", "/status")["store"]["damage"]
    assert "is damaged" in message
    assert web.refusal("GET", "/queues") == (503, f"This broker has stopped serving. {message}")
    overview = web.get("/admin/index.jsp").text
    assert "The store is damaged" in overview
    assert ("<code>mantou store salvage" in overview, "`" in overview) == (True, False)
    assert message in test_commands.mantou(web.url, "status", code=1)
    assert not accepts(urlsplit(broker.url).port)
    broker.stop()
    assert broker.log.count("is damaged") == 1
    assert "Traceback" not in broker.log
