"""Whose turn it is among a queue's consumers.

As in ActiveMQ: the highest priority, then the fewest message groups, then whoever was served
longest ago. A consumer that is full keeps its turn.
"""

from heapq import heapify, heappop, heapreplace
from typing import TYPE_CHECKING

from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.message_groups import MessageGroup, Reserved
from mantou.core.persistence.reader import Reader

if TYPE_CHECKING:
    from mantou.core.destinations.queue import Queue


class Pool:
    """The consumers that have the same selector, and their reader."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.size = 0
        self.is_rereading = False  # others wait until it has found its first, or passed theirs
        # Seats that had credit. An entry may be earlier than its seat's turn, and is later only
        # while the heap `is_stale`.
        self.hungry: list[tuple[int, int, int, Member]] = []
        self.is_stale = False

    def next_in_turn(self) -> "Member | None":
        if self.is_stale:
            self.reorder()
        hungry = self.hungry
        while hungry:
            _, groups, turn, member = hungry[0]
            if member.consumer.credit <= 0:
                heappop(hungry)
                member.hungry = False
            elif turn != member.turn or groups != member.groups:
                heapreplace(hungry, member.entry())
            else:
                return member
        return None

    def reorder(self) -> None:
        self.hungry[:] = [member.entry() for _, _, _, member in self.hungry if member.hungry]
        heapify(self.hungry)
        self.is_stale = False


class Member:
    """A consumer's place at one queue."""

    __slots__ = (
        "aside",
        "consumer",
        "exclusive",
        "groups",
        "hungry",
        "owned",
        "pool",
        "queue",
        "rank",
        "turn",
    )

    def __init__(self, queue: "Queue", consumer: Consumer, pool: Pool, turn: int) -> None:
        self.queue = queue
        self.consumer = consumer
        self.pool = pool
        self.rank = -consumer.spec.priority if queue.policy.use_consumer_priority else 0
        self.groups = 0  # that count against it
        self.turn = turn
        self.exclusive = consumer.spec.exclusive or queue.policy.all_consumers_exclusive
        self.hungry = False
        self.owned: dict[MessageGroup, None] = {}
        self.aside = Reserved()

    @property
    def is_busy(self) -> bool:
        queue = self.queue
        if queue.paused or queue.blocked_by_group or queue.exclusive not in (None, self):
            return False
        return self.pool.reader.peek() is not None or bool(self.pool.reader.heap)

    def entry(self) -> "tuple[int, int, int, Member]":
        return self.rank, self.groups, self.turn, self

    def own(self, group: MessageGroup) -> None:
        self.owned[group] = None
        self.count_groups(1)

    def disown(self, group: MessageGroup) -> None:
        del self.owned[group]
        self.count_groups(-1)

    def count_groups(self, change: int) -> None:
        if self.queue.policy.use_consumer_priority:
            self.groups += change
            if change < 0 and self.hungry:
                self.pool.is_stale = True
