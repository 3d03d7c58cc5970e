import asyncio

from mantou.server.outbox import Outbox


class Writer:
    def __init__(self, name, written):
        self.flush = lambda: written.append(name)
        self.write_part = self.flush


async def test_an_answer_overtakes_a_fan_out_that_is_under_way():
    written = []
    outbox = Outbox(lambda: True)
    for number in range(500):
        outbox.write_in_turn(Writer(number, written))
    await asyncio.sleep(0)
    before = len(written)
    outbox.write_now(Writer("answer", written))
    for _ in range(500):
        await asyncio.sleep(0)
    assert 0 < before < 500
    assert written == [*range(before), "answer", *range(before, 500)]


async def test_a_small_delivery_does_not_wait_behind_large_ones():
    written = []
    outbox = Outbox(lambda: True)
    for number in range(500):
        outbox.write_part_in_turn(Writer(number, written))
    outbox.write_in_turn(Writer("small", written))
    for _ in range(500):
        await asyncio.sleep(0)
    assert written == ["small", *range(500)]


async def test_nothing_leaves_once_the_store_may_be_another_brokers():
    written = []
    outbox = Outbox(lambda: False)
    outbox.write_now(Writer("answer", written))
    outbox.write_in_turn(Writer("delivery", written))
    outbox.write_part_in_turn(Writer("large", written))
    await asyncio.sleep(0)
    assert written == []
