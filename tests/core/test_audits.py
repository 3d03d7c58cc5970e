"""Rows that are gone are noticed and reported once, and a sound log is seldom audited."""

import pytest

from mantou.core.model.errors import StoreDamaged
from mantou.core.model.settings import DeadLetterPolicy, Policy
from tests.core.harness import apply_to_all, numbered
from tests.core.test_quarantine import NEWS, ORDERS, OUT, THREE, losses, subscribe_and_leave
from tests.support.rot import delete

LATER = {"AMQ_SCHEDULED_DELAY": 10**9}


def count_audits(core):
    audits, audit = [], core.store.audit

    async def counted(log_id):
        audits.append(core.clock.monotonic_ms())
        return await audit(log_id)

    core.store.audit = counted
    return audits


async def check_written_off(core, where):
    for _ in range(2):
        await core.advance(70_000)
        assert losses(core) == [(where, 1)]
        assert {(each.count, each.volume) for each in core.broker.destinations} == {(0, 0)}
        assert not any(each.pending()[0] for each in core.broker.subscriptions)
        await core.restart(crash=True)


@pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s")])
@pytest.mark.parametrize("at", [0, 1, 255, 256, 300])
async def test_a_deleted_row_is_reported_before_anybody_goes_past(core, address, name, at):
    await subscribe_and_leave(core, None)
    texts = numbered(300)
    await core.connect().send(address, *texts[:at], "sound", *texts[at:])
    await core.advance(100)
    await delete(core.store)
    reported = {}

    def note(delivery):
        reported[delivery.text] = bool(losses(core))

    assert await core.texts(address, "c0", name=name, on_delivery=note) == texts

    assert all(reported[text] for text in texts[at:])
    await check_written_off(core, str(address))


@pytest.mark.parametrize("at", [0, 256])
@pytest.mark.parametrize("reader", ["census", "move"])
async def test_whatever_moves_a_subscription_on_notices_it(core, at, reader):
    await subscribe_and_leave(core, "wanted" if reader == "census" else None)
    await core.connect().send(NEWS, *numbered(at), "sound", "last")
    await delete(core.store)

    if reader == "move":
        [subscription] = core.broker.subscriptions
        await apply_to_all(core.broker, subscription, core.broker.actions.send_to(OUT))
        assert len(await core.texts(OUT)) == at + 1

    await check_written_off(core, "topic://news")


@pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s")])
@pytest.mark.parametrize("how", ["rejected", "given back"])
async def test_a_row_that_goes_while_in_flight_is_reported(core, address, name, how):
    connection = core.connect("me")
    receiver = await connection.subscribe(address, name=name)
    await connection.send(address, *THREE)
    await delete(core.store)
    first, gone, last = receiver.take()
    await receiver.ack(first, last)

    if how == "rejected":
        await receiver.reject(gone)
    await connection.close()

    assert await core.texts(address, "me", name=name) == []
    await check_written_off(core, str(address))


async def test_the_usual_backlogs_cost_no_audit(core):
    audits = count_audits(core)
    await subscribe_and_leave(core, None, "missing IS NULL")
    for address, name in (ORDERS, None), (NEWS, "s"):
        await core.connect().send(address, *numbered(1_000))
        for _ in range(5):
            connection = core.connect("c0")
            receiver = await connection.subscribe(address, name=name, prefetch=100)
            await receiver.ack(*receiver.take()[:70])
            await connection.close()
        await core.restart()
        assert len(await core.texts(address, "c0", name=name)) == 650
    await core.advance(70_000)

    assert audits == []


async def test_a_queue_with_holes_is_audited_once_a_minute_and_a_skipped_audit_is_made_up(core):
    audits = count_audits(core)
    for text in "first", "taken", "sound", "last":
        await core.connect().send(ORDERS, text, properties={"text": text})
    await core.texts(ORDERS, selector="text = 'taken'")
    await core.connect().subscribe(ORDERS, browser=True)
    assert audits == [0]
    await delete(core.store)

    assert await core.texts(ORDERS) == ["first", "last"]
    await core.advance(59_000)
    assert (audits, losses(core)) == ([0], [])

    await check_written_off(core, "queue://orders")
    assert audits == [0, 60_100]


@pytest.mark.parametrize("crash", [False, True])
async def test_a_trim_waits_for_the_audit_that_a_log_with_gaps_is_owed(start, crash):
    core = await start(default_policy=Policy(dead_letters=DeadLetterPolicy(discard=True)))
    await subscribe_and_leave(core, None)
    audits = count_audits(core)
    await core.connect().send(NEWS, "first", "sound", "last")
    await core.connect().send(NEWS, "expires", ttl_ms=1)
    await core.advance(5_000)
    assert len(audits) == 1
    await delete(core.store)

    assert await core.texts(NEWS, "c0", name="s") == ["first", "last"]
    if crash:
        await core.restart(crash=True)

    await check_written_off(core, "topic://news")


async def test_the_schedule_is_audited_while_it_holds_anything(core):
    await core.connect().send(ORDERS, "sound", properties=LATER)
    await core.restart()
    audits = count_audits(core)
    await core.advance(1_000)
    await delete(core.store)

    await core.advance(200_000)

    assert (audits, losses(core)) == ([100, 60_100], [("the schedule", 1)])


@pytest.mark.parametrize("browser", [False, True])
async def test_damage_that_a_read_finds_stops_the_broker_and_is_not_tried_again(core, browser):
    await core.connect().send(ORDERS, *THREE)
    await delete(core.store)

    async def hidden(log_id):
        raise StoreDamaged("An index hides rows.")

    core.store.audit = hidden
    receiver, _ = core.connect().open(ORDERS, browser=browser)

    with pytest.raises(StoreDamaged):
        await core.broker.wait_failed()
    assert receiver.take() == []
