"""Random histories of a queue or a shared subscription, with groups and exclusive consumers."""

import itertools
import random
from dataclasses import dataclass

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import Limits, Policy
from mantou.core.model.sizes import Sizes
from mantou.core.model.subscription_key import shared
from mantou.core.operations import seeking
from mantou.core.selector import Selector
from tests.core.harness import turns

WORK = queue("work")
TOPICS = topic("work.a"), topic("work.b")
COLOURS = ("red", "green", "blue")


@dataclass(eq=False)
class Worker:
    colours: tuple
    prefetch: int
    receiver: object = None


def selector_for(colours):
    return " OR ".join(f"JMSType = '{each}'" for each in colours)


class History:
    """Judges each delivery as it happens, and at rest looks for one that should have happened."""

    source, targets = WORK, (WORK,)

    def __init__(self, core, dice):
        self.core, self.dice = core, dice
        self.producer = core.connect()
        self.numbers = itertools.count()
        self.tastes = dice.choice([[COLOURS], [COLOURS, COLOURS[:2], COLOURS[1:], COLOURS[:1]]])
        self.exclusive_chance = dice.choice([0, 0, 0.4])
        self.workers, self.faults = [], []
        self.sent = {}  # the headers of what is unfinished, by number
        self.holders = {}  # by number
        self.owners = {}  # by group
        self.holder = self.open()

    def open(self):
        return self.core.broker.destinations.open(WORK)

    def widen(self):
        """The next consumer takes all that is left."""
        self.tastes = [COLOURS]

    def count(self):
        return self.holder.count

    async def send(self):
        dice = self.dice
        for _ in range(dice.randint(1, 8)):
            number, group = next(self.numbers), dice.choice([None, *"aaabbcde"])
            self.sent[number] = {
                "type": dice.choice(COLOURS),
                "group_id": group,
                "group_sequence": dice.choice([0] * 8 + [1, -1, -1]) if group else 0,
                "priority": dice.choice([4, 4, 4, 9]),
                "persistent": dice.random() < 0.7,
                "ttl_ms": dice.choice([0] * 9 + [500]),
            }
            self.producer.post(dice.choice(self.targets), str(number), **self.sent[number])

    async def join(self):
        if len(self.workers) < 5:
            worker = Worker(self.dice.choice(self.tastes), self.dice.choice([1, 1, 2, 5]))
            self.workers.append(worker)
            worker.receiver, _ = self.core.connect().open(
                self.source,
                selector=selector_for(worker.colours),
                prefetch=worker.prefetch,
                priority=self.dice.choice([0, 0, 5]),
                exclusive=self.dice.random() < self.exclusive_chance,
                on_delivery=lambda delivery: self.judge(worker, delivery),
            )

    async def leave(self):
        if self.workers:
            worker = self.workers.pop(self.dice.randrange(len(self.workers)))
            self.holders = {n: each for n, each in self.holders.items() if each is not worker}
            self.owners = {g: each for g, each in self.owners.items() if each is not worker}
            worker.receiver.consumer.close()

    async def acknowledge(self):
        if self.workers:
            self.finish(self.dice.choice(self.workers), self.dice.randint(1, 5))

    async def pause(self):
        self.set_paused(not self.holder.group.paused and self.dice.random() < 0.5)

    def set_paused(self, paused):
        self.holder.set_paused(paused)

    async def purge(self):
        await self.core.settle()
        self.holder.purge()
        self.sent.clear()

    async def pass_time(self):
        await self.core.advance(1_200)

    async def catch_up(self):
        """With everything acknowledged, only what no consumer may have is left."""
        self.set_paused(False)
        await self.core.advance(100)
        while self.holders:
            for worker in self.workers:
                self.finish(worker, worker.prefetch)
            await self.core.advance(100)
        member = self.holder.group._roster and self.holder.group._roster.exclusive
        for worker in self.workers:
            if member is None or member.consumer is worker.receiver.consumer:
                assert not [
                    number
                    for number, headers in self.waiting_for(worker)
                    if member or self.owners.get(headers["group_id"], worker) is worker
                ]

    def finish(self, worker, count):
        deliveries = worker.receiver.deliveries
        some, deliveries[:count] = deliveries[:count], []
        for delivery in some:
            self.sent.pop(int(delivery.text), None)
            del self.holders[int(delivery.text)]
        worker.receiver.consumer.acknowledge([delivery.tag for delivery in some])

    def waiting_for(self, worker):
        return [
            (number, headers)
            for number, headers in self.sent.items()
            if number not in self.holders
            and headers["type"] in worker.colours
            and not headers["ttl_ms"]
        ]

    def judge(self, worker, delivery):
        number, content = int(delivery.text), delivery.content
        group = content.group_id
        if number not in self.sent or number in self.holders or self.holder.group.paused:
            self.faults.append(f"{number} was not to be delivered")
        self.holders[number] = worker
        if group is None:
            return
        self.faults += [
            f"{number} overtook {other}"
            for other, headers in self.waiting_for(worker)
            if other < number
            and headers["group_id"] == group
            and headers["priority"] >= content.priority
        ]
        if not content.first_in_group and self.owners.get(group) is not worker:
            self.faults.append(f"{number} went to a consumer that does not own its group")
        self.owners[group] = worker
        if content.group_sequence < 0 and not content.first_in_group:
            del self.owners[group]


class SharedHistory(History):
    """Its members all have the subscription's selector."""

    source, targets = queue("Mantou.Shared.team.work.*"), TOPICS

    def open(self):
        self.tastes = [self.dice.choice(self.tastes)]
        selector = Selector(selector_for(self.tastes[0]), self.core.settings.limits)
        return self.core.broker.subscriptions.open(shared("team"), topic("work.*"), selector)

    def widen(self):
        pass

    def count(self):
        return self.holder.pending()[0]

    def set_paused(self, paused):
        """Only a queue can be paused."""

    async def purge(self):
        await self.core.settle()
        self.sent.clear()
        if self.dice.random() < 0.5:
            await seeking.seek(self.holder, self.core.broker.branches, to_ms=None)
            return
        destinations = self.core.broker.destinations
        for found in filter(None, map(destinations.get, TOPICS)):
            destinations.delete(found, force=True)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", [History, SharedHistory], ids=["queue", "shared"])
async def test_groups_keep_their_order_and_never_stall_the_rest(start, kind, seed):
    dice = random.Random(seed)
    core = await start(
        sizes=Sizes(
            reserved_bytes=dice.choice([0, 2_000, 100_000]),
            filtered_page_rows=3,
            few_readers=seed % 2,
            **dice.choice([{}, {}, {"large_bytes": 1, "max_outgoing_bytes": 1_000}]),
        ),
        default_policy=Policy(prioritized=True),
        limits=Limits(max_message_groups=dice.choice([3, 100])),
    )
    core.store.slowness = dice.randrange(3)
    it = kind(core, dice)
    steps = [it.send, it.acknowledge, it.join, it.leave, it.catch_up, it.pause, it.pass_time]
    for step in dice.choices([*steps, it.purge], [20, 40, 10, 5, 4, 2, 2, 1], k=150):
        await step()
        await (core.settle() if dice.random() < 0.5 else turns(dice.randrange(6)))
        assert not it.faults

    while it.workers:
        await it.leave()
    it.widen()
    await it.join()
    await it.catch_up()
    await it.pass_time()
    assert not it.faults
    assert (it.count(), core.broker.memory.reserved_bytes) == (0, 0)
