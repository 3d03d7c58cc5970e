"""The messages that some members of a consumer group want no more, and that are for the others.

One that is offered when none of the others can take it is *parked*: it is in flight with nobody,
so that it holds up nothing. It comes back once one of them has credit, or any member leaves.
"""

from mantou.core.delivery.members import Member
from mantou.core.delivery.roster import Roster
from mantou.core.persistence.log import Message, MessageRef


class Declined:
    def __init__(self, roster: Roster) -> None:
        self.by_seq: dict[int, frozenset[Member]] = {}
        self._roster = roster
        self._parked: dict[frozenset[Member], list[MessageRef]] = {}

    def has_equal_left(self, member: Member, seq: int) -> bool:
        """Whether another member with its selector has yet to decline the message."""
        earlier = self.by_seq.get(seq, frozenset())
        return self._roster.exclusive is None and member.pool.size > 1 + sum(
            each.pool is member.pool for each in earlier
        )

    def add(self, member: Member, seq: int) -> None:
        self.by_seq[seq] = self.by_seq.get(seq, frozenset()) | {member}

    def taker(self, next_in_turn: Member, message: Message) -> Member | None:
        """Who gets it. With None it is parked."""
        seq = message.seq
        if next_in_turn not in self.by_seq[seq]:
            return next_in_turn
        for member in self._roster.members.values() if self._roster.exclusive is None else ():
            if member not in self.by_seq[seq]:
                accepts = member.pool.reader.filter
                if not (accepts is None or message.log.is_private or accepts(message)):
                    self.add(member, seq)
                elif member.has_credit():
                    return member
        return None

    def park(self, ref: MessageRef) -> None:
        self._parked.setdefault(self.by_seq[ref.seq], []).append(ref)

    def unpark_for(self, member: Member) -> list[MessageRef]:
        if self._roster.exclusive not in (None, member):
            return []
        wanted = [members for members in self._parked if member not in members]
        return [ref for members in wanted for ref in self._parked.pop(members)]

    def forget(self, refs: list[MessageRef]) -> None:
        for ref in refs:
            self.by_seq.pop(ref.seq, None)

    def forget_member(self, member: Member) -> list[MessageRef]:
        """Return all that was parked."""
        gone = frozenset([member])
        self.by_seq = {seq: rest - gone for seq, rest in self.by_seq.items() if rest != gone}
        parked, self._parked = self._parked, {}
        return [ref for refs in parked.values() for ref in refs]
