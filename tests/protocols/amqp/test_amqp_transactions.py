import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import Limits
from tests.core.harness import numbered
from tests.protocols.amqp.client import JMS, Coordinator, connect
from tests.protocols.amqp.frames import make, message

IN, OUT, DLQ = queue("in"), queue("out"), queue("ActiveMQ.DLQ")


async def begun(core, source="in"):
    session = await connect(core)
    receiver, sender = await session.receiver(source, credit=2), await session.sender("out")
    await core.connect().send(topic("in") if "topic" in source else IN, *numbered(2))
    coordinator = await session.coordinator()
    return receiver, sender, coordinator, await coordinator.declare()


async def test_a_commit_sends_and_acknowledges_together(core):
    receiver, sender, coordinator, txn_id = await begun(core)
    await receiver.answer("accepted", *receiver.take(), txn_id=txn_id)
    await sender.send("made", txn_id=txn_id)
    assert await core.texts(OUT) == []
    assert (await coordinator.discharge(txn_id)).kind == "accepted"
    await core.restart(crash=True)
    assert (await core.texts(IN), await core.texts(OUT)) == ([], ["made"])


@pytest.mark.parametrize("source", ["in", "topic://in"])
@pytest.mark.parametrize("ending", ["fail", "detach", "write"])
async def test_a_rollback_drops_the_sends_and_counts_a_delivery(core, source, ending):
    receiver, sender, coordinator, txn_id = await begun(core, source)
    await receiver.answer("accepted", *receiver.take(), txn_id=txn_id)
    await sender.send("made", txn_id=txn_id)
    if ending == "detach":
        await coordinator.detach(closed=True)
    elif ending == "fail":
        assert (await coordinator.discharge(txn_id, fail=True)).kind == "accepted"
    else:
        core.store.break_down()
        assert (await coordinator.discharge(txn_id)).error.condition == "amqp:transaction:rollback"
        core.store.mend()
        await core.advance(10_000)
    await receiver.flow(5)
    assert (receiver.counts(), await core.texts(OUT)) == ([("m0", 1), ("m1", 1)], [])


async def test_what_is_not_settled_stays_with_the_client_after_a_rollback(core):
    receiver, _, coordinator, txn_id = await begun(core)
    taken = receiver.take()
    await receiver.answer("accepted", *taken, txn_id=txn_id, settled=False)
    await coordinator.discharge(txn_id, fail=True)
    assert await core.texts(IN) == []
    txn_id = await coordinator.declare()
    await receiver.answer("accepted", taken[0], txn_id=txn_id, settled=False)
    await coordinator.discharge(txn_id)
    assert list(receiver.session.settled) == [taken[0].id]
    await receiver.detach()
    assert await core.texts(IN) == ["m1"]


async def test_other_outcomes_take_effect_at_the_commit(core):
    receiver, _, coordinator, txn_id = await begun(core)
    first, second = receiver.take()
    await receiver.answer("rejected", first, txn_id=txn_id)
    await receiver.answer("released", second, txn_id=txn_id)
    assert await core.texts(IN) == []
    await coordinator.discharge(txn_id)
    assert (await core.texts(IN), await core.texts(DLQ)) == (["m1"], ["m0"])


async def test_a_commit_holds_though_the_consumer_has_detached(core):
    receiver, _, coordinator, txn_id = await begun(core)
    await receiver.answer("accepted", receiver.take()[0], txn_id=txn_id)
    await receiver.detach()
    await coordinator.discharge(txn_id)
    assert await core.texts(IN) == ["m1"]


async def test_a_refused_send_keeps_its_transaction_from_committing(core):
    _, sender, coordinator, txn_id = await begun(core)
    await sender.send("good", txn_id=txn_id)
    state = await sender.transfer(b"no message", state=make("transactional", txn_id=txn_id))
    assert (state.txn_id, state.outcome.kind) == (txn_id, "rejected")
    assert (await coordinator.discharge(txn_id)).error.condition == "amqp:transaction:rollback"
    assert await core.texts(OUT) == []


async def test_an_unknown_transaction_is_refused_wherever_it_is_named(core):
    receiver, sender, coordinator, _ = await begun(core)
    state = await sender.transfer(message("bun"), state=make("transactional", txn_id=b"x"))
    await receiver.answer("accepted", *receiver.take(), txn_id=b"x")
    errors = state.outcome.error, receiver.error, (await coordinator.discharge(b"x")).error
    assert {error.condition for error in errors} == {"amqp:transaction:unknown-id"}
    assert (await core.texts(IN), await core.texts(OUT)) == (numbered(2), [])


async def test_a_distributed_transaction_is_refused_by_name(core):
    coordinator = await (await connect(core)).coordinator()
    outcome = await coordinator.transfer(message(make("declare", global_id=b"xid")))
    assert "Distributed transactions are not supported" in outcome.error.description


def in_txn(txn_id):
    return make("transactional", txn_id=txn_id)


async def test_a_transaction_cannot_commit_without_a_send_that_was_too_large(core):
    session = await connect(core, options={"max_amqp_message_bytes": 1_000})
    sender, coordinator = await session.sender("out"), await session.coordinator()
    txn_id = await coordinator.declare()
    await sender.send("debit", txn_id=txn_id)
    await sender.transfer(message("credit" * 1_000), state=in_txn(txn_id))
    assert sender.error.condition == "amqp:link:message-size-exceeded"
    outcome = await coordinator.discharge(txn_id)
    assert (outcome.kind, await core.texts(OUT)) == ("rejected", [])


