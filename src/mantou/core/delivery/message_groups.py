"""Message groups. All of a group goes to one consumer, which keeps its order.

A message that others have to pass is RESERVED in memory, if the owner only lacks credit. If the
owner's selector refuses it, it stays in its log, and is read again once the group has ended.
"""

from collections import OrderedDict
from collections.abc import Container
from heapq import heapify, heappop, heappush

from mantou.core.delivery.members import Member, Order, order_of
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Log, Message, MessageRef
from mantou.core.persistence.memory import Memory


class MessageGroup:
    __slots__ = ("bytes", "name", "outstanding", "owner", "refused", "restarts", "waiting")

    def __init__(self, name: str) -> None:
        self.name = name
        self.owner: Member | None = None  # None: it was closed, and goes on with whoever is next
        self.outstanding = 0  # of its messages, those that are in flight or reserved
        self.waiting: list[tuple[Order, Message]] = []  # reserved, as a heap
        self.bytes = 0  # of those
        self.refused: dict[Log, MessageRef] = {}  # the earliest that the owner's selector refused
        self.restarts = False  # one that it refused has JMSXGroupSeq=1

    def refuse(self, message: Message) -> None:
        earliest = self.refused.get(message.log)
        if earliest is None or message.seq < earliest.seq:
            self.refused[message.log] = message.ref
        self.restarts |= message.content.group_sequence == 1


class Share:
    """The groups of one member, or those that wait for whoever is next."""

    __slots__ = ("_heap", "bytes", "owned", "waiting")

    def __init__(self) -> None:
        self.owned: dict[MessageGroup, None] = {}
        # Those that have reserved messages, by the order of their first.
        self.waiting: dict[Order, MessageGroup] = {}
        self.bytes = 0
        self._heap: list[Order] = []  # those keys, and some former ones

    def first(self) -> Message:
        while self._heap[0] not in self.waiting:
            heappop(self._heap)
        return self.waiting[self._heap[0]].waiting[0][1]

    def add(self, group: MessageGroup) -> None:
        if group.waiting:
            self.bytes += group.bytes
            self.waiting[group.waiting[0][0]] = group
            heappush(self._heap, group.waiting[0][0])
            if len(self._heap) > 2 * len(self.waiting):
                self._heap = list(self.waiting)
                heapify(self._heap)

    def remove(self, group: MessageGroup) -> None:
        if group.waiting:
            self.bytes -= group.bytes
            del self.waiting[group.waiting[0][0]]


class MessageGroups:
    def __init__(self, memory: Memory) -> None:
        self.by_message: dict[int, MessageGroup] = {}  # what is outstanding, by seq
        self.unowned = Share()
        self._shares: dict[Member, Share] = {}
        self._by_name: OrderedDict[str, MessageGroup] = OrderedDict()
        self._memory = memory

    def share_of(self, owner: Member | None) -> Share:
        if owner is None:
            return self.unowned
        if owner not in self._shares:
            self._shares[owner] = Share()
        return self._shares[owner]

    def has_reserved(self, member: Member) -> bool:
        return member in self._shares and len(self._shares[member].waiting) > 0

    def forget(self, member: Member) -> None:
        self._shares.pop(member, None)

    def owned(self) -> list[MessageGroup]:
        return [group for share in self._shares.values() for group in share.owned]

    def with_reserved(self) -> list[MessageGroup]:
        return [group for share in self._shares.values() for group in share.waiting.values()]

    def of(self, message: Message) -> MessageGroup | None:
        return self._by_name.get(message.content.group_id or "")

    def begin(self, message: Message) -> MessageGroup:
        name = message.content.group_id or ""
        group = self._by_name[name] = MessageGroup(name)
        return group

    def surplus(self, limit: int) -> MessageGroup | None:
        """The one that has been idle longest, if there are too many."""
        return next(iter(self._by_name.values())) if len(self._by_name) > limit else None

    def assign(self, group: MessageGroup, owner: Member | None) -> None:
        """What is reserved goes along."""
        self.share_of(group.owner).remove(group)
        if group.owner is not None:
            del self._shares[group.owner].owned[group]
            group.owner.count_groups(-1)
        group.owner = owner
        if owner is not None:
            self.share_of(owner).owned[group] = None
            owner.count_groups(1)
        self.share_of(owner).add(group)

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

    def reserve(self, group: MessageGroup, message: Message) -> None:
        self.hand_out(group, message)
        share = self.share_of(group.owner)
        share.remove(group)
        heappush(group.waiting, (order_of(message), message))
        self._count(group, message, 1)
        share.add(group)

    def take_first(self, group: MessageGroup) -> None:
        """Its first message is no longer reserved, and is still outstanding."""
        share = self.share_of(group.owner)
        share.remove(group)
        self._count(group, heappop(group.waiting)[1], -1)
        share.add(group)

    def withdraw(self, group: MessageGroup, seqs: Container[int] | None = None) -> list[Message]:
        """The same for those with these numbers, or for all."""
        share = self.share_of(group.owner)
        share.remove(group)
        taken = [message for _, message in group.waiting if seqs is None or message.seq in seqs]
        group.waiting = [each for each in group.waiting if seqs and each[1].seq not in seqs]
        heapify(group.waiting)
        for message in taken:
            self._count(group, message, -1)
        share.add(group)
        return taken

    def end(self, group: MessageGroup) -> list[Message]:
        """Forget it, and return what was reserved."""
        taken = self.withdraw(group)
        self.assign(group, None)
        del self._by_name[group.name]
        return taken

    def _count(self, group: MessageGroup, message: Message, change: int) -> None:
        size = len(message.payload) + MESSAGE_OVERHEAD_BYTES
        group.bytes += change * size
        self._memory.count_waiting(message, size, change)
