"""The one way out: hand each message of some logs to one member.

A queue and a durable subscription are each one of these. They differ in their `AckState`, and in
how many members they admit. No method awaits, so nobody sees a message between two states.
"""

from collections.abc import Iterable
from functools import partial
from itertools import groupby
from operator import attrgetter

from mantou.core.delivery import isolation
from mantou.core.delivery.affinity import Affinity
from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.context import DeliveryContext
from mantou.core.delivery.declined import Declined
from mantou.core.delivery.members import Member, MemberHost, Pool, order_of
from mantou.core.delivery.roster import Offer, Roster, pool_key, precedes
from mantou.core.delivery.source import SourceOwner
from mantou.core.model.message import GROUPED, Exposure
from mantou.core.persistence.ack_state import AckState
from mantou.core.persistence.due_sweep import DueSweep
from mantou.core.persistence.formats import variant
from mantou.core.persistence.log import Follower, Log, Message, MessageRef
from mantou.core.persistence.reader import Filter, Reader
from mantou.core.persistence.states import State
from mantou.core.persistence.store_loop import Saveable


class ConsumerGroup(MemberHost):
    def __init__(self, context: DeliveryContext, owner: SourceOwner, sweep: DueSweep) -> None:
        super().__init__(owner)
        self.sweep = sweep  # which finds its messages that come due
        self.acks: dict[Log, AckState] = {}
        self.paused = False
        self.replay_through_seq = 0  # up to here, messages have gone out before a rewind
        self._context = context
        self._special = 0  # the flags that need a second look
        self._large_bytes = context.pages.large.from_bytes  # and from this size
        self._roster: Roster | None = None  # while it has members
        self._affinity: Affinity | None = None  # and once they have met a message group
        self._declined: Declined | None = None  # or have declined a message

    @property
    def redelivers(self) -> bool:
        return True

    @property
    def has_members(self) -> bool:
        return self._roster is not None

    @property
    def consumers(self) -> list[Consumer]:
        return [] if self._roster is None else list(self._roster.members)

    def acks_of(self, log: Log) -> AckState | None:
        return self.acks.get(log)

    def add_log(self, acks: AckState) -> None:
        self.acks[acks.log] = acks
        if self._roster is not None:
            for pool in self._roster.pools.values():
                acks.follow(pool.reader)

    def drop_log(self, log: Log) -> None:
        if (acks := self.acks.pop(log, None)) is not None:
            for pool in self._pools():
                pool.reader.unfollow(log)
            acks.drop()
            if self._roster is not None:  # The other logs may have waited for a read of this one.
                self._roster.returned.pop(acks, None)
                self._context.runtime.defer(self.dispatch)

    def add_member(self, consumer: Consumer, accepts: Filter | None) -> None:
        """`accepts` must be the same for all that have the same selector."""
        roster = self._roster = self._roster or Roster()
        self._special = GROUPED if self.owner.is_shared else 0
        pool = roster.pools.get(key := pool_key(consumer))
        if pool is None:
            pool = Pool(key, Reader(self._context.pages, accepts, partial(self._on_page, key)))
            pool.reader.prepare = partial(roster.touch, pool)
            roster.add_pool(pool, consumer)
            for acks in self.acks.values():
                acks.follow(pool.reader)
        member = consumer.memberships[self] = roster.add(self, consumer, pool)
        if self._affinity is not None:
            if roster.exclusive is member:
                self._affinity.end_displaced()
            if roster.only_pool is None:
                self._affinity.end_unowned()
        self.wake(member)

    def remove_member(self, consumer: Consumer) -> None:
        """It has given back what it had."""
        roster, affinity = self._roster, self._affinity
        assert roster is not None
        member = roster.members[consumer]
        was_exclusive = roster.exclusive is member
        if self._declined is not None:
            self._declined.forget_member(member)
        if affinity is not None:
            affinity.forget(member)
            if len(roster.members) == 1:
                affinity.end_unowned()
        roster.remove(member)
        consumer.leave(self)
        if not member.pool.size:
            self._unfollow(member.pool)
            member.pool.reader.close()
        if not roster.members:
            self._roster = self._affinity = self._declined = None
            for acks in self.acks.values():
                acks.drop_mark()
        elif was_exclusive:
            if affinity is not None:
                affinity.end_displaced()
            self.open_to_all()
            self.dispatch()
        else:
            self._deliver_all()

    def offer(self, message: Message) -> None:
        """Take a log's new tail."""
        roster = self._roster
        if roster is None or self._pass_straight_on(roster, message):
            return
        for pool in roster.interested_in(message):
            cursor = pool.reader.cursors[message.log]
            if cursor.live:
                cursor.offer(message)
                roster.touch(pool)
        self._deliver_all()

    def wake(self, member: Member) -> None:
        if self._roster is not None and member.has_credit():
            member.pool.line_up(member)
            self._roster.touch(member.pool)
            if self._affinity is not None:
                self._affinity.wake(member)
            if self._declined is not None:
                self._declined.wake(member)
            self._deliver_all()

    def decline(self, member: Member, ref: MessageRef, has_failed: bool) -> bool:
        assert self._roster is not None
        if self.state(ref) is State.GONE:  # by a purge or a rewind, so its answer is ignored
            return True
        self._declined = self._declined or Declined(self._context, self, self._roster)
        return self._declined.add(member, ref, has_failed)

    def unpark(self, refs: list[MessageRef]) -> None:
        """These are about to be taken, so those that are parked become READY."""
        if self._declined is not None:
            self._declined.recall(refs)

    def dispatch(self) -> None:
        """Deliver what can be, after a change that may concern every member."""
        if self._roster is not None:
            for pool in self._roster.pools.values():
                self._roster.touch(pool)
            if self._declined is not None:
                self._declined.wake_all()
            self._deliver_all()

    def is_busy_for(self, member: Member) -> bool:
        roster = self._roster
        assert roster is not None
        if self.paused or roster.blocked or roster.exclusive not in (None, member):
            return False
        if self._declined is not None and self._declined.has_parked_for(member):
            return True
        reader = member.pool.reader
        return len(roster.returned) > 0 or reader.peek() is not None or len(reader.heap) > 0

    def take(self, message: Message, state: State) -> None:
        """Hide a READY message from every reader, until it is settled or released."""
        ref = message.ref
        self.acks[ref.log].take(ref, state)
        if self._roster is not None:
            pools = self._roster.interested_in(message)
            self._roster.note_taken(ref.seq, pools)
            for pool in pools:
                pool.reader.cursors[ref.log].remove(ref.seq)

    def cursors_for(self, message: Message) -> list[Follower]:
        """Those that may want a message."""
        pools = () if self._roster is None else self._roster.interested_in(message)
        return [pool.reader.cursors[message.log] for pool in pools]

    def take_unread(self, ref: MessageRef, state: State) -> None:
        """As `take` without the message, at the cost of a visit to each pool."""
        self.acks[ref.log].take(ref, state)
        self._pass_over(ref)

    def take_reserved(self, refs: list[MessageRef]) -> list[Message]:
        """Return those of these that are RESERVED. They are then MOVING."""
        self.unpark(refs)
        messages = [] if self._affinity is None else self._affinity.withdraw(refs)
        self.change([message.ref for message in messages], State.MOVING)
        if self._roster is not None and self._roster.blocked:
            self._context.runtime.defer(self._deliver_all)
        return messages

    def give_up(self, refs: list[MessageRef]) -> None:
        """No member's answer will finish these, so their message groups do not wait for one."""
        if self._affinity is not None:
            self._affinity.take_back(refs)

    def recall_reserved(self) -> None:
        if self._affinity is not None:
            self._affinity.recall_all()
        if self._declined is not None:
            self._declined.recall()

    def state(self, ref: MessageRef) -> State:
        acks = self.acks.get(ref.log)
        return State.GONE if acks is None else acks.state(ref)

    def change(self, refs: list[MessageRef], state: State) -> None:
        for ref in refs:
            if (acks := self.acks.get(ref.log)) is not None:
                acks.change(ref, state)

    def delay(self, refs: list[MessageRef], delay_ms: int) -> None:
        """These could not be moved. They are READY after a while, unless something takes them."""

        def release() -> None:
            self.release([ref for ref in refs if self.state(ref) is State.DELAYED], Exposure.UNSEEN)

        self.change(refs, State.DELAYED)
        self._context.clock.call_later(delay_ms, release)

    def settle(self, refs: list[MessageRef]) -> None:
        if self._affinity is not None:
            self._affinity.take_back([ref for ref in refs if not self._is_superseded(ref)])
        if self._roster is not None:
            self._roster.note_finished(refs)
        if self._declined is not None:
            self._declined.forget([ref for ref in refs if not self._is_superseded(ref)])
        for log, run in _by_log(refs):
            if (acks := self.acks.get(log)) is not None:
                count = acks.finish(run)
                self.owner.count_dequeued(count)
                if log.owner is not self.owner:
                    log.owner.dequeued += count

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        acks = self.acks.get(ref.log)
        return [] if acks is None else acks.stage_removal(ref)

    def release(
        self, refs: list[MessageRef], exposure: Exposure, survived_ms: int | None = None
    ) -> None:
        if self._affinity is not None:
            self._affinity.take_back([ref for ref in refs if not self._is_superseded(ref)])
        returned = []
        for ref in refs:
            log, acks = ref.log, self.acks.get(ref.log)
            if acks is not None and acks.change(ref, State.READY):
                if exposure is not Exposure.UNSEEN:
                    acks.count_delivery(ref, exposure, survived_ms)
                if log.has_due or not log.durable:
                    self.sweep.watch(log, 1)
                returned.append(ref)
        self.rewind(returned)
        if self._roster is not None and len(returned) < len(refs):
            self._roster.note_finished(refs)

    def count_seen(self, refs: list[MessageRef]) -> None:
        for ref in refs:
            if self.state(ref) not in (State.READY, State.GONE):
                self.acks[ref.log].count_delivery(ref, Exposure.SEEN, None)

    def reclaim(self, ref: MessageRef) -> MessageRef | None:
        acks = self.acks.get(ref.log)
        found = None if acks is None else acks.reclaim(ref)
        if found is not None:
            self._pass_over(found)
        return found

    def rewind(self, refs: list[MessageRef]) -> None:
        """Have the readers give these again."""
        roster = self._roster
        if roster is None:
            return
        roster.to_reread.update(dict.fromkeys(roster.wanting_back(refs)))
        for ref in refs:
            if (acks := self.acks.get(ref.log)) is not None:
                earliest = roster.returned.get(acks)
                if earliest is None or ref.seq < earliest.seq:
                    roster.returned[acks] = ref
        # A closing consumer may return several runs, and all must be back before any goes out.
        self._context.runtime.defer(self._deliver_all)

    def open_to_all(self) -> None:
        """Several messages become available at once, and each pool has to read them first."""
        if self._roster is not None:
            for pool in self._roster.pools.values():
                self._roster.wait_for(pool)

    def stop_reading(self) -> None:
        """So that positions can be moved. Call `read_again` before anything else happens."""
        self.recall_reserved()
        if self._roster is not None:
            self._roster.returned.clear()
        for pool in self._pools():
            self._unfollow(pool)

    def read_again(self) -> None:
        for pool in self._pools():
            for acks in self.acks.values():
                acks.follow(pool.reader)
        self._context.runtime.defer(self.dispatch)

    def may_go_to(self, member: Member, ref: MessageRef) -> bool:
        """If not, the member has no credit now, so the next in turn is asked."""
        suspects = self.acks[ref.log].suspects
        return suspects is None or isolation.may_go_to(member.consumer, suspects, ref.seq)

    def reserve(self, message: Message) -> Message:
        """Take a READY message for the owner of its group, and return what is to be kept."""
        if message.seq <= self.replay_through_seq:
            message = self.owner.reissued(message)
        self.take(message, State.RESERVED)
        return message

    def serve(self, member: Member, message: Message, *, first_in_group: bool = False) -> None:
        """Deliver a message that is READY or RESERVED."""
        assert self._roster is not None
        if message.seq <= self.replay_through_seq:
            message = self.owner.replayed(message)
        self.take(message, State.IN_FLIGHT)
        if first_in_group:
            format, faults = self._context.format, self._context.runtime.faults
            message = variant(format, faults, message, message.seq, first_in_group=True)
        self._roster.count_turn(member)
        self._hand_over(member, message, self.acks[message.log].redeliveries(message.ref))

    def _is_superseded(self, ref: MessageRef) -> bool:
        """Whether it was handed out before a rewind, and again since."""
        acks = self.acks.get(ref.log)
        return acks is not None and acks.is_superseded(ref)

    def _pools(self) -> Iterable[Pool]:
        return () if self._roster is None else self._roster.pools.values()

    def _unfollow(self, pool: Pool) -> None:
        for log in pool.reader.cursors:
            self.acks[log].unfollow()
        pool.reader.unfollow_all()

    def _pass_over(self, ref: MessageRef) -> None:
        for pool in self._pools():
            pool.reader.cursors[ref.log].pass_over(ref.seq)

    def _on_page(self, key: tuple[str, str]) -> None:
        if self._roster is not None and (pool := self._roster.pools.get(key)) is not None:
            while pool.reader.missing:
                self.owner.lose(pool.reader.missing.pop())
            self._roster.touch(pool)
            self._deliver_all()

    def _pass_straight_on(self, roster: Roster, message: Message) -> bool:
        """The usual case, made short: nothing is waiting, and the next member has credit."""
        pool = roster.only_pool
        if (
            pool is None
            or pool.reader.heap
            or message.due_ms
            or self._is_special(message)
            or self.paused
            or roster.returned
        ):
            return False
        ref, member = message.ref, roster.only_member or roster.taker(pool)
        acks = self.acks[ref.log]
        if member is None or member.consumer.credit <= 0 or ref.ordinal > acks.renew_at:
            return False
        accepts = pool.reader.filter
        if accepts is None or ref.log.is_private or accepts(message):
            acks.take_new(ref)
            roster.count_turn(member)
            self._hand_over(member, message, 0)
        return True

    def _deliver_all(self) -> None:
        """Deliver for as long as a message and a member that wants it are both at hand."""
        roster = self._roster
        if roster is None:
            return
        if roster.blocked:
            self._unblock(roster)
        if self.paused:
            return
        expired: list[Message] = []
        while (offer := self._next_offer(roster)) is not None:
            member, message = offer
            if self._deliver_run(roster, member, message):
                continue
            if self._has_expired(message):
                is_passed = self._pass_expired(message, expired)
            else:
                is_passed = self._deliver(roster, member, message)
            if not is_passed:
                member.pool.stalled_at = order_of(message)
            elif roster.blocked:  # That may have made room.
                self._context.runtime.defer(self._deliver_all)
        if expired:
            self.owner.expire(expired)

    def _unblock(self, roster: Roster) -> None:
        """Let blocked pools try again, unless one would read a large message only to stop at it."""
        assert self._affinity is not None
        for pool, (group, ref) in list(roster.blocked.items()):
            cursor = pool.reader.cursors.get(ref.log)
            is_unread = cursor is not None and not cursor.ready and self.acks[ref.log].is_ready(ref)
            if not (is_unread and self._affinity.still_blocks(group)):
                del roster.blocked[pool]
                if pool.size:
                    roster.touch(pool)

    def _reread(self, roster: Roster) -> bool:
        """Go back for what was returned. That waits, and is done once, while nobody has credit."""
        if roster.only_pool is not None and roster.taker(roster.only_pool) is None:
            return False
        pools = [pool for pool in roster.to_reread if pool.size]
        returned, roster.returned, roster.to_reread = roster.returned, {}, {}
        for pool in pools:
            for acks, earliest in returned.items():
                # One that is still on its way through a backlog is not waited for.
                if pool.reader.cursors[acks.log].next_position().seq >= earliest.seq:
                    roster.wait_for(pool)
                acks.reread(pool.reader, earliest)
            roster.touch(pool)
        return True

    def _next_offer(self, roster: Roster) -> Offer | None:
        if roster.returned and not self._reread(roster):
            return None
        best = roster.first_offer()
        reserved = [] if self._affinity is None else self._affinity.offers()
        for offer in reserved:
            # Behind the message at which its pool stalls, there may be earlier ones of this group.
            stalled_at = offer[0].pool.stalled_at
            is_behind = stalled_at is not None and stalled_at <= order_of(offer[1])
            if not is_behind and (best is None or precedes(offer, best)):
                best = offer
        if best is None or roster.must_wait(order_of(best[1]), [m.pool for m, _ in reserved]):
            return None
        return best

    def _deliver_run(self, roster: Roster, member: Member, first: Message) -> bool:
        """Deliver a stretch of one log that needs no second look, as in catching up."""
        reader, consumer = member.pool.reader, member.consumer
        if len(roster.members) > 1 or len(reader.heap) != 1 or self._affinity is not None:
            return False
        acks, ready = self.acks[first.log], reader.cursors[first.log].ready
        if first.seq <= self.replay_through_seq or not acks.is_plain_from(first.ref):
            return False
        if self._declined is not None and self._declined.by_seq:
            return False
        renew_at, before = acks.renew_at, consumer.dispatched
        while ready and consumer.credit > 0:
            seq, message = ready.popitem(last=False)
            if message.due_ms or message.ref.ordinal > renew_at or self._is_special(message):
                ready[seq] = message
                ready.move_to_end(seq, last=False)
                break
            acks.take_new(message.ref)
            self._hand_over(member, message, 0)
        return consumer.dispatched > before

    def _is_special(self, message: Message) -> bool:
        return message.flags & self._special != 0 or message.ref.size >= self._large_bytes

    def _has_expired(self, message: Message) -> bool:
        """One that is read again by name may be hidden, since it expired for others."""
        if message.due_ms and message.due_ms <= self._context.clock.now_ms():
            return True
        return message.log.is_gone(message.seq)

    def _pass_expired(self, message: Message, expired: list[Message]) -> bool:
        if not self.owner.may_expire(message.ref, len(expired)):
            return False
        if self._affinity is not None:
            self._affinity.unreserve(message)
        self.take(message, State.MOVING)
        expired.append(message)
        return True

    def _deliver(self, roster: Roster, member: Member, message: Message) -> bool:
        """Return False if the member's pool has to wait."""
        ref = message.ref
        acks = self.acks[ref.log]
        if ref.ordinal > acks.renew_at:
            was_asked_for = acks.is_mark_asked_for(ref.ordinal)
            if not acks.may_dispatch(ref.ordinal):
                if not was_asked_for:
                    self._mark_ahead(member.pool.reader)
                return False
        if self._declined is not None and ref.seq in self._declined.by_seq:
            self._declined.deliver(member, message)
        elif message.flags & self._special:
            self._affinity = self._affinity or Affinity(self._context, self, roster)
            if (blocker := self._affinity.deliver(member, message)) is not None:
                roster.blocked[member.pool] = blocker, ref
                return False
        elif self.may_go_to(member, ref):
            self.serve(member, message)
        return True

    def _mark_ahead(self, reader: Reader) -> None:
        """Let the commit that one log waits for store the marks of those that come next too."""
        if len(reader.heap) > 1:
            for cursor in reader.first(self._context.pages.sizes.mark_headroom // 2):
                acks, ordinal = self.acks[cursor.log], cursor.next_position().ordinal + 1
                if ordinal > acks.renew_at:
                    acks.may_dispatch(ordinal)

    def _hand_over(self, member: Member, message: Message, redeliveries: int) -> None:
        if message.log.owner is not self.owner:
            self.owner.dispatched += 1
        member.consumer.deliver(message, redeliveries)


def _by_log(refs: list[MessageRef]) -> Iterable[tuple[Log, list[MessageRef]]]:
    for ref in refs:
        if ref.log is not refs[0].log:
            return [(log, list(run)) for log, run in groupby(refs, attrgetter("log"))]
    return ((refs[0].log, refs),) if refs else ()