async def test_a_transaction_cannot_commit_without_a_send_that_crossed_a_detach(core):
    await core.connect().send(IN, "order")
    session = await connect(core)
    receiver, relay = await session.receiver("in"), await session.sender()
    coordinator = await session.coordinator()
    txn_id = await coordinator.declare()
    await receiver.answer("accepted", *receiver.take(), txn_id=txn_id)
    relay.post(message("a log line, with no address"), settled=True)
    relay.post(message("invoice", to="out"), state=in_txn(txn_id))
    outcome = await coordinator.discharge(txn_id)
    await receiver.detach()
    left = await core.texts(IN), await core.texts(OUT)
    assert (outcome.kind, left) == ("rejected", (["order"], []))


async def test_a_transaction_cannot_commit_with_half_a_message(core):
    session = await connect(core)
    sender, coordinator = await session.sender("out"), await session.coordinator()
    txn_id = await coordinator.declare()
    await sender.send("debit", txn_id=txn_id)
    sender.post(message("credit")[:10], state=in_txn(txn_id), more=True)
    await coordinator.discharge(txn_id)
    assert await core.texts(OUT) == []


async def test_a_commit_is_not_confirmed_while_its_rejection_is_not_stored(core):
    await core.connect().send(IN, "bad")
    session = await connect(core)
    receiver, coordinator = await session.receiver("in"), await session.coordinator()
    txn_id = await coordinator.declare()
    await receiver.answer("rejected", *receiver.take(), txn_id=txn_id)
    core.store.refuses = lambda batch: bool(batch.messages)
    outcome = await coordinator.discharge(txn_id)
    core.store.mend()
    await core.restart(crash=True)
    assert (outcome, session.client.link.is_closed, await core.texts(IN)) == (None, True, ["bad"])


async def test_a_transaction_cannot_commit_a_rejection_whose_link_has_ended(core):
    await core.connect().send(IN, "good", "bad")
    session = await connect(core)
    receiver, coordinator = await session.receiver("in"), await session.coordinator()
    txn_id = await coordinator.declare()
    good, bad = receiver.take()
    await receiver.answer("accepted", good, txn_id=txn_id)
    await receiver.answer("rejected", bad, txn_id=txn_id)
    await receiver.detach()
    outcome = await coordinator.discharge(txn_id)
    left = await core.texts(IN), await core.texts(DLQ)
    assert (outcome.kind, left) == ("rejected", (["good", "bad"], []))


async def test_a_control_link_that_takes_no_rejection_is_detached_with_the_error(core):
    session = await connect(core)
    ends = {
        "source": make("source", outcomes=["amqp:accepted:list"]),
        "target": make("coordinator"),
    }
    coordinator = await session.attach(Coordinator, initial_delivery_count=0, **ends)
    await coordinator.discharge(b"unknown")
    assert coordinator.error is not None


async def test_every_outcome_counts_towards_a_transaction_s_limit(start):
    core = await start(limits=Limits(max_transaction_messages=2))
    receiver, _, coordinator, txn_id = await begun(core)
    for _ in range(2):
        await receiver.answer("released", *receiver.take(), txn_id=txn_id)
        await receiver.detach()
        receiver = await receiver.session.receiver("in")
    assert "max_transaction_messages" in (await coordinator.discharge(txn_id)).error.description


async def test_qpid_jms_is_told_of_a_rollback_in_the_way_that_it_understands(core):
    session = await connect(core, properties=JMS)
    sender, coordinator = await session.sender("out"), await session.coordinator()
    txn_id = await coordinator.declare()
    await sender.transfer(b"no message", state=in_txn(txn_id))
    assert (await coordinator.discharge(txn_id)).error.condition == "amqp:precondition-failed"


async def test_a_range_over_an_ended_link_and_a_live_one_does_not_commit_in_part(core):
    await core.connect().send(IN, "a")
    await core.connect().send(OUT, "b")
    session = await connect(core)
    small = await session.receiver("in", link={"max_message_size": 1_000})
    await session.receiver("out")
    coordinator = await session.coordinator()
    txn_id = await coordinator.declare()
    await core.connect().send(IN, "x" * 2_000)
    assert small.error is not None  # The detach crosses the disposition.
    state = make("transactional", txn_id=txn_id, outcome=make("accepted"))
    await session.send("disposition", role=True, first=0, last=1, settled=True, state=state)
    outcome = await coordinator.discharge(txn_id)
    await session.client.close()
    left = "a" in await core.texts(IN), "b" in await core.texts(OUT)
    assert (outcome.kind, left) == ("rejected", (True, True))


async def test_a_rejection_is_part_of_a_commit_that_a_detach_follows_at_once(core):
    await core.connect().send(IN, "good", "bad")
    session = await connect(core)
    receiver, coordinator = await session.receiver("in"), await session.coordinator()
    txn_id, (good, bad) = await coordinator.declare(), receiver.take()
    await receiver.answer("accepted", good, txn_id=txn_id)
    await receiver.answer("rejected", bad, txn_id=txn_id)
    discharge = coordinator.post(message(make("discharge", txn_id=txn_id, fail=False)))
    await receiver.detach()
    result = coordinator.outcome(discharge).kind, await core.texts(IN), await core.texts(DLQ)
    assert result == ("accepted", [], ["bad"])
