"""Settings that are swapped apply to what already exists, since no part keeps the old ones."""

from dataclasses import replace

import pytest

from mantou.core.model.access import OpenAccess, Right
from mantou.core.model.address import queue, topic
from mantou.core.model.errors import AccessDenied, LimitExceeded
from mantou.core.model.settings import (
    CompositeDestination,
    DeadLetterPolicy,
    Forward,
    Limits,
    Policy,
)

ORDERS, COPIES, NEWS = queue("orders"), queue("copies"), topic("news")


def swap(core, access=None, **changes):
    core.broker.reconfigure(replace(core.broker.settings, **changes), access)


async def test_a_policy_applies_to_a_queue_that_is_in_use(core):
    producer = core.connect()
    await producer.send(ORDERS, "a")

    swap(core, policies=((ORDERS, Policy(max_bytes=1)),))
    with pytest.raises(LimitExceeded):
        await producer.send(ORDERS, "b")

    swap(core, policies=())
    await producer.send(ORDERS, "c")
    assert await core.texts(ORDERS) == ["a", "c"]


async def test_a_connected_subscriber_dead_letters_to_the_new_place(core):
    receiver = await core.connect("me").subscribe(NEWS, name="s")
    await core.connect().send(NEWS, "a")

    swap(core, default_policy=Policy(dead_letters=DeadLetterPolicy(shared=COPIES)))
    await receiver.reject(*receiver.take())

    assert await core.texts(COPIES) == ["a"]


async def test_a_producer_takes_the_new_route(core):
    producer = core.connect()
    await producer.send(ORDERS, "a")

    swap(core, composites=(CompositeDestination(address=ORDERS, forward_to=(Forward(COPIES),)),))
    await producer.send(ORDERS, "b")

    assert (await core.texts(ORDERS), await core.texts(COPIES)) == (["a"], ["b"])


async def test_a_producer_loses_a_right_that_it_has_used(core):
    class ReadOnly(OpenAccess):
        def allows(self, user, right, address):
            return right is Right.READ

    producer = core.connect()
    await producer.send(ORDERS, "a")

    swap(core, ReadOnly())

    with pytest.raises(AccessDenied):
        await producer.send(ORDERS, "b")


async def test_a_limit_applies_to_an_open_connection(core):
    producer = core.connect()
    await producer.send(ORDERS, "a")

    swap(core, limits=Limits(max_destinations=1))

    with pytest.raises(LimitExceeded, match="max_destinations"):
        await producer.send(COPIES, "b")


async def test_a_retention_that_ends_frees_what_it_kept(start):
    core = await start(default_policy=Policy(retention_ms=3_600_000))
    await core.connect().send(NEWS, "a")
    await core.advance(5_000)
    assert core.store.stored_rows() == 1

    swap(core, default_policy=Policy())
    await core.advance(5_000)

    assert core.store.stored_rows() == 0
