"""Send all of a message group to one member, and hand the group on without spoiling its order."""

from typing import Protocol

from mantou.core.delivery.context import DeliveryContext
from mantou.core.delivery.members import Member, Pool
from mantou.core.delivery.message_groups import MessageGroup, MessageGroups
from mantou.core.delivery.roster import Offer, Roster
from mantou.core.model.message import Exposure
from mantou.core.persistence.log import Message, MessageRef


class Engine(Protocol):
    """What this needs of its consumer group."""

    def may_go_to(self, member: Member, ref: MessageRef) -> bool: ...

    def reserve(self, message: Message) -> Message: ...

    def serve(self, member: Member, message: Message, *, first_in_group: bool = False) -> None: ...

    def release(self, refs: list[MessageRef], exposure: Exposure) -> None: ...

    def rewind(self, refs: list[MessageRef]) -> None: ...


class Affinity:
    def __init__(self, context: DeliveryContext, engine: Engine, roster: Roster) -> None:
        self._context = context
        self._engine = engine
        self._roster = roster
        self._groups = MessageGroups(context.memory)
        self._owed: dict[Member, None] = {}  # those that may have credit for what is reserved

    def offers(self) -> list[Offer]:
        """The first reserved message of each member that could take it now."""
        roster, groups = self._roster, self._groups
        offers: list[Offer] = []
        for owner in tuple(self._owed):
            reserved = groups.share_of(owner)
            if not (reserved.waiting and owner.has_credit()):
                del self._owed[owner]
            elif roster.exclusive is None or roster.exclusive is owner:
                offers.append((owner, reserved.first()))
        if groups.unowned.waiting:
            assert roster.only_pool is not None
            if (member := roster.taker(roster.only_pool)) is not None:
                offers.append((member, groups.unowned.first()))
        return offers

    def wake(self, member: Member) -> None:
        if self._groups.has_reserved(member):
            self._owed[member] = None

    def deliver(self, member: Member, message: Message) -> MessageGroup | None:
        """If the member's pool has to wait, return the group for whose owner it waits."""
        groups, sequence = self._groups, message.content.group_sequence
        group = groups.of(message)
        owner = None if group is None else group.owner
        if group is not None and owner is not None:
            # While the owner holds some of it, a change of hands would put the group out of order.
            if sequence == 1 and not group.outstanding:
                self._end([group])
                owner.count_groups(1)  # As in ActiveMQ, only a close takes it off the count.
                return None
            is_barred = self._roster.exclusive not in (None, owner)
            if not owner.has_credit() or is_barred or owner.pool is not member.pool:
                return None if self._leave_for(owner, group, message, member.pool) else group
            member = owner
        if not self._engine.may_go_to(member, message.ref):
            return None
        group = group or groups.begin(message)
        if not self.unreserve(message):
            groups.hand_out(group, message)
        if owner is None:
            self._begin(group, member, message)
        else:
            self._engine.serve(member, message)
            if sequence < 0:  # As in ActiveMQ, a message that begins a group does not close it.
                self._close(group)
        return None

    def still_blocks(self, group: MessageGroup) -> bool:
        owner = group.owner
        return owner is not None and not owner.has_credit() and self._has_its_fill(owner)

    def unreserve(self, offered: Message) -> bool:
        """Return whether it was reserved."""
        if (group := self._groups.by_message.get(offered.seq)) is not None:
            self._groups.take_first(group)
        return group is not None

    def withdraw(self, refs: list[MessageRef]) -> list[Message]:
        """Return those of these that are reserved, which the caller must then take."""
        seqs, groups = {ref.seq for ref in refs}, self._groups
        found = {group: None for seq in seqs if (group := groups.by_message.get(seq)) is not None}
        return [message for group in found for message in groups.withdraw(group, seqs)]

    def recall_all(self) -> None:
        """Make all that is reserved READY, since no client has it yet."""
        self.end_unowned()
        groups = self._groups
        self._release([m for group in groups.with_reserved() for m in groups.withdraw(group)])

    def take_back(self, refs: list[MessageRef]) -> None:
        """Their holders no longer have these."""
        if self._groups.by_message:
            self._end([group for group in self._groups.take_back(refs) if self._must_move(group)])

    def forget(self, member: Member) -> None:
        self._end(list(self._groups.share_of(member).owned))
        self._groups.forget(member)
        self._owed.pop(member, None)

    def end_unowned(self) -> None:
        self._end(list(self._groups.unowned.waiting.values()))

    def end_displaced(self) -> None:
        """The exclusive consumer has changed."""
        self._end([group for group in self._groups.owned() if self._must_move(group)])

    def _begin(self, group: MessageGroup, owner: Member, first: Message) -> None:
        self._groups.assign(group, owner)
        self._owed[owner] = None
        self._engine.serve(owner, first, first_in_group=True)
        if surplus := self._groups.surplus(self._context.settings.now.limits.max_message_groups):
            self._end([surplus])

    def _leave_for(self, owner: Member, group: MessageGroup, message: Message, pool: Pool) -> bool:
        """Let the pool pass a message of this owner's. Return False if it cannot."""
        accepts = owner.pool.reader.filter
        if owner.pool is not pool and accepts is not None and not accepts(message):
            group.refuse(message)
            pool.reader.cursors[message.log].pass_over(message.seq)
            return True
        if self._has_its_fill(owner):
            return False
        self._groups.reserve(group, self._engine.reserve(message))
        self._owed[owner] = None
        return True

    def _has_its_fill(self, owner: Member) -> bool:
        """Of reserved messages. Together they must not fill the memory that transactions need."""
        context = self._context
        is_tight = context.memory.reserved_bytes > context.settings.now.limits.max_memory_bytes // 4
        max_bytes = 0 if is_tight else context.pages.sizes.reserved_bytes
        return self._groups.share_of(owner).bytes > max_bytes

    def _close(self, group: MessageGroup) -> None:
        if group.waiting and not group.refused and self._roster.only_pool is not None:
            self._groups.assign(group, None)  # Any member takes them, so none is read again.
        else:
            self._end([group])

    def _must_move(self, group: MessageGroup) -> bool:
        """A group that has to change hands does so once its owner has finished what it has."""
        if group.owner is None:
            return False
        if self._roster.exclusive not in (None, group.owner):
            return group.outstanding == len(group.waiting)
        return group.restarts and not group.outstanding

    def _end(self, groups: list[MessageGroup]) -> None:
        """Their messages are for anybody again."""
        self._release([message for group in groups for message in self._groups.end(group)])
        if refused := [ref for group in groups for ref in group.refused.values()]:
            self._engine.rewind(refused)

    def _release(self, messages: list[Message]) -> None:
        if messages:
            self._engine.release([message.ref for message in messages], Exposure.UNSEEN)
