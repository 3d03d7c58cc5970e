"""A failover client repeats a send whose answer it never got. It is stored once."""

import pytest

from mantou.core.model.access import User
from mantou.core.model.address import Address, Kind, queue
from mantou.core.model.content import Content
from mantou.core.model.errors import ClientIdInUse, StoreError
from mantou.core.model.settings import Policy

ORDERS = queue("orders")


def connect(core, *, again):
    return core.connect("me", connection_id="ID:one", fault_tolerant=True, reconnected=again)


@pytest.mark.parametrize("crash", [False, True])
async def test_a_repeated_send_is_confirmed_and_stored_once(core, crash):
    await connect(core, again=False).send(ORDERS, "a", "b")
    if crash:
        await core.restart(crash=True)
    producer = connect(core, again=True)
    await producer.send(ORDERS, "b", producer_sequence=2)
    await producer.send(ORDERS, "c", producer_sequence=3)

    assert await core.texts(ORDERS) == ["a", "b", "c"]
    assert core.broker.counters.repeated_sends == 1


@pytest.mark.parametrize("first_fails", [False, True])
async def test_a_repeat_of_a_send_in_flight_waits_for_its_outcome(core, first_fails):
    core.store.stall()
    connect(core, again=False).post(ORDERS, "a")
    await core.settle()
    repeat = connect(core, again=True).post(ORDERS, "a")
    await core.settle()
    assert not repeat.given

    if first_fails:
        core.store.refuse_next(1)
    core.store.resume()
    await core.settle()
    assert repeat.confirmed
    assert await core.texts(ORDERS) == ["a"]


async def test_a_send_that_was_refused_is_no_repeat_even_after_a_crash(core):
    producer = connect(core, again=False)
    core.store.fill_disk()
    with pytest.raises(StoreError):
        await producer.send(ORDERS, "a")
    core.store.mend()
    await producer.send(ORDERS, "b")
    await core.restart(crash=True)
    await connect(core, again=True).send(ORDERS, "a", producer_sequence=1)

    assert await core.texts(ORDERS) == ["b", "a"]


async def test_only_its_own_connection_id_takes_over_a_client_id(core):
    stale = connect(core, again=False)
    with pytest.raises(ClientIdInUse, match="already connected"):
        core.connect("me")
    assert stale.dropped_for is None

    connect(core, again=True)
    assert stale.client.closed


@pytest.mark.parametrize("other", [{"connection_id": "ID"}, {"user": User("eve")}, {}])
async def test_the_sends_of_another_connection_make_none_of_ours_a_repeat(core, other):
    details = {"connection_id": "ID:one", "fault_tolerant": True} | other
    earlier = core.connect("me", **details)
    content = Content(destination=queue("x"), producer_id="ID:one:1:1", producer_sequence=1_000)
    await core.ask(lambda done: earlier.client.send(core.broker.format.build(content), done))
    await earlier.close()
    if not other:  # The same ID by chance, as on a machine whose clock starts afresh.
        await connect(core, again=False).send(ORDERS, "first", producer_sequence=1)

    await connect(core, again=True).send(ORDERS, "mine", producer_sequence=2)
    assert (await core.texts(ORDERS))[-1] == "mine"


async def test_a_waiting_send_that_a_later_one_passed_is_no_repeat_after_a_crash(start):
    core = await start(policies=((ORDERS, Policy(max_bytes=1, full_timeout_ms=None)),))
    producer = connect(core, again=False)
    await producer.send(ORDERS, "fills it", producer_sequence=1)
    producer.post(ORDERS, "waits", producer_sequence=2)
    await producer.send(queue("other"), "passes", producer_sequence=3)
    await core.restart(crash=True, policies=())

    await connect(core, again=True).send(ORDERS, "waits", producer_sequence=2)
    assert await core.texts(ORDERS) == ["fills it", "waits"]


async def test_the_highest_sequence_may_be_refused_and_forgotten(core):
    producer, gone = connect(core, again=False), Address(Kind.TEMP_QUEUE, "gone")
    for sequence in (2**63 - 1, *range(1_024)):
        assert producer.post(gone, "refused", producer_sequence=sequence).error

    await producer.send(ORDERS, "a", producer_sequence=2_000)
