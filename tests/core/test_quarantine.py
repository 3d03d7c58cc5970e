"""A message that fails its checksum is reported once, copied once, and holds up nothing."""

import asyncio

import pytest

from mantou.core.destinations import backlog
from mantou.core.model.address import QUARANTINE, queue, topic
from mantou.core.model.settings import KB, MB, Limits, Policy
from mantou.core.operations.purging import purge
from mantou.core.persistence.losses import MAX_PLACES
from mantou.store.sql.queries import Query
from tests.core.harness import START_MS, apply_to_all
from tests.core.test_xa import OUT, XID, call
from tests.support.rot import ROTTEN, SOUND, rot

ORDERS, NEWS, DLQ = queue("orders"), topic("news"), queue("ActiveMQ.DLQ")
THREE = ("first", "sound", "last")


def losses(core):
    return [(loss.where, loss.messages) for _, loss in core.broker.losses]


async def quarantined(core):
    found = core.broker.destinations.get(QUARANTINE)
    return [message.content async for message in backlog.scan([found])] if found else []


async def check_set_aside(core, where, rows=1):
    """Also after a crash. `rows` are all that the store is left with."""
    for _ in range(2):
        await core.advance(10_000)
        [copy] = await quarantined(core)
        assert ROTTEN in copy.body.read()
        assert (copy.properties["mantouDamaged"], copy.properties["mantouDamagedIn"]) == (
            True,
            where,
        )
        assert losses(core) == [(where, 1)]
        holders = [*core.broker.destinations, core.broker.scheduler.queue]
        assert sum(each.count for each in holders) == core.store.stored_rows() == rows
        assert all(bool(each.count) == bool(each.volume) for each in holders)
        await core.restart(crash=True)
    return copy


async def subscribe_and_leave(core, *selectors):
    for name, selector in enumerate(selectors):
        await core.drain(NEWS, f"c{name}", name="s", selector=selector)


@pytest.mark.parametrize("selector", [None, "missing IS NULL"])
async def test_the_rest_of_a_queue_flows_on_in_order(core, selector):
    await core.connect().send(ORDERS, *THREE)
    await rot(core.store)
    wildcard = await core.connect().subscribe(queue(">"), selector="mantouDamaged")

    assert await core.texts(ORDERS, selector=selector) == ["first", "last"]

    assert wildcard.take() == []
    copy = await check_set_aside(core, "queue://orders")
    assert copy.properties["mantouStoredTime"] == START_MS


async def test_only_a_consumer_that_names_the_resumed_quarantine_gets_its_messages(start):
    core = await start(default_policy=Policy(max_bytes=1, inactive_timeout_ms=1))
    await core.connect().send(ORDERS, "sound")
    await rot(core.store)
    assert await core.texts(queue(">")) == []
    assert await core.texts(QUARANTINE) == []
    assert (await core.connect().subscribe(queue(">"), browser=True)).take() == []

    core.broker.destinations.get(QUARANTINE).set_paused(False)
    assert await core.texts(queue("Mantou.*")) == []
    receiver = await core.connect().subscribe(QUARANTINE)
    [copy] = receiver.take()
    await receiver.reject(copy)

    await check_set_aside(core, "queue://orders")


async def test_a_browser_and_a_move_leave_it_out(core):
    await core.connect().send(ORDERS, *THREE)
    await rot(core.store)
    browser = await core.connect().subscribe(ORDERS, browser=True)
    assert browser.texts() == ["first", "last"]

    await apply_to_all(
        core.broker, core.broker.destinations.get(ORDERS), core.broker.actions.send_to(OUT)
    )

    assert await core.texts(OUT) == ["first", "last"]
    await check_set_aside(core, "queue://orders")


