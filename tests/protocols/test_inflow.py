"""Whose turn it is among large frames, when memory is short."""

import pytest

from mantou.core.model.address import queue
from mantou.core.model.settings import MB, Limits
from mantou.protocols.inflow import UNCOUNTED_BYTES, Arrival, Inflow
from tests.core.harness import Harness


class Sender:
    def __init__(self, inflow, megabytes):
        self.inflow = inflow
        self.arrival = Arrival(self.ask)
        inflow.count(self.arrival, UNCOUNTED_BYTES + megabytes * MB)
        self.ask()

    def ask(self):
        self.is_read = self.inflow.may_go_on(self.arrival)


@pytest.fixture
async def core():
    core = await Harness(limits=Limits(max_memory_bytes=20 * MB)).start()
    yield core
    await core.stop()


async def test_beyond_half_of_the_limit_only_the_oldest_is_read(core):
    inflow = Inflow(core.broker)
    first, second = Sender(inflow, 1), Sender(inflow, 8)
    assert second.is_read
    third = Sender(inflow, 1)
    first.ask()
    assert (first.is_read, third.is_read) == (True, False)

    inflow.end(first.arrival)
    assert third.is_read


async def test_one_that_is_paused_for_another_reason_holds_up_nobody(core):
    inflow = Inflow(core.broker)
    first, second = Sender(inflow, 30), Sender(inflow, 1)
    await core.advance(1_000)
    assert not second.is_read

    inflow.step_aside(first.arrival)
    await core.advance(20)
    assert second.is_read


async def test_the_next_waits_until_the_one_before_is_stored(core):
    inflow = Inflow(core.broker)
    first, second = Sender(inflow, 21), Sender(inflow, 1)
    core.store.stall()
    core.connect().post(queue("scans"), "x" * 21 * MB)
    inflow.end(first.arrival)
    await core.advance(1_000)
    assert not second.is_read

    core.store.resume()
    await core.advance(20)
    assert second.is_read


async def test_a_large_arrival_refuses_nobodys_transaction(core):
    assert Sender(Inflow(core.broker), 30).is_read
    producer = core.connect()
    await producer.send(queue("work"), "small", transaction=producer.client.begin("t"))
    await producer.commit("t")

    assert await core.texts(queue("work")) == ["small"]
