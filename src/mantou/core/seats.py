"""Whose turn it is among a queue's consumers.

As in ActiveMQ: the highest priority, then the fewest message groups, then whoever was served
longest ago. A consumer that is full keeps its turn.
"""

from heapq import heapify, heappop, heappush, heapreplace
from typing import TYPE_CHECKING

from mantou.core.consumer import Consumer
from mantou.core.log import MESSAGE_OVERHEAD_BYTES
from mantou.core.message import Message
from mantou.core.reader import Reader

if TYPE_CHECKING:
    from mantou.core.queue import Queue


class Pool:
    """The consumers that have the same selector, and their reader."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.size = 0
        self.is_rereading = False  # others wait until it has found its first, or passed theirs
        # Seats that had credit. An entry may be older than its seat's turn, and is never newer.
        self.hungry: list[tuple[int, int, int, Seat]] = []

    def next_in_turn(self) -> "Seat | None":
        hungry = self.hungry
        while hungry:
            _, groups, turn, seat = hungry[0]
            if seat.consumer.credit <= 0:
                heappop(hungry)
                seat.hungry = False
            elif turn != seat.turn or groups != seat.groups:
                heapreplace(hungry, seat.entry())
            else:
                return seat
        return None

    def reorder(self) -> None:
        self.hungry[:] = [seat.entry() for _, _, _, seat in self.hungry if seat.hungry]
        heapify(self.hungry)


class Seat:
    """A consumer's place at one queue."""

    __slots__ = (
        "aside",
        "aside_bytes",
        "barred",
        "consumer",
        "exclusive",
        "groups",
        "hungry",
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
        self.groups = 0
        self.turn = turn
        self.exclusive = consumer.spec.exclusive or queue.policy.all_consumers_exclusive
        self.hungry = False
        # Its groups' messages, which others passed over: by priority and sequence those that wait
        # for its credit, and those that its selector leaves waiting until their group ends.
        self.aside: list[tuple[int, int, Message]] = []
        self.barred: list[Message] = []
        self.aside_bytes = 0

    @property
    def is_busy(self) -> bool:
        queue = self.queue
        if queue.paused or queue.blocked_by_group or queue.exclusive not in (None, self):
            return False
        return self.pool.reader.peek() is not None or bool(self.pool.reader.heap)

    def entry(self) -> "tuple[int, int, int, Seat]":
        return self.rank, self.groups, self.turn, self

    def count_groups(self, change: int) -> None:
        if self.queue.policy.use_consumer_priority:
            self.groups += change
            if change < 0 and self.hungry:
                self.pool.reorder()

    def set_aside(self, message: Message, *, is_barred: bool) -> None:
        if is_barred:
            self.barred.append(message)
        else:
            heappush(self.aside, (-message.log.priority, message.seq, message))
        self._count(message, 1)

    def take_first(self) -> Message:
        message = heappop(self.aside)[2]
        self._count(message, -1)
        return message

    def give_up(self, group: str | None = None) -> list[Message]:
        """Remove and return what is set aside, of this group or of all."""
        messages = [*(message for _, _, message in self.aside), *self.barred]
        if group is not None:
            messages = [message for message in messages if message.content.group_id == group]
        gone = set(messages)
        self.aside = [entry for entry in self.aside if entry[2] not in gone]
        heapify(self.aside)
        self.barred = [message for message in self.barred if message not in gone]
        for message in messages:
            self._count(message, -1)
        return messages

    def _count(self, message: Message, change: int) -> None:
        size = len(message.payload) + MESSAGE_OVERHEAD_BYTES
        self.aside_bytes += change * size
        self.queue.broker.memory.count_waiting(message, size, change)