@pytest.mark.parametrize("texts", [THREE, THREE[1:], THREE[:2], ("sound",)])
async def test_subscribers_share_one_copy_and_their_counts_end_true(core, texts):
    selectors = None, None, "missing IS NULL", "wanted"
    await subscribe_and_leave(core, *selectors)
    await core.connect().send(NEWS, *texts)
    await rot(core.store)
    sound = [text for text in texts if text != "sound"]

    assert await core.texts(NEWS, "c0", name="s") == sound
    await core.advance(3_000)
    assert [each.pending()[0] for each in core.broker.subscriptions] == [0, *[len(sound)] * 2, 0]
    await core.restart(crash=True)
    for name in 1, 2:
        assert await core.texts(NEWS, f"c{name}", name="s", selector=selectors[name]) == sound

    await check_set_aside(core, "topic://news")


async def test_an_absent_selective_subscriber_does_not_pass_it_silently(core):
    await subscribe_and_leave(core, "wanted")
    await core.connect().send(NEWS, *THREE)
    await rot(core.store)

    await check_set_aside(core, "topic://news")


async def test_a_private_log_is_covered(core):
    await subscribe_and_leave(core, None)
    await core.connect().send(ORDERS, *THREE)
    [subscription] = core.broker.subscriptions
    await apply_to_all(
        core.broker,
        core.broker.destinations.get(ORDERS),
        lambda message: [core.broker.publisher.place_in(subscription, message.content)],
    )
    await rot(core.store)

    assert await core.texts(NEWS, "c0", name="s") == ["first", "last"]

    await check_set_aside(core, "subscription 's' of client 'c0'")


@pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s")])
@pytest.mark.parametrize("how", ["rejected", "given back"])
async def test_one_that_rots_in_flight_becomes_no_dead_letter_or_repeat(core, address, name, how):
    connection = core.connect("me")
    receiver = await connection.subscribe(address, name=name)
    await connection.send(address, "sound")
    await rot(core.store)

    if how == "rejected":
        await receiver.reject(*receiver.take())
    await connection.close()

    assert await core.texts(address, "me", name=name) == await core.texts(DLQ) == []
    await check_set_aside(core, str(address))


async def test_one_that_a_consumer_of_a_queue_finishes_intact_is_no_loss(core):
    receiver = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, "sound")
    await rot(core.store)
    assert (await core.connect().subscribe(ORDERS, browser=True)).take() == []

    assert [delivery.text for delivery in await receiver.drain()] == ["sound"]

    await core.advance(2_000)
    assert (losses(core), core.store.stored_rows()) == ([], 0)


@pytest.mark.parametrize("address", [ORDERS, NEWS])
async def test_an_expired_one_becomes_no_dead_letter(core, address):
    await subscribe_and_leave(core, None)
    await core.connect().send(address, "sound", ttl_ms=500)
    await rot(core.store)

    await check_set_aside(core, str(address))


async def test_a_scheduled_one_does_not_fire(core):
    await core.connect().send(ORDERS, *THREE, properties={"AMQ_SCHEDULED_DELAY": 500})
    await rot(core.store)
    await core.advance(1_000)

    assert await core.texts(ORDERS) == ["first", "last"]
    await check_set_aside(core, "the schedule")


async def test_a_retained_one_is_not_replayed(core):
    await core.connect().send(NEWS, "sound", properties={"ActiveMQ.Retain": True})
    await rot(core.store)
    await core.restart(crash=True)

    assert await core.texts(NEWS, retroactive=True) == []
    await check_set_aside(core, "the retained messages")


async def test_a_prepared_transaction_commits_without_it(core):
    connection = core.connect()
    core.broker.branches.begin(connection.client, XID)
    await connection.send(OUT, *THREE, transaction=core.broker.branches.get(XID))
    await call(core, "prepare")
    await rot(core.store)
    await core.restart(crash=True)

    await call(core, "commit", one_phase=False)

    assert await core.texts(OUT) == ["first", "last"]
    await check_set_aside(core, f"the prepared transaction {XID}")


