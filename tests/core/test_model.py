"""Random histories: nothing lost, nothing out of order, nothing redelivered after a committed ack.

Windows and pages hold a few messages, so that short histories page and spill. A step need not
wait for the one before it, so steps land in the middle of commits and reads, and so do crashes.
For a long run on fresh histories: MANTOU_MODEL_EXAMPLES=5000 pytest tests/core/test_model.py
"""

import asyncio
import functools
import itertools
import logging
import os
from collections import Counter
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mantou.core import backlog, census, cleaner, letters, memory, progress, reader
from mantou.core.address import queue, topic
from mantou.core.message import Exposure
from mantou.core.settings import Policy
from tests.core.harness import Answer, Harness, turns
from tests.core.model import Inbox, Sent, State

QUEUES = [queue("q.plain"), queue("q.ranked")]
TOPICS = [topic("t.plain"), topic("t.ranked")]
DEAD_LETTERS = queue("ActiveMQ.DLQ")
TIME_TO_LIVE_MS = 700
LONG_RUN = int(os.environ.get("MANTOU_MODEL_EXAMPLES", 0))

choice = st.integers(0, 5)
colours = st.sampled_from([None, None, "red", "blue"])
prefetches = st.sampled_from([1, 2, 5, 100])
drafts = st.tuples(
    st.sampled_from(["red", "blue"]),
    st.sampled_from([4, 4, 9, 0]),
    st.sampled_from([True, True, False]),
    st.sampled_from([0, 0, 0, TIME_TO_LIVE_MS]),
)
# A burst: where it goes, a pattern of messages, and how often the pattern is repeated.
bursts = st.tuples(
    st.sampled_from(QUEUES + TOPICS), st.lists(drafts, min_size=1, max_size=4), st.integers(1, 4)
)


@dataclass(eq=False)
class Program:
    """One connection with one consumer."""

    connection: object
    inboxes: list
    colour: str | None
    prefetch: int
    receiver: object = None
    in_flight: dict = field(default_factory=dict)  # tag -> (inbox, debt)
    answered: list = field(default_factory=list)
    transaction: object = None
    claimed: dict = field(default_factory=dict)
    unsent: list = field(default_factory=list)
    is_committing: bool = False


def step(**strategies):
    """A rule that runs on the broker's loop, and then gives it a few turns or all that it needs."""

    def decorate(action):
        def run(self, pace, **arguments):
            self.run(action(self, **arguments))
            self.run(self.rest() if pace is None else turns(pace))

        run.__name__ = action.__name__
        return rule(pace=st.none() | st.integers(0, 6), **strategies)(run)

    return decorate


