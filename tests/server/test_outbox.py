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


class Burst:
    """A fan-out to 500, in which each step is one more message and one more millisecond."""

    def __init__(self):
        self.now, self.written = 0.0, []
        self.outbox = Outbox(lambda: True, lambda: self.now)
        self.writers = [Writer(number, self.written) for number in range(500)]
        for writer in self.writers:
            self.outbox.write_in_turn(writer)

    async def go_on(self, steps):
        for _ in range(steps):
            self.now += 0.001
            for writer in self.writers:
                self.outbox.note_more(writer)
            await asyncio.sleep(0)


async def test_a_wide_fan_out_waits_for_its_burst_to_end_and_lets_others_pass():
    burst = Burst()
    await burst.go_on(10)
    burst.outbox.write_in_turn(Writer("other", burst.written))
    await burst.go_on(10)
    assert burst.written == ["other"]
    burst.now += 0.003
    async with asyncio.timeout(60):
        while len(burst.written) <= 500:
            await asyncio.sleep(0)
    assert burst.written == ["other", *range(500)]


async def test_a_burst_that_never_ends_is_written_all_the_same():
    burst = Burst()
    await burst.go_on(99)
    assert burst.written == []
    await burst.go_on(260)
    assert burst.written == [*range(500)]


async def test_a_writer_that_stands_aside_during_a_turn_is_written_to():
    burst = Burst()
    burst.writers[0].flush = lambda: burst.outbox.note_more(burst.writers[-1])
    burst.now = 10.0  # The loop was busy, so one turn takes the whole line.
    for _ in range(5):
        await asyncio.sleep(0)
    assert burst.written == [*range(1, 500)]