def rot_spill(core):
    def plan():
        rows = yield Query("SELECT seq, payload FROM mantou_messages")
        for seq, payload in rows:
            if SOUND in payload:
                sql = "UPDATE mantou_messages SET payload = ? WHERE seq = ?"
                yield Query(sql, (payload.replace(SOUND, ROTTEN), seq))

    core.store._spill.run(plan())


@pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s"), (NEWS, None)])
async def test_the_spill_is_covered(start, address, name):
    core = await start(limits=Limits(max_memory_bytes=4 * MB))
    connection = core.connect("me")
    receiver = await connection.subscribe(address, name=name, prefetch=1)
    connection.client.set_congested(True)
    texts = [f"m{number}" for number in range(150)]
    for text in (*texts[:60], "sound", *texts[60:]):
        await core.connect().send(address, text.ljust(100 * KB), persistent=False)
    rot_spill(core)
    connection.client.set_congested(False)
    await core.settle()

    assert [delivery.text.strip() for delivery in await receiver.drain()] == texts
    await connection.send(address, "later", persistent=False)
    assert [delivery.text for delivery in await receiver.drain()] == ["later"]

    await check_set_aside(core, str(address))


@pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s")])
@pytest.mark.parametrize("crash", [False, True])
async def test_a_full_disk_delays_the_copy_but_not_the_report(core, address, name, crash):
    await subscribe_and_leave(core, None)
    await core.connect().send(address, *THREE)
    await rot(core.store)
    core.store.refuses = lambda batch: bool(batch.messages)

    assert await core.texts(address, "c0", name=name) == ["first", "last"]
    await core.advance(3_000)
    if crash:
        await core.restart(crash=True)
        assert await core.texts(address, "c0", name=name) == []
        await core.advance(3_000)
    assert (losses(core), await quarantined(core)) == ([(str(address), 1)], [])

    core.store.mend()
    await check_set_aside(core, str(address))


@pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s")])
@pytest.mark.parametrize("commits", range(5))
async def test_a_crash_after_any_commit_leaves_one_report_and_one_copy(
    core, address, name, commits
):
    await subscribe_and_leave(core, None)
    await core.connect().send(address, *THREE)
    await rot(core.store)
    last = core.store.batches + commits
    core.store.refuses = lambda batch: core.store.batches >= last
    core.connect("c0").open(address, name=name)
    await core.settle()
    await core.stop(crash=True)
    core.store.mend()
    await core.start()

    assert await core.texts(address, "c0", name=name) == ["first", "last"]
    await check_set_aside(core, str(address))


async def test_a_counted_purge_keeps_its_totals_true_beside_one(core):
    await core.connect().send(ORDERS, "old")
    through = await core.broker.commits.last_shown_seq()
    await core.connect().send(ORDERS, *THREE)
    await rot(core.store)

    assert (
        await purge(core.broker.destinations.get(ORDERS), core.broker.branches, through)
    ).messages == 1

    await check_set_aside(core, "queue://orders", rows=3)


async def test_a_whole_backlog_that_has_rotted_is_one_report(core):
    await core.connect().send(ORDERS, *["sound"] * 1_000, "last")
    await rot(core.store)

    assert await core.texts(ORDERS) == ["last"]

    assert (losses(core), len(await quarantined(core))) == ([("queue://orders", 1_000)], 1_000)


async def test_reports_are_bounded_and_logged_at_each_start_until_dismissed(core, caplog):
    for number in range(MAX_PLACES + 5):
        core.broker.losses.add(f"queue://{number}", 2, "It broke.")
    shown = max(dict(core.broker.losses))
    assert (len(losses(core)), losses(core)[-1]) == (MAX_PLACES + 1, ("", 10))
    core.broker.losses.add("queue://0", 1, "It broke.")

    await asyncio.create_task(core.broker.losses.dismiss(shown))
    caplog.clear()
    await core.restart(crash=True)

    assert losses(core) == [("queue://0", 3)]
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert "3 message(s) of 'queue://0'" in caplog.text