with_programs = precondition(lambda self: self.programs)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.faults = []
        self.logged = BufferingHandler(capacity=10_000)
        logging.getLogger().addHandler(self.logged)
        small = Policy(memory_bytes=1_500)
        ranked = Policy(memory_bytes=1_500, prioritized=True)
        self.core = Harness(
            default_policy=small, policies=((QUEUES[1], ranked), (TOPICS[1], ranked))
        )
        self.queues = [Inbox(address) for address in QUEUES]
        self.durables = {}
        self.plain = []
        self.programs = []
        self.unconfirmed = []
        self.rejected = Counter()
        self.numbers = itertools.count(1)
        self.run(self.core.start())
        self.run(self.connect_producers())

    def run(self, work):
        try:
            self.runner.get_loop().run_until_complete(work)
        finally:
            for fault in self.faults + [r.exc_info[1] for r in self.logged.buffer if r.exc_info]:
                raise fault

    @initialize(slowness=st.integers(0, 2), prefetch=prefetches)
    def begin_with_consumers(self, slowness, prefetch):
        """So that even a short history has something in flight."""
        self.core.store.slowness = slowness
        self.subscribe_durably(
            name="a", where=topic("t.*"), colour=None, prefetch=prefetch, redefine=False, pace=None
        )
        for address in (TOPICS[0], QUEUES[0]):
            self.publish(who=0, burst=(address, [("red", 4, True, 0)], 4), pace=None)
        self.consume_queue(where=queue("q.*"), colour=None, prefetch=prefetch, pace=None)

    @step(who=st.integers(0, 1), burst=bursts)
    async def publish(self, who, burst):
        for message in self.compose(burst):
            self.expect(message, self.producers[who])
            self.post(self.producers[who], message, then=functools.partial(self.sent, [message]))

    @step(where=st.sampled_from([*QUEUES, queue("q.*")]), colour=colours, prefetch=prefetches)
    async def consume_queue(self, where, colour, prefetch):
        inboxes = [inbox for inbox in self.queues if where.matches(inbox.address)]
        self.open(where, inboxes, colour, prefetch)

    @step(where=st.sampled_from([*TOPICS, topic("t.>")]), colour=colours, prefetch=prefetches)
    async def subscribe_plainly(self, where, colour, prefetch):
        self.plain.append(self.new_inbox(where, colour, keeps_priorities=False))
        self.open(where, self.plain[-1:], colour, prefetch)

    @step(
        name=st.sampled_from("abc"),
        where=st.sampled_from([*TOPICS, topic("t.*")]),
        colour=colours,
        prefetch=prefetches,
        redefine=st.sampled_from([False, False, False, True]),
    )
    async def subscribe_durably(self, name, where, colour, prefetch, redefine):
        self.hang_up_on(name)
        inbox = self.durables.get(name)
        if inbox and not (redefine and (inbox.address, inbox.colour) != (where, colour)):
            self.open(inbox.address, [inbox], inbox.colour, prefetch, name)
            return
        self.core.store.mend()
        inbox = self.durables[name] = self.new_inbox(where, colour)
        self.open(where, [inbox], colour, prefetch, name)
        await self.core.settle()

    @precondition(lambda self: self.durables)
    @step(which=choice)
    async def unsubscribe(self, which):
        name = pick(self.durables, which)
        self.hang_up_on(name)
        self.core.store.mend()
        connection = self.core.connect(name)
        await connection.unsubscribe(name)
        connection.client.close()
        del self.durables[name]

    @with_programs
    @step(who=choice, skip=st.integers(0, 2), count=st.integers(1, 8), confirm=st.booleans())
    async def acknowledge(self, who, skip, count, confirm):
        program = pick(self.programs, who)
        program.receiver.consumer.acknowledge(self.answer(program, skip, count))
        if confirm:
            program.connection.client.flush(self.when_stored(program))

    @with_programs
    @step(who=choice, skip=st.integers(0, 2))
    async def reject(self, who, skip):
        program = pick(self.programs, who)
        self.core.store.mend()
        tags = self.answer(program, skip, 1)
        program.receiver.consumer.reject(tags, "It went wrong.")
        inbox, debt = program.answered[-1] if tags else (None, None)
        if tags and inbox not in self.plain and debt.message.persistent:
            self.rejected[debt.message.number] += 1
        await self.core.ask(program.connection.client.flush)
        self.when_stored(program)(None)

    @with_programs
    @step(
        who=choice,
        skip=st.integers(0, 2),
        count=st.integers(1, 8),
        exposure=st.sampled_from(Exposure),
        stops=st.booleans(),
    )
    async def release(self, who, skip, count, exposure, stops):
        program = pick(self.programs, who)
        if stops:
            program.prefetch = 0
            program.receiver.consumer.set_prefetch(0)
        for tag, debt in self.give_up(program, skip, count):
            debt.was_delivered = exposure is not Exposure.UNSEEN or debt.count > 0
            program.receiver.consumer.release(tag, exposure)

    @with_programs
    @step(
        who=choice,
        skip=st.integers(0, 2),
        count=st.integers(1, 4),
        ms=st.sampled_from([0, 90, 900]),
    )
    async def hold(self, who, skip, count, ms):
        program = pick(self.programs, who)
        for tag, debt in self.give_up(program, skip, count):
            debt.held_until_ms = self.core.clock.now_ms() + ms
            self.core.broker.holds.hold(program.receiver.consumer, tag, ms, debt.count + 1)

    @with_programs
    @step(
        who=choice,
        count=st.integers(0, 5),
        burst=st.none() | bursts,
        end=st.sampled_from(["commit", "commit", "rollback", None]),
    )
    async def transact(self, who, count, burst, end):
        program = pick(self.programs, who)
        client = program.connection.client
        if program.is_committing:
            return
        program.transaction = program.transaction or client.begin("work")
        tags = list(program.in_flight)[:count]
        program.claimed.update({tag: program.in_flight.pop(tag) for tag in tags})
        program.receiver.consumer.acknowledge(tags, program.transaction)
        for message in self.compose(burst) if burst else ():
            program.unsent.append(message)
            self.post(program.connection, message, transaction=program.transaction).check()
        if end == "commit":
            self.commit(program)
        elif end == "rollback":
            self.roll_back(program)
            client.rollback("work")

    @with_programs
    @step(who=choice, cleanly=st.booleans())
    async def disconnect(self, who, cleanly):
        self.hang_up(pick(self.programs, who), cleanly=cleanly)

    @step(ms=st.sampled_from([20, 100, TIME_TO_LIVE_MS, 1_100]))
    async def pass_time(self, ms):
        until_ms = self.core.clock.elapsed_ms + ms
        while self.core.clock.fire_next(until_ms):
            await turns(3)

    @step(count=st.integers(1, 2))
    async def fail_commits(self, count):
        self.core.store.refuse_next(count)

    @step(crash=st.booleans())
    async def restart(self, crash):
        self.core.store.mend()
        if not crash:
            await self.core.advance(0)
            for program in self.programs:
                program.connection.client.set_congested(True)
        await self.core.restart(crash=crash)
        self.programs, self.plain, self.unconfirmed = [], [], []
        for inbox in self.inboxes():
            inbox.restart(crash=crash)
        await self.connect_producers()

    def teardown(self):
        try:
            if not self.faults:
                if self.core.store.batches % 2:  # Half of all histories end in a crash.
                    self.restart(crash=True, pace=None)
                self.run(self.drain_everything())
        finally:
            logging.getLogger().removeHandler(self.logged)
            self.runner.close()

    async def drain_everything(self):
        core = self.core
        core.store.mend()
        await self.check_counts()
        for program in list(self.programs):
            self.hang_up(program, cleanly=True)
        for inbox in self.queues:
            self.open(inbox.address, [inbox], None, 100)
        for name, inbox in self.durables.items():
            self.open(inbox.address, [inbox], inbox.colour, 100, name)
        await core.advance(600)
        while busy := [program for program in self.programs if program.in_flight]:
            for program in busy:
                program.receiver.consumer.acknowledge(self.answer(program, 0, 100))
            await core.settle()
        await self.rest()
        assert not [
            number
            for inbox in self.inboxes()
            for number, debt in inbox.debts.items()
            if debt.certain and debt.state is State.WAITING and not debt.message.expires_ms
        ]
        await core.advance(1_200)
        dead = await core.drain(DEAD_LETTERS)
        rejected = [d for d in dead if "wrong" in d.content.properties[letters.CAUSE]]
        assert Counter(int(delivery.text) for delivery in rejected) == self.rejected
        self.check_expiries([delivery for delivery in dead if delivery not in rejected])
        await core.advance(1_200)
        assert {d.address: d.count for d in core.broker.destinations if d.count} == {}
        assert core.store.stored_rows() == 0
        assert core.broker.memory.used_bytes == 0

    async def check_counts(self):
        """Given a moment, every figure is what a reading of the whole backlog gives."""
        await self.core.advance(10_000)
        for subscription in self.core.broker.subscriptions:
            found = [m async for m in backlog.scan([subscription]) if subscription.accepts(m)]
            hidden = [
                place
                for log in subscription.logs()
                for seq, place in subscription.progress(log).unfinished.items()
                if seq in log.gaps.hidden
            ]
            sizes = [place.size for place in [*(m.place for m in found), *hidden]]
            assert subscription.is_counted
            assert subscription.pending() == (len(sizes), sum(sizes))
        for address in TOPICS:
            if stored := self.core.broker.destinations.get(address):
                hidden = sum(len(log.gaps.hidden) for log in stored.logs.values())
                assert stored.count == len([m async for m in backlog.scan([stored])]) + hidden

    def check_expiries(self, dead):
        """A durable subscriber is named once for each message that it missed, and for no other."""
        named = Counter(
            (subscription.name, int(letter.text))
            for letter in dead
            for subscription in self.core.broker.subscriptions.addressed_by(
                letter.content, letter.content.original_destination
            )
        )
        assert set(named.values()) <= {1}
        for name, inbox in self.durables.items():
            for number, debt in inbox.debts.items():
                if debt.certain and debt.message.persistent:
                    assert ((name, number) in named) == (debt.state is State.WAITING)
            assert not any((name, number) in named for number in inbox.finished)

    async def rest(self):
        """Once the broker has nothing left to do, no consumer with room may be owed a message."""
        core = self.core
        await core.settle()
        for _ in range(100):
            if not self.starving():
                return
            if any(program.connection.client.isolations for program in self.programs):
                await core.leap(2_000)
            elif core.broker.journal.failed_commits:
                await core.advance(500)
            elif core.broker.journal._reads_are_resting:
                await core.advance(20)
        assert not self.starving()

    def starving(self):
        return [
            (program.receiver.consumer.spec, [message.number for message in due])
            for program in self.programs
            for inbox in program.inboxes
            if len(program.in_flight) < program.prefetch and not program.receiver.consumer.closed
            if (due := inbox.due(program.colour, self.core.clock.now_ms()))
        ]

    async def connect_producers(self):
        self.producers = [self.core.connect(), self.core.connect()]

    def inboxes(self):
        return [*self.queues, *self.durables.values(), *self.plain]

    def new_inbox(self, address, colour, **options):
        inbox = Inbox(address, colour, **options)
        for message in self.unconfirmed:
            inbox.offer(message, certain=False)
        return inbox

    def compose(self, burst):
        address, pattern, repeats = burst
        now_ms = self.core.clock.now_ms()
        return [
            Sent(
                next(self.numbers),
                address,
                colour,
                priority if "ranked" in address.name else 4,
                persistent,
                ttl_ms and now_ms + ttl_ms,
            )
            for colour, priority, persistent, ttl_ms in pattern * repeats
        ]

    def post(self, connection, message, **options):
        return connection.post(
            message.address,
            str(message.number),
            properties={"colour": message.colour},
            priority=message.priority,
            persistent=message.persistent,
            ttl_ms=message.expires_ms and TIME_TO_LIVE_MS,
            **options,
        )

    def expect(self, message, producer):
        message.producer, message.turn = producer, next(self.numbers)
        self.unconfirmed.append(message)
        for inbox in self.inboxes():
            inbox.offer(message)

    def sent(self, messages, error):
        for message in messages:
            self.unconfirmed.remove(message)
            message.confirmed = error is None
            for inbox in self.inboxes() if error is not None else ():
                debt = inbox.debts.pop(message.number, None)
                assert not (debt and debt.was_delivered), "a refused message was delivered"

    def open(self, address, inboxes, colour, prefetch, name=None):
        program = Program(self.core.connect(name), inboxes, colour, prefetch)
        self.programs.append(program)
        program.receiver, _ = program.connection.open(
            address,
            name=name,
            selector=colour and f"colour = '{colour}'",
            prefetch=prefetch,
            on_delivery=functools.partial(self.judge, program),
        )

    def judge(self, program, delivery):
        address = delivery.content.destination
        (inbox,) = (inbox for inbox in program.inboxes if inbox.address.matches(address))
        try:
            now_ms = self.core.clock.now_ms()
            debt = inbox.deliver(int(delivery.text), delivery.redeliveries, program.colour, now_ms)
            program.in_flight[delivery.tag] = inbox, debt
        except AssertionError as fault:  # A sink must not raise.
            self.faults.append(fault)

    def answer(self, program, skip, count):
        tags = list(program.in_flight)[skip : skip + count]
        for tag in tags:
            inbox, debt = program.in_flight.pop(tag)
            debt.state = State.ANSWERED
            program.answered.append((inbox, debt))
        return tags

    def give_up(self, program, skip, count):
        for tag in list(program.in_flight)[skip : skip + count]:
            inbox, debt = program.in_flight.pop(tag)
            debt.state = State.ANSWERED if inbox in self.plain else State.WAITING
            yield tag, debt

    def when_stored(self, program):
        answered = list(program.answered)
        return Answer(lambda error: error is None and forget(answered))

    def commit(self, program):
        messages, program.unsent = program.unsent, []
        for message in messages:
            self.expect(message, program.connection)
        for _, debt in program.claimed.values():
            debt.state = State.ANSWERED

        def finished(error):
            program.is_committing = False
            self.sent(messages, error)
            if error is None:
                forget(program.claimed.values())
                program.claimed = {}
            self.roll_back(program)

        program.is_committing = True
        program.connection.client.commit("work", Answer(finished))

    def roll_back(self, program):
        is_open = program in self.programs
        for _, debt in program.claimed.values():
            debt.state = State.IN_FLIGHT if is_open else State.WAITING
        program.in_flight = program.claimed | program.in_flight
        program.transaction, program.claimed, program.unsent = None, {}, []

    def hang_up(self, program, *, cleanly):
        self.programs.remove(program)
        self.plain = [inbox for inbox in self.plain if inbox not in program.inboxes]
        if not program.is_committing:
            self.roll_back(program)
        for _, debt in program.in_flight.values():
            if debt.state is State.IN_FLIGHT:
                debt.state = State.WAITING
        program.connection.client.close(done=self.when_stored(program) if cleanly else None)

    def hang_up_on(self, client_id):
        for program in list(self.programs):
            if program.connection.client.client_id == client_id:
                self.hang_up(program, cleanly=False)


def pick(things, index):
    return list(things)[index % len(things)]


def forget(answered):
    for inbox, debt in answered:
        inbox.debts.pop(debt.message.number, None)
        inbox.finished.add(debt.message.number)


@pytest.mark.timeout(0 if LONG_RUN else 180)
def test_every_history_keeps_the_promises(monkeypatch):
    monkeypatch.setattr(memory, "_MIN_WINDOW_BYTES", 1_500)
    monkeypatch.setattr(memory, "_MAX_WINDOW_BYTES", 1_500)
    monkeypatch.setattr(reader, "PAGE_ROWS", 3)
    monkeypatch.setattr(reader, "FILTERED_PAGE_ROWS", 2)
    monkeypatch.setattr(census, "_PAGE_ROWS", 3)
    monkeypatch.setattr(cleaner, "_PAGE_ROWS", 3)
    monkeypatch.setattr(progress, "_MARK_HEADROOM", 6)
    if LONG_RUN:
        effort = settings(max_examples=LONG_RUN, derandomize=False)
    else:  # Shrinking a failure takes minutes, so only the long run does it.
        effort = settings(max_examples=60, phases=[Phase.generate])
    run_state_machine_as_test(Machine, settings=settings(effort, stateful_step_count=60))
