"""XA branches: prepared work is held back, across crashes, until it is decided."""

from functools import partial

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.errors import IllegalState, RolledBack, StoreError, UnknownTransaction
from mantou.core.model.settings import Limits, Policy
from mantou.core.operations import seeking
from mantou.core.sessions.xa import Xid

IN, OUT, NEWS = queue("in"), queue("out"), topic("news")
XID = Xid(1, b"global", b"branch")


async def do_work(core):
    """In one branch: take the first of two messages from a queue and a subscription, and send."""
    connection = core.connect("me")
    receivers = [await connection.subscribe(IN), await connection.subscribe(NEWS, name="s")]
    await connection.send(queue("in,topic://news"), "taken", "left")
    core.broker.branches.begin(connection.client, XID)
    branch = core.broker.branches.active(connection.client, XID)
    for receiver in receivers:
        await receiver.ack(receiver.take()[0], transaction=branch)
    await connection.send(OUT, "sent", transaction=branch)
    return connection


async def call(core, verb, **options):
    method = getattr(core.broker.branches, verb)
    await core.ask(partial(method, core.connect().client, XID, **options))


async def visible(core):
    """What is in the three places. Nothing is acknowledged."""
    connection = core.connect("me")
    found = [
        (await connection.subscribe(address, name=name)).texts()
        for address, name in [(IN, None), (NEWS, "s"), (OUT, None)]
    ]
    await connection.close()
    return found


COMMITTED = [["left"], ["left"], ["sent"]]
UNDONE = [["taken", "left"], ["taken", "left"], []]
HELD_BACK = [["left"], ["left"], []]


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("commit", [False, True])
async def test_a_prepared_branch_waits_for_its_decision(core, commit, crash):
    connection = await do_work(core)
    await call(core, "prepare")
    connection.client.close()
    for _ in range(2):
        if crash:
            await core.restart(crash=True)
        assert await visible(core) == HELD_BACK
        await core.advance(1_500)
    assert core.broker.branches.recover(core.connect().client) == [XID]

    await (call(core, "commit", one_phase=False) if commit else call(core, "rollback"))
    assert await visible(core) == (COMMITTED if commit else UNDONE)
    await core.restart(crash=True)
    assert await visible(core) == (COMMITTED if commit else UNDONE)
    assert core.broker.branches.recover(core.connect().client) == []


async def test_one_phase_commit_needs_no_prepare_and_two_phase_does(core):
    await do_work(core)
    with pytest.raises(IllegalState, match="needs it prepared"):
        await call(core, "commit", one_phase=False)
    await call(core, "commit", one_phase=True)
    await core.restart(crash=True)

    assert await visible(core) == COMMITTED


async def test_a_branch_that_is_not_prepared_ends_with_its_connection(core):
    (await do_work(core)).client.close()

    assert await visible(core) == UNDONE
    with pytest.raises(UnknownTransaction):
        await call(core, "prepare")


async def test_a_branch_that_did_nothing_is_read_only(core):
    client = core.connect().client
    core.broker.branches.begin(client, XID)

    assert core.broker.branches.prepare(client, XID, pytest.fail) is False
    assert list(core.broker.branches) == []


async def test_a_prepare_that_cannot_be_stored_rolls_back(core):
    connection = await do_work(core)
    core.store.break_down()
    with pytest.raises(RolledBack, match="could not be prepared"):
        await call(core, "prepare")
    core.store.mend()
    await connection.close()

    assert await visible(core) == UNDONE


async def test_a_commit_that_cannot_be_stored_stays_prepared(core):
    connection = await do_work(core)
    await call(core, "prepare")
    await connection.close()
    core.store.break_down()
    with pytest.raises(StoreError):
        await call(core, "commit", one_phase=False)
    core.store.mend()
    await core.advance(1_000)
    await core.restart(crash=True)
    assert await visible(core) == HELD_BACK

    await call(core, "commit", one_phase=False)
    assert await visible(core) == COMMITTED


async def test_a_rollback_reaches_consumers_that_came_after_the_restart(core):
    await do_work(core)
    await call(core, "prepare")
    await core.restart(crash=True)
    connection = core.connect("me")
    receivers = [await connection.subscribe(IN), await connection.subscribe(NEWS, name="s")]
    await call(core, "rollback")

    assert [receiver.texts() for receiver in receivers] == [["left", "taken"]] * 2


async def test_no_limit_and_no_full_disk_refuses_the_commit_of_a_prepared_branch(core):
    connection = await do_work(core)
    branch = core.broker.branches.active(connection.client, XID)
    await connection.send(OUT, "later", transaction=branch, properties={"AMQ_SCHEDULED_DELAY": 5})
    await call(core, "prepare")
    limits = Limits(max_scheduled_messages=0, max_store_bytes=1, max_memory_bytes=1)
    await core.restart(crash=True, limits=limits)
    assert core.broker.memory.used_bytes > len("sent" + "later")
    core.store.fill_disk()

    await call(core, "commit", one_phase=False)
    await core.advance(5)
    assert await core.texts(OUT) == ["sent", "later"]
    assert core.broker.memory.used_bytes == 0


@pytest.mark.parametrize("is_prepared_first", [True, False])
async def test_an_ack_from_before_a_rewind_claims_no_replay_after_a_crash(core, is_prepared_first):
    async def prepare(xid, delivery):
        branches.begin(connection.client, xid)
        await receiver.ack(delivery, transaction=branches.get(xid))
        await core.ask(partial(branches.prepare, connection.client, xid))

    await core.restart(default_policy=Policy(retention_ms=60_000))
    connection, branches, later = core.connect("me"), core.broker.branches, Xid(1, b"later", b"")
    receiver = await connection.subscribe(NEWS, name="s")
    await connection.send(NEWS, "a")
    [first] = receiver.take()
    if is_prepared_first:
        await prepare(XID, first)
    await seeking.seek(next(iter(core.broker.subscriptions)), branches, to_ms=0)
    await core.settle()
    if not is_prepared_first:
        await prepare(XID, first)
    await prepare(later, *receiver.take())
    await core.restart(crash=True)

    await core.ask(
        partial(core.broker.branches.commit, core.connect().client, later, one_phase=False)
    )
    await call(core, "rollback")
    assert await core.texts(NEWS, "me", name="s") == []
