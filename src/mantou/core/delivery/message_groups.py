"""A queue's message groups. All of a group goes to one consumer, which keeps its order.

A message that others have to pass is *set aside* in memory, if the owner only lacks credit. If the
owner's selector refuses it, it stays in its log, and is read again once the group has ended.
"""

from collections import OrderedDict
from collections.abc import Container
from heapq import heapify, heappop, heappush
from typing import TYPE_CHECKING

from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Log, Message, MessageRef
from mantou.core.persistence.memory import Memory

if TYPE_CHECKING:
    from mantou.core.delivery.members import Member


def order_of(message: Message) -> tuple[int, int]:
    return -message.log.priority, message.seq


class MessageGroup:
    __slots__ = ("bytes", "name", "outstanding", "owner", "refused", "restarts", "waiting")

    def __init__(self, name: str) -> None:
        self.name = name
        self.owner: Member | None = None  # None: it was closed, and goes on with whoever is next
        self.outstanding = 0  # of its messages, those that are in flight or set aside
        self.waiting: list[tuple[tuple[int, int], Message]] = []  # set aside, as a heap
        self.bytes = 0  # of those
        self.refused: dict[Log, MessageRef] = {}  # the earliest that the owner's selector refused
        self.restarts = False  # one that it refused has JMSXGroupSeq=1

    def refuse(self, message: Message) -> None:
        earliest = self.refused.get(message.log)
        if earliest is None or message.seq < earliest.seq:
            self.refused[message.log] = message.ref
        self.restarts |= message.content.group_sequence == 1


class Reserved:
    """The groups that have messages set aside for one consumer, or for whoever is next."""

    __slots__ = ("_heap", "bytes", "groups")

    def __init__(self) -> None:
        self.bytes = 0
        self.groups: dict[
            tuple[int, int], MessageGroup
        ] = {}  # by the order of their first messages
        self._heap: list[tuple[int, int]] = []  # those keys, and some former ones

    def first(self) -> Message:
        while self._heap[0] not in self.groups:
            heappop(self._heap)
        return self.groups[self._heap[0]].waiting[0][1]

    def add(self, group: MessageGroup) -> None:
        if group.waiting:
            self.bytes += group.bytes
            self.groups[group.waiting[0][0]] = group
            heappush(self._heap, group.waiting[0][0])
            if len(self._heap) > 2 * len(self.groups):
                self._heap = list(self.groups)
                heapify(self._heap)

    def remove(self, group: MessageGroup) -> None:
        if group.waiting:
            self.bytes -= group.bytes
            del self.groups[group.waiting[0][0]]


class MessageGroups:
    def __init__(self, max_groups: int, memory: Memory) -> None:
        self.by_message: dict[int, MessageGroup] = {}  # what is outstanding, by seq
        self.waiting: set[int] = set()  # of those, what is set aside
        self.unowned = Reserved()
        self._by_name: OrderedDict[str, MessageGroup] = OrderedDict()
        self._max_groups = max_groups
        self._memory = memory

    def of(self, message: Message) -> MessageGroup | None:
        return self._by_name.get(message.content.group_id or "")

    def begin(self, message: Message) -> MessageGroup:
        name = message.content.group_id or ""
        group = self._by_name[name] = MessageGroup(name)
        return group

    def surplus(self) -> MessageGroup | None:
        """The one that has been idle longest, if there are too many."""
        return next(iter(self._by_name.values())) if len(self._by_name) > self._max_groups else None

    def assign(self, group: MessageGroup, owner: "Member | None") -> None:
        """What is set aside goes along."""
        self._aside_of(group).remove(group)
        if group.owner is not None:
            group.owner.disown(group)
        group.owner = owner
        if owner is not None:
            owner.own(group)
        self._aside_of(group).add(group)

    def hand_out(self, group: MessageGroup, message: Message) -> None:
        self._by_name.move_to_end(group.name)
        self.by_message[message.seq] = group
        group.outstanding += 1

    def take_back(self, refs: list[MessageRef]) -> list[MessageGroup]:
        """The owners no longer hold these. Return their groups."""
        groups: dict[MessageGroup, None] = {}
        for ref in refs:
            if (group := self.by_message.pop(ref.seq, None)) is not None:
                group.outstanding -= 1
                groups[group] = None
        return list(groups)

    def set_aside(self, group: MessageGroup, message: Message) -> None:
        self.hand_out(group, message)
        aside = self._aside_of(group)
        aside.remove(group)
        heappush(group.waiting, (order_of(message), message))
        self._count(group, message, 1)
        aside.add(group)

    def take_first(self, group: MessageGroup) -> None:
        """Its first message is no longer set aside, and is still outstanding."""
        aside = self._aside_of(group)
        aside.remove(group)
        self._count(group, heappop(group.waiting)[1], -1)
        aside.add(group)

    def withdraw(self, group: MessageGroup, seqs: Container[int] | None = None) -> list[Message]:
        """The same for those with these numbers, or for all."""
        aside = self._aside_of(group)
        aside.remove(group)
        taken = [message for _, message in group.waiting if seqs is None or message.seq in seqs]
        group.waiting = [each for each in group.waiting if seqs and each[1].seq not in seqs]
        heapify(group.waiting)
        for message in taken:
            self._count(group, message, -1)
        aside.add(group)
        return taken

    def end(self, group: MessageGroup) -> list[Message]:
        """Forget it, and return what was set aside."""
        taken = self.withdraw(group)
        self.assign(group, None)
        del self._by_name[group.name]
        return taken

    def _aside_of(self, group: MessageGroup) -> Reserved:
        return self.unowned if group.owner is None else group.owner.aside

    def _count(self, group: MessageGroup, message: Message, change: int) -> None:
        size = len(message.payload) + MESSAGE_OVERHEAD_BYTES
        group.bytes += change * size
        if change > 0:
            self.waiting.add(message.seq)
        else:
            self.waiting.discard(message.seq)
        self._memory.count_waiting(message, size, change)
