import asyncio
from types import SimpleNamespace

from mantou.server.outbox import Outbox


def writer(name, written):
    return SimpleNamespace(flush=lambda: written.append(name))


async def test_an_answer_overtakes_a_fan_out_that_is_under_way():
    written = []
    outbox = Outbox(lambda: True)
    for number in range(500):
        outbox.deliver(writer(number, written))
    await asyncio.sleep(0)
    before = len(written)
    outbox.answer(writer("answer", written))
    for _ in range(500):
        await asyncio.sleep(0)
    assert 0 < before < 500
    assert written == [*range(before), "answer", *range(before, 500)]


async def test_nothing_leaves_once_the_store_may_be_another_brokers():
    written = []
    outbox = Outbox(lambda: False)
    outbox.answer(writer("answer", written))
    outbox.deliver(writer("delivery", written))
    await asyncio.sleep(0)
    assert written == []
