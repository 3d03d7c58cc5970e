"""A consumer group's members, and which of them is offered which message next.

Members with the same selector form a pool with one reader, so a selective consumer finds its
message however deep it lies. The work for a message depends on the pools that want it, and not on
how many others there are: a pool is looked at only after it was *touched*.
"""

from collections import OrderedDict
from collections.abc import Collection
from heapq import heappop, heappush
from typing import Final

from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.members import Member, MemberHost, Order, Pool, order_of
from mantou.core.delivery.message_groups import MessageGroup
from mantou.core.persistence.ack_state import AckState
from mantou.core.persistence.log import Message, MessageRef
from mantou.core.selector.index import SelectorIndex

_BEFORE_ALL: Final = -1_000
_MAX_NOTED_POOLS: Final = 8  # for each message that is out

Offer = tuple[Member, Message]


def pool_key(consumer: Consumer) -> tuple[str, str]:
    return consumer.selector.text if consumer.selector else "", consumer.local_connection_id or ""


class Roster:
    def __init__(self) -> None:
        self.members: dict[Consumer, Member] = {}
        self.pools: dict[tuple[str, str], Pool] = {}
        self.only_pool: Pool | None = None  # the usual case, which needs none of what follows
        self.only_member: Member | None = None
        self.exclusive: Member | None = None
        self.returned: dict[AckState, MessageRef] = {}  # the earliest that is READY again
        self.to_reread: dict[Pool, None] = {}  # those that may want them
        # By a busy owner of a message group, and at which message.
        self.blocked: dict[Pool, tuple[MessageGroup, MessageRef]] = {}
        self._turn = 0
        # The exclusive members, by priority and then as they came.
        self._heirs: dict[int, OrderedDict[Member, None]] = {}
        # By seq, of messages that are out: the turn at which each went, and who else wanted it.
        self._wanted_by: dict[int, tuple[int, list[Pool]]] = {}
        self._index: SelectorIndex[Pool] = SelectorIndex()
        # The pools that may have an offer, each by a lower bound on its first message's order.
        self._candidates: list[tuple[int, int, int, Pool]] = []
        self._stamp = 0
        # Others wait until each of these has found its first message, or has passed theirs.
        self._rereading: dict[Pool, None] = {}

    def add_pool(self, pool: Pool, consumer: Consumer) -> None:
        self.pools[pool.key] = pool
        pool.since_turn = self._turn + 1
        self._index.add(pool, consumer.selector)
        self._note_pools()

    def add(self, group: MemberHost, consumer: Consumer, pool: Pool) -> Member:
        pool.size += 1
        self._turn += 1
        member = self.members[consumer] = Member(group, consumer, pool, self._turn)
        self.only_member = member if len(self.members) == 1 else None
        if member.is_exclusive:
            priority = consumer.spec.priority
            self._heirs.setdefault(priority, OrderedDict())[member] = None
            if self.exclusive is None or priority > self.exclusive.consumer.spec.priority:
                self.exclusive = member
        return member

    def remove(self, member: Member) -> None:
        del self.members[member.consumer]
        self.only_member = next(iter(self.members.values())) if len(self.members) == 1 else None
        pool = member.pool
        pool.remove(member)
        if not pool.size:
            del self.pools[pool.key]
            self._index.remove(pool)
            self._rereading.pop(pool, None)
            pool.stamp = 0
            self._note_pools()
        if member.is_exclusive:
            equals = self._heirs[member.consumer.spec.priority]
            del equals[member]
            if not equals:
                del self._heirs[member.consumer.spec.priority]
        if self.exclusive is member:
            self.exclusive = _heir(self._heirs[max(self._heirs)]) if self._heirs else None

    def interested_in(self, message: Message) -> Collection[Pool]:
        """The pools whose selectors may take it."""
        return self._index.candidates(message)

    def note_taken(self, seq: int, interested: Collection[Pool]) -> None:
        """So that only those have to read it again, should it come back."""
        if len(interested) <= _MAX_NOTED_POOLS and self.only_pool is None:
            self._wanted_by[seq] = self._turn, list(interested)

    def note_finished(self, refs: list[MessageRef]) -> None:
        if self._wanted_by:
            for ref in refs:
                self._wanted_by.pop(ref.seq, None)

    def wanting_back(self, refs: list[MessageRef]) -> Collection[Pool]:
        """The pools that may want one of these, which are READY again."""
        known = [self._wanted_by.pop(ref.seq) for ref in refs if ref.seq in self._wanted_by]
        if len(known) < len(refs):
            return self.pools.values()
        found = {pool: None for _, pools in known for pool in pools if pool.size}
        first_turn = min([turn for turn, _ in known], default=self._turn)
        for pool in reversed(self.pools.values()):
            if pool.since_turn <= first_turn:
                break
            found[pool] = None
        return found

    def taker(self, pool: Pool) -> Member | None:
        """Who would get the pool's next message."""
        member = self.exclusive
        if member is None:
            return pool.next_in_turn()
        return member if member.pool is pool and member.has_credit() else None

    def count_turn(self, member: Member) -> None:
        if member is not self.exclusive and len(self.members) > 1:
            self._turn += 1
            member.turn = self._turn

    def touch(self, pool: Pool) -> None:
        """It may have an offer now, or an earlier one."""
        pool.stalled_at = None
        if self.only_pool is None and not pool.is_touched:
            self._push(pool, _BEFORE_ALL, 0)
            pool.is_touched = True

    def wait_for(self, pool: Pool) -> None:
        """It has to read what it had passed. Otherwise the quickest reader would get it all."""
        if self.only_pool is None and pool.next_in_turn() is not None:
            self._rereading[pool] = None

    def first_offer(self) -> Offer | None:
        """The first message that a member with credit wants, and whose turn it is among those."""
        if self.only_pool is not None:
            return self._offer_of(self.only_pool)
        heap = self._candidates
        best: Offer | None = None
        tied: list[Pool] = []
        while heap and (best is None or (heap[0][0], heap[0][1]) == order_of(best[1])):
            rank, seq, stamp, pool = heappop(heap)
            if stamp != pool.stamp:
                continue
            pool.is_touched = False
            if (offer := self._offer_of(pool)) is None:
                continue
            if (order := order_of(offer[1])) != (rank, seq):
                self._push(pool, order[0], order[1])
                continue
            tied.append(pool)
            if best is None or precedes(offer, best):
                best = offer
        for pool in tied:
            self.touch(pool)
        return best

    def must_wait(self, order: Order, others: list[Pool]) -> bool:
        """Whether a pool that is rereading, or one of these, may yet find an earlier message."""
        if not (self._rereading or others):
            return False
        for pool in [*self._rereading, *others]:
            reader = pool.reader
            if pool.stalled_at is not None or (reader.heap and self.taker(pool) is None):
                continue
            if reader.peek() is not None or not reader.heap:
                self._rereading.pop(pool, None)
            else:
                cursor = reader.heap[0][3]
                if (-cursor.log.priority, cursor.lowest_seq()) <= order:
                    return True
        return False

    def _offer_of(self, pool: Pool) -> Offer | None:
        if not pool.reader.heap or pool.stalled_at is not None:
            return None
        member = self.taker(pool)
        if member is None or (cursor := pool.reader.peek()) is None:
            return None
        return member, next(iter(cursor.ready.values()))

    def _push(self, pool: Pool, rank: int, seq: int) -> None:
        self._stamp += 1
        pool.stamp = self._stamp
        heappush(self._candidates, (rank, seq, pool.stamp, pool))

    def _note_pools(self) -> None:
        former, self.only_pool = self.only_pool, None
        if len(self.pools) == 1:
            [only] = self.pools.values()
            self.only_pool, only.is_touched = only, False
            self._candidates.clear()
            self._rereading.clear()
        elif former is not None and former.size:
            self.touch(former)


def precedes(offer: Offer, other: Offer) -> bool:
    if offer[1].seq == other[1].seq:
        return offer[0].entry() < other[0].entry()
    return order_of(offer[1]) < order_of(other[1])


def _heir(equals: OrderedDict[Member, None]) -> Member:
    """The first with the fewest message groups. Only one that was displaced has any."""
    for member in equals:
        if not member.groups:
            return member
    return min(equals, key=lambda member: member.groups)
