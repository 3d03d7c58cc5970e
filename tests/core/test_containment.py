"""A fault in one message or one background step goes no further."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.errors import StoreError
from mantou.wire.encodings import Encodings
from tests.core.harness import Harness

ORDERS, NEWS, DLQ = queue("orders"), topic("news"), queue("ActiveMQ.DLQ")


@pytest.fixture
async def core():
    """Unlike the usual one, it may log faults."""
    core = await Harness().start()
    yield core
    await core.stop(crash=True)


class FussyFormat:
    def __init__(self, limits):
        self.unfit = None
        self._format = Encodings(limits)

    def __getattr__(self, name):
        return getattr(self._format, name)

    def build(self, content):
        if content.body.read() == self.unfit is not None:
            raise OverflowError("It does not fit.")
        return self._format.build(content)


@pytest.fixture(autouse=True)
def fussy_format(monkeypatch):
    monkeypatch.setattr(Harness, "format_type", FussyFormat)


def fail_to_build(core, text):
    """Have the format raise for each copy of the message with this text."""
    format = core.broker.format
    format.unfit = text
    return lambda: setattr(format, "unfit", None)


async def test_a_message_that_cannot_be_written_is_dead_lettered_and_the_rest_go_on(core):
    def choke(delivery):
        if delivery.text == "odd":
            raise ValueError("It cannot be rendered.")

    receiver = await core.connect().subscribe(ORDERS, on_delivery=choke, prefetch=1)
    await core.connect().send(ORDERS, "odd", "plain")
    await core.settle()

    assert (receiver.texts()[-1], await core.texts(DLQ)) == ("plain", ["odd"])
    assert core.broker.faults.count == 1


async def test_a_grouped_message_that_cannot_be_flagged_is_delivered_as_it_is(core):
    await core.connect().send(ORDERS, "odd", "plain", group_id="g")
    fail_to_build(core, "odd")

    assert await core.texts(ORDERS) == ["odd", "plain"]


@pytest.mark.parametrize(
    ("address", "headers", "target"),
    [
        (ORDERS, {"ttl_ms": 100}, DLQ),
        (NEWS, {"ttl_ms": 100}, DLQ),
        (ORDERS, {"properties": {"AMQ_SCHEDULED_DELAY": 100}}, ORDERS),
    ],
)
async def test_a_sweep_sets_one_message_aside_and_goes_on(core, address, headers, target):
    await core.drain(NEWS, "away", name="s")
    await core.connect().send(address, "odd", "plain", **headers)
    mend = fail_to_build(core, "odd")
    await core.advance(2_000)
    assert await core.texts(target) == ["plain"]

    mend()
    await core.advance(62_000)
    assert await core.texts(target) == ["odd"]


async def test_a_read_that_fails_in_an_unforeseen_way_is_tried_again(core):
    await core.connect().send(ORDERS, "a", ttl_ms=100)
    await core.connect().send(ORDERS, "b")
    core.store.read = core.store.due = None
    receiver = await core.connect().subscribe(ORDERS)
    await core.advance(1_000)
    del core.store.read, core.store.due
    await core.advance(2_000)

    assert (receiver.texts(), await core.texts(DLQ)) == (["b"], ["a"])


async def test_a_write_that_cannot_be_made_is_refused_and_the_next_is_stored(core):
    with pytest.raises(StoreError):
        await core.broker.publisher.commit((), writes=[lambda batch: 1 / 0])
    await core.connect().send(ORDERS, "a")

    assert (await core.texts(ORDERS), core.broker.faults.count) == (["a"], 1)
