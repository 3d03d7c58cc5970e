"""A failover client repeats a send whose answer it never got. It is stored once."""

import pytest

from mantou.core.address import queue
from mantou.core.errors import ClientIdInUse, StoreError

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
