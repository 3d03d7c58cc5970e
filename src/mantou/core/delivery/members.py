"""Whose turn it is among the members of a consumer group that have the same selector.

As in ActiveMQ: the highest priority, then the fewest message groups, then whoever was served
longest ago. A consumer that is full keeps its turn.
"""

from heapq import heapify, heappop, heappush, heapreplace
from typing import TypeAlias

from mantou.core.delivery.consumer import Consumer, Feed
from mantou.core.delivery.source import Source
from mantou.core.persistence.log import Message, MessageRef
from mantou.core.persistence.reader import Reader

Order: TypeAlias = tuple[int, int]


def order_of(message: Message) -> Order:
    """The order of delivery."""
    return -message.log.priority, message.seq


class MemberHost(Source):
    """A consumer group, as its members see it."""

    def wake(self, member: "Member") -> None:
        raise NotImplementedError

    def decline(self, member: "Member", ref: MessageRef, has_failed: bool) -> bool:
        raise NotImplementedError

    def is_busy_for(self, member: "Member") -> bool:
        raise NotImplementedError


class Pool:
    """The members that have the same selector, and their reader."""

    def __init__(self, key: tuple[str, str], reader: Reader) -> None:
        self.key = key
        self.reader = reader
        self.size = 0
        self.since_turn = 0
        self.stalled_at: Order | None = None  # a message that it can neither deliver nor pass
        self.stamp = 0  # of its entry among the roster's candidates
        self.is_touched = False
        # Members that had credit. An entry may be earlier than its member's turn, and is later
        # only while the heap is stale.
        self._line: list[tuple[int, int, int, Member]] = []
        self._is_stale = False

    def next_in_turn(self) -> "Member | None":
        if self._is_stale:
            self._reorder()
        line = self._line
        while line:
            _, groups, turn, member = line[0]
            if not (member.is_in_line and member.has_credit()):
                heappop(line)
                member.is_in_line = False
            elif turn != member.turn or groups != member.groups:
                heapreplace(line, member.entry())
            else:
                return member
        return None

    def line_up(self, member: "Member") -> None:
        if not member.is_in_line:
            member.is_in_line = True
            heappush(self._line, member.entry())

    def promote(self, member: "Member") -> None:
        self._is_stale |= member.is_in_line

    def remove(self, member: "Member") -> None:
        self.size -= 1
        member.is_in_line = False
        if len(self._line) > 2 * self.size:
            self._reorder()

    def _reorder(self) -> None:
        self._line = [member.entry() for _, _, _, member in self._line if member.is_in_line]
        heapify(self._line)
        self._is_stale = False


class Member(Feed):
    """A consumer's place in one consumer group."""

    def __init__(self, group: MemberHost, consumer: Consumer, pool: Pool, turn: int) -> None:
        policy = group.owner.policy
        self.consumer = consumer
        self.pool = pool
        self.rank = -consumer.spec.priority if policy.use_consumer_priority else 0
        self.groups = 0  # the message groups that count against it
        self.turn = turn
        self.is_exclusive = group.owner.is_shared and (
            consumer.spec.exclusive or policy.all_consumers_exclusive
        )
        self.is_in_line = False
        self._group = group
        self._counts_groups = policy.use_consumer_priority

    @property
    def is_busy(self) -> bool:
        return self._group.is_busy_for(self)

    def wake(self) -> None:
        self._group.wake(self)

    def decline(self, ref: MessageRef, has_failed: bool) -> bool:
        return self._group.decline(self, ref, has_failed)

    def has_credit(self) -> bool:
        """If not, it is woken once it has."""
        if self.consumer.credit > 0:
            return True
        self.consumer.starve(self)
        return False

    def entry(self) -> "tuple[int, int, int, Member]":
        return self.rank, self.groups, self.turn, self

    def count_groups(self, change: int) -> None:
        if self._counts_groups:
            self.groups += change
            if change < 0:
                self.pool.promote(self)
