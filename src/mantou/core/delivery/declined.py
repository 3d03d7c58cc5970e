"""The messages that some members of a consumer group want no more, and that are for the others.

One that is offered when none of the others can take it is *parked*, so that it holds up nothing.
It is RESERVED, though not in memory, and is fetched once one of the others has credit.
"""

from collections import OrderedDict
from itertools import islice, takewhile
from typing import Final, Protocol

from mantou.core.delivery import affinity
from mantou.core.delivery.context import DeliveryContext
from mantou.core.delivery.members import Member
from mantou.core.delivery.roster import Roster
from mantou.core.model.errors import StoreError
from mantou.core.model.message import Exposure
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.states import State
from mantou.core.persistence.store_loop import RETRY_MS

UNDELIVERABLE: Final = (
    "java.lang.Throwable: Its consumers said that it is undeliverable to them, as Qpid JMS does "
    "beyond its maxRedeliveries."
)

Decliners = frozenset[Member]


class Engine(affinity.Engine, Protocol):
    """What this needs of its consumer group."""

    paused: bool

    def take(self, message: Message, state: State) -> None: ...


class Declined:
    def __init__(self, context: DeliveryContext, engine: Engine, roster: Roster) -> None:
        self.by_seq: dict[int, Decliners] = {}
        self._context = context
        self._engine = engine
        self._roster = roster
        self._failed: set[int] = set()
        self._members: set[Member] = set()  # that have declined any
        self._parked: dict[Decliners, OrderedDict[int, MessageRef]] = {}
        self._logs: dict[int, Log] = {}
        self._awaiting: dict[Member, int] = {}  # a fetch, and the credit that each had
        self._fetched: list[tuple[MessageRef, Message | None]] = []
        self._is_fetching = self._has_failed_to_fetch = self._may_be_stale = False

    def add(self, member: Member, ref: MessageRef, has_failed: bool) -> bool:
        """One that has failed goes on only to an equal, so that the last can dead-letter it."""
        seq = ref.seq
        has_room = seq in self.by_seq or self._has_room()
        if not has_room or (has_failed and not self._has_equal_left(member, seq)):
            return False
        self._note(member, seq)
        self._logs[seq] = ref.log
        if has_failed:
            self._failed.add(seq)
        return True

    def has_parked_for(self, member: Member) -> bool:
        return any(member not in decliners for decliners in self._parked)

    def deliver(self, next_in_turn: Member, message: Message) -> None:
        """Deliver, park or dead-letter a READY one. It has left the order of its message group."""
        engine, seq = self._engine, message.seq
        has_declined = next_in_turn in self.by_seq[seq]
        if has_declined and seq in self._failed and not self._has_equal_left(next_in_turn, seq):
            consumer, kept = next_in_turn.consumer, engine.reserve(message)
            engine.take(kept, State.IN_FLIGHT)
            consumer.client.dead_letter(consumer, [kept.ref], UNDELIVERABLE, False)
            return
        members = self._roster.members.values() if has_declined else [next_in_turn]
        eligible = filter(self._is_eligible, members)
        taker = next((each for each in eligible if self._takes(each, message)), None)
        if taker is None:
            self._park(engine.reserve(message).ref)
        elif engine.may_go_to(taker, message.ref):
            engine.serve(taker, message)

    def wake(self, member: Member) -> None:
        """What is parked for it comes first, so nothing else sees its credit during the fetch."""
        consumer = member.consumer
        if not self._is_eligible(member) or self._has_failed_to_fetch:
            return
        fetched, self._fetched = self._fetched, []
        for ref, message in fetched:
            if consumer.credit > 0:
                self._offer(member, ref, message)
        if self.has_parked_for(member) and member.has_credit():
            self._awaiting[member], consumer.credit = consumer.credit, 0
            consumer.starve(member)
            if not self._is_fetching:
                self._is_fetching = True
                self._context.runtime.spawn(self._fetch())

    def wake_all(self) -> None:
        for member in self._roster.members.values() if self._parked else ():
            self.wake(member)

    def forget(self, refs: list[MessageRef]) -> None:
        """These are finished."""
        for ref in refs:
            self._unpark(ref.seq)
            self._drop(ref.seq)

    def recall(self, refs: list[MessageRef] | None = None) -> None:
        """Make these READY if they are parked, or all that are. They may be about to go."""
        self._may_be_stale = True
        if refs is None:
            refs = [ref for parked in self._parked.values() for ref in parked.values()]
        self._release([found for ref in refs if (found := self._unpark(ref.seq)) is not None])

    def forget_member(self, member: Member) -> None:
        """What it has declined is offered afresh, and so is what may have waited for it to fail."""
        entries = self.by_seq.items() if member in self._members else ()
        own = [seq for seq, decliners in entries if member in decliners]
        self._members.discard(member)
        parked = [ref for seq in (*own, *self._failed) if (ref := self._unpark(seq)) is not None]
        for seq in own:
            if rest := self.by_seq[seq] - {member}:
                self.by_seq[seq] = rest
            else:
                self._drop(seq)
        self._release(parked)

    async def _fetch(self) -> None:
        pages = self._context.pages
        while self._awaiting:
            member = next(iter(self._awaiting))
            refs = self._first_for(member, self._awaiting.pop(member))
            try:
                messages = await pages.fetch(refs[0].log, refs) if refs else []
            except StoreError:
                self._has_failed_to_fetch = True
                self._context.clock.call_later(RETRY_MS, self._try_again)
            else:
                found = {each.seq: each for each in messages}
                self._fetched = [(ref, found.get(ref.seq)) for ref in refs]
            member.consumer.refresh()
            self._fetched = []
        self._is_fetching = False

    def _try_again(self) -> None:
        self._has_failed_to_fetch = False
        self.wake_all()

    def _first_for(self, member: Member, count: int) -> list[MessageRef]:
        parked = next((refs for each, refs in self._parked.items() if member not in each), None)
        if parked is None:
            return []
        log = next(iter(parked.values())).log
        refs = takewhile(lambda ref: ref.log is log, parked.values())
        return self._context.pages.first_page(islice(refs, count))

    def _offer(self, member: Member, ref: MessageRef, message: Message | None) -> None:
        if self._unpark(ref.seq) is None:
            return
        if message is None or 0 < message.due_ms <= self._context.clock.now_ms():
            self._release([ref])
        elif self._takes(member, message) and self._engine.may_go_to(member, ref):
            self._engine.serve(member, message)
        else:
            self._park(ref)

    def _is_eligible(self, member: Member) -> bool:
        return not self._engine.paused and self._roster.exclusive in (None, member)

    def _takes(self, member: Member, message: Message) -> bool:
        if member in self.by_seq[message.seq]:
            return False
        accepts = member.pool.reader.filter
        if not (accepts is None or message.log.is_private or accepts(message)):
            self._note(member, message.seq)
            return False
        return member.has_credit()

    def _has_equal_left(self, member: Member, seq: int) -> bool:
        """Whether another member with its selector has yet to decline the message."""
        tried = sum(each.pool is member.pool for each in {member, *self.by_seq.get(seq, ())})
        return self._roster.exclusive is None and member.pool.size > tried

    def _note(self, member: Member, seq: int) -> None:
        self._members.add(member)
        self.by_seq[seq] = self.by_seq.get(seq, frozenset()) | {member}

    def _drop(self, seq: int) -> None:
        self.by_seq.pop(seq, None)
        self._logs.pop(seq, None)
        self._failed.discard(seq)

    def _has_room(self) -> bool:
        """A purge or an expiry does not tell which of these it has removed."""
        limit = self._context.settings.now.limits.max_transaction_messages
        if len(self.by_seq) >= limit and self._may_be_stale:
            self._may_be_stale = False
            for seq, log in list(self._logs.items()):
                if seq <= log.floor_seq or log.is_gone(seq):
                    self._unpark(seq)
                    self._drop(seq)
        return len(self.by_seq) < limit

    def _park(self, ref: MessageRef) -> None:
        self._parked.setdefault(self.by_seq[ref.seq], OrderedDict())[ref.seq] = ref

    def _unpark(self, seq: int) -> MessageRef | None:
        decliners = self.by_seq.get(seq, frozenset())
        if (parked := self._parked.get(decliners)) is None:
            return None
        ref = parked.pop(seq, None)
        if not parked:
            del self._parked[decliners]
        return ref

    def _release(self, refs: list[MessageRef]) -> None:
        if refs:
            self._engine.release(refs, Exposure.UNSEEN)
