"""Hand each of a queue's messages to one consumer.

Invariant: a message is either available, or in its log's `held`. Consumers with the same selector
form a pool with one reader, so a selective consumer finds its message however deep it lies.
"""

from collections.abc import Callable, Iterable
from heapq import heappush
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Final

from mantou.core.delivery.consumer import Consumer, make_filter
from mantou.core.delivery.members import Member, Pool
from mantou.core.delivery.message_groups import MessageGroup, MessageGroups, order_of
from mantou.core.destinations.destination import Destination
from mantou.core.model.address import Address
from mantou.core.model.message import GROUPED, PERSISTENT, Exposure
from mantou.core.model.settings import MB
from mantou.core.persistence.ack_state import AckState
from mantou.core.persistence.group_commit import Saveable
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.reader import Filter, Reader

if TYPE_CHECKING:
    from mantou.core.broker import Broker

# How much may be set aside for a busy group owner, so that other groups can pass.
_MAX_SET_ASIDE_BYTES: Final = 2 * MB


class Queue(Destination):
    def __init__(self, broker: "Broker", destination_id: int, address: Address) -> None:
        super().__init__(broker, destination_id, address)
        self.sweep = broker.expiry
        self.progress: dict[Log, AckState] = {}
        self.exclusive: Member | None = None
        self.blocked_by_group = False
        self.on_settle: list[Callable[[list[MessageRef]], None]] = []
        # Deleted by a purge while a transaction or a burial had them, which has yet to end.
        self.doomed: set[int] = set()
        self._members: dict[Consumer, Member] = {}
        self._pools: dict[tuple[str, str] | None, Pool] = {}
        self._groups = MessageGroups(broker.limits.max_message_groups, broker.memory)
        self._owed: dict[Member, None] = {}  # those that may have credit for what is set aside
        self._turn = 0

    @property
    def in_flight(self) -> int:
        taken = sum(not removed for log in self.logs.values() for removed in log.held.values())
        return taken - len(self._groups.waiting)

    def is_in_flight(self, ref: MessageRef) -> bool:
        """One that only waits for the owner of its group is not."""
        return ref.log.held.get(ref.seq) is False and ref.seq not in self._groups.waiting

    def redeliveries(self, ref: MessageRef) -> int:
        return self.progress[ref.log].redeliveries(ref)

    def log_for(self, message: Message) -> Log:
        return self._log(self._can_persist and message.flags & PERSISTENT != 0, message.priority)

    def add_log(self, log_id: int, durable: bool, priority: int) -> Log:
        log = super().add_log(log_id, durable, priority)
        self.progress[log] = AckState(log_id, self, log)
        for pool in self._pools.values():
            pool.reader.follow(log.tail)
        return log

    def append(self, message: Message) -> None:
        log = message.log
        log.tail = message.ref
        self.enqueued += 1
        self.broker.counters.enqueued += 1
        if not log.durable:
            log.remember(message)
        if message.due_ms:
            self.sweep.watch(log, message.due_ms)
        if log.cursors and not self._pass_straight_on(message):
            for cursor in log.cursors:
                if cursor.live:
                    cursor.offer(message)
            self.dispatch()

    def attach(self, consumer: Consumer) -> None:
        if consumer in self._members:
            return
        key = _pool_key(consumer)
        pool = self._pools.get(key)
        if pool is None:
            accepts = self._filter(consumer)
            pool = self._pools[key] = Pool(Reader(self.broker.commits, accepts, self.dispatch))
            for log in self.logs.values():
                pool.reader.follow(MessageRef(log, 0, 0, 0))
        pool.size += 1
        self._turn += 1
        member = self._members[consumer] = Member(self, consumer, pool, self._turn)
        self.consumers[consumer] = None
        consumer.members.append(member)
        if member.exclusive and (
            self.exclusive is None or consumer.spec.priority > self.exclusive.consumer.spec.priority
        ):
            self.exclusive = member
            self._end_displaced_groups()
        if len(self._pools) > 1:
            self._end_groups(list(self._groups.unowned.groups.values()))
        self.wake(member)

    def detach(self, consumer: Consumer) -> None:
        member = self._members.pop(consumer)
        del self.consumers[consumer]
        consumer.members.remove(member)
        self._end_groups(list(member.owned))
        self._owed.pop(member, None)
        pool = member.pool
        pool.size -= 1
        if not pool.size:
            pool.reader.close()
            del self._pools[_pool_key(consumer)]
        elif member.hungry:
            member.hungry = False
            pool.reorder()
        if self.exclusive is member:
            heirs = (other for other in self._members.values() if other.exclusive)
            self.exclusive = min(heirs, key=_succession, default=None)
            self._end_displaced_groups()
            self._open_to_all()
        if not self._members:
            self._end_groups(list(self._groups.unowned.groups.values()))
            for progress in self.progress.values():
                progress.rest()
        self.dispatch()

    def wake(self, member: Member) -> None:
        """A consumer has gained credit."""
        if not member.hungry and member.consumer.credit > 0:
            member.hungry = True
            heappush(member.pool.hungry, member.entry())
        if member.aside.groups:
            self._owed[member] = None
        self.dispatch()

    def dispatch(self) -> None:
        """Deliver for as long as a message and a consumer that wants it are both at hand."""
        self.blocked_by_group = False
        if self.paused:
            return
        clock = self.broker.clock
        expired: list[Message] = []
        stalled: dict[Pool, tuple[int, int]] = {}  # and at which message
        now_ms = 0
        while (offer := self._next_offer(stalled)) is not None:
            member, message = offer
            if message.due_ms and message.due_ms <= (now_ms := now_ms or clock.now_ms()):
                if (group := self._groups.by_message.get(message.seq)) is not None:
                    self._groups.take_first(group)
                self.take(message.ref)
                expired.append(message)
            elif not self._deliver(member, message):
                stalled[member.pool] = order_of(message)
                continue
            if self.blocked_by_group:  # That may have made room.
                self.broker.defer(self.dispatch)
        if expired:
            self.broker.dead_letters.expire(self, expired)

    def take(self, ref: MessageRef) -> None:
        """Hide an available message from every reader, until it is settled or released."""
        log, seq = ref.log, ref.seq
        log.held[seq] = False
        for cursor in log.cursors:
            cursor.ready.pop(seq, None)

    def settle(self, refs: list[MessageRef]) -> None:
        if self.deleted:
            return
        if self.doomed:
            refs = self._without_doomed(refs)
        for listener in self.on_settle:
            listener(refs)
        self._take_back(refs)
        for log, run in _by_log(refs):
            self.count_dequeued(log.remove(run))  # One that was purged in flight was counted then.
            progress = self.progress[log]
            if progress.deliveries and [p for p in run if progress.forget(p.seq)]:
                progress.touch()

    def leave(self, ref: MessageRef) -> list[Saveable]:
        return [] if self.deleted or ref.seq in self.doomed else ref.log.leave(ref)

    def release(
        self, refs: list[MessageRef], exposure: Exposure, survived_ms: int | None = None
    ) -> None:
        if self.deleted:
            return
        if self.doomed:
            refs = self._without_doomed(refs)
        self._take_back(refs)
        returned = []
        for ref in refs:
            log = ref.log
            if log.held.pop(ref.seq, None) is None:  # purged
                continue
            if exposure is not Exposure.UNSEEN:
                self.progress[log].count_delivery(ref, exposure, survived_ms)
            if log.has_due or not log.durable:
                self.sweep.watch(log, 1)
            returned.append(ref)
        self._rewind(returned)

    def count_seen(self, refs: list[MessageRef]) -> None:
        for ref in refs:
            if ref.log.held.get(ref.seq) is False:
                self.progress[ref.log].count_delivery(ref, Exposure.SEEN, None)

    def reclaim(self, ref: MessageRef) -> MessageRef | None:
        log = ref.log
        # A count is dropped with its message, so having one shows that the message is still here.
        if self.deleted or ref.seq in log.held or ref.seq not in self.progress[log].deliveries:
            return None
        self.take(ref)
        return ref

    def purge(self, floors: list[MessageRef] | None = None) -> tuple[int, int]:
        """Delete every message, or those up to these positions. Those in flight go too.

        Return how many there were, and how many of them were in flight.
        """
        count, in_flight = self.count, 0
        self._recall_all()
        for floor in [log.tail for log in self.progress] if floors is None else floors:
            log, progress = floor.log, self.progress[floor.log]
            log.trim(floor)
            for seq in [seq for seq in log.held if seq <= floor.seq]:
                in_flight += not log.held.pop(seq)
            if [
                seq
                for seq in list(progress.deliveries)
                if seq <= floor.seq and progress.forget(seq)
            ]:
                progress.touch()
            for cursor in log.cursors:
                cursor.reset(floor)
        count -= self.count
        self.count_dequeued(count)
        if self.count:
            self._open_to_all()
            self.broker.defer(self.dispatch)
        return count, in_flight

    def purge_above_floor(self, refs: list[MessageRef]) -> int:
        """Delete these too, right after a `purge`. Return how many were in flight."""
        doomed, in_flight = [], 0
        for ref in refs:
            if ref.seq not in ref.log.held:
                self.take(ref)
            else:
                in_flight += 1
                if not any(consumer.disown(ref) for consumer in self.consumers):
                    doomed.append(ref)
        self.settle(refs)
        self.doomed.update(ref.seq for ref in doomed)
        # In one batch, or a branch that is recovered would finish them a second time.
        for ref in doomed:
            self.broker.commits.save_next(ref.log)
        for branch in self.broker.branches if doomed else ():
            if branch.claims_doomed:
                self.broker.commits.save_next(branch)
        return in_flight

    def set_paused(self, paused: bool) -> None:
        """A paused queue accepts messages and delivers none."""
        self.paused = paused
        self._open_to_all()
        self.record()
        self.dispatch()

    def drop(self) -> None:
        self.paused = True
        self._recall_all()
        super().drop()
        for progress in self.progress.values():
            progress.drop()

    def recall(self, ref: MessageRef) -> None:
        """Make a message available, if it is set aside. Its neighbours are often wanted next."""
        if ref.seq in self._groups.waiting:
            self._recall_all()

    def take_aside(self, refs: list[MessageRef]) -> list[Message]:
        """Return those of these that are set aside, which the caller then holds."""
        seqs, groups = {ref.seq for ref in refs}, self._groups
        found = {group for seq in seqs if (group := groups.by_message.get(seq)) is not None}
        if self.blocked_by_group:
            self.broker.defer(self.dispatch)
        return [message for group in found for message in groups.withdraw(group, seqs)]

    def _without_doomed(self, refs: list[MessageRef]) -> list[MessageRef]:
        """Their holder is done with them."""
        rest = [ref for ref in refs if ref.seq not in self.doomed]
        self.doomed.difference_update(ref.seq for ref in refs)
        return rest

    def _rewind(self, refs: list[MessageRef]) -> None:
        """Have every pool read these again."""
        earliest: dict[Log, MessageRef] = {}
        for ref in refs:
            if ref.log not in earliest or ref.seq < earliest[ref.log].seq:
                earliest[ref.log] = ref
        for pool in self._pools.values():
            for log, ref in earliest.items():
                cursor = pool.reader.cursors[log]
                # One that is still on its way through a backlog is not waited for.
                if len(self._pools) > 1 and cursor.next_position().seq >= ref.seq:
                    pool.is_rereading = pool.next_in_turn() is not None
                cursor.rewind(ref.before())
        # A closing consumer may return several runs, and all must be back before any goes out.
        self.broker.defer(self.dispatch)

    def _open_to_all(self) -> None:
        """Several messages become available at once, and each pool has to read them first."""
        if len(self._pools) > 1:
            for pool in self._pools.values():
                pool.is_rereading = pool.next_in_turn() is not None

    def _recall_all(self) -> None:
        """Take back what is set aside, which no client has yet."""
        groups = self._groups
        self._end_groups(list(groups.unowned.groups.values()))
        waiting = [
            group for member in self._members.values() for group in member.aside.groups.values()
        ]
        if refs := [message.ref for group in waiting for message in groups.withdraw(group)]:
            self.release(refs, Exposure.UNSEEN)

    def _take_back(self, refs: list[MessageRef]) -> None:
        if self._groups.by_message:
            self._end_groups([g for g in self._groups.take_back(refs) if self._must_move(g)])

    def _must_move(self, group: MessageGroup) -> bool:
        """A group that has to change hands does so once its owner has finished what it has."""
        if group.owner is None:
            return False
        if self.exclusive is not None and self.exclusive is not group.owner:
            return group.outstanding == len(group.waiting)
        return group.restarts and not group.outstanding

    def _end_displaced_groups(self) -> None:
        owned = (group for member in self._members.values() for group in member.owned)
        self._end_groups([group for group in owned if self._must_move(group)])

    def _end_groups(self, groups: list[MessageGroup]) -> None:
        """Their messages are for anybody again."""
        if refs := [message.ref for group in groups for message in self._groups.end(group)]:
            self.release(refs, Exposure.UNSEEN)
        if refused := [ref for group in groups for ref in group.refused.values()]:
            self._rewind(refused)

    def _filter(self, consumer: Consumer) -> Filter | None:
        selector = consumer.selector
        if selector is None or not selector.counts_deliveries:
            return consumer.filter
        is_foreign = make_filter(None, consumer.local_connection_id)
        return lambda message: (
            (is_foreign is None or is_foreign(message))
            and selector.matches(
                message.content,
                message.content.redeliveries + self.redeliveries(message.ref),
            )
        )

    def _pass_straight_on(self, message: Message) -> bool:
        """The usual case, made short: nothing is waiting, and the next consumer has credit."""
        pool = self._pools.get(None)
        if (
            pool is None
            or pool.reader.heap
            or len(self._pools) > 1
            or message.due_ms
            or message.flags & GROUPED
            or self.paused
            or self.exclusive is not None
        ):
            return False
        log, member = message.log, pool.next_in_turn()
        if member is None or message.ref.ordinal > self.progress[log].renew_at:
            return False
        log.held[message.seq] = False
        if pool.size > 1:
            self._turn += 1
            member.turn = self._turn
        member.consumer.deliver(message, 0)
        return True

    def _next_offer(self, stalled: dict[Pool, tuple[int, int]]) -> tuple[Member, Message] | None:
        """The first message that a consumer with credit wants, and whose turn it is among those."""
        best_member, best = None, None
        rereading: tuple[int, int] | None = None
        aside = self._offers_aside() if self._owed or self._groups.unowned.groups else None
        for pool in self._pools.values():
            if not pool.reader.heap or (stalled and pool in stalled):
                continue
            member = pool.next_in_turn() if self.exclusive is None else self.exclusive
            if member is None or member.pool is not pool or member.consumer.credit <= 0:
                continue
            if (cursor := pool.reader.peek()) is not None:
                pool.is_rereading = False
                message = next(iter(cursor.ready.values()))
                if (
                    best_member is None
                    or best is None
                    or _precedes(member, message, best_member, best)
                ):
                    best_member, best = member, message
            elif pool.reader.heap and (
                pool.is_rereading or any(each.pool is pool for each, _ in aside or ())
            ):
                cursor = pool.reader.heap[0][3]
                reached = -cursor.log.priority, cursor.lowest_seq()
                rereading = reached if rereading is None else min(rereading, reached)
            else:
                pool.is_rereading = False
        for member, message in aside or ():
            # Behind the message at which its pool stalls, there may be earlier ones of this group.
            if member.pool in stalled and stalled[member.pool] <= order_of(message):
                continue
            if best_member is None or best is None or _precedes(member, message, best_member, best):
                best_member, best = member, message
        if best_member is None or best is None:
            return None
        # Otherwise the quickest reader would get them all, whoever's turn it is.
        if rereading is not None and rereading <= order_of(best):
            return None
        return best_member, best

    def _offers_aside(self) -> list[tuple[Member, Message]]:
        offers: list[tuple[Member, Message]] = []
        for owner in tuple(self._owed):
            if not owner.aside.groups or owner.consumer.credit <= 0:
                del self._owed[owner]
            elif self.exclusive is None or self.exclusive is owner:
                offers.append((owner, owner.aside.first()))
        if self._groups.unowned.groups:
            [pool] = self._pools.values()
            member = self.exclusive or pool.next_in_turn()
            if member is not None and member.consumer.credit > 0:
                offers.append((member, self._groups.unowned.first()))
        return offers

    def _deliver(self, member: Member, message: Message) -> bool:
        """Return False if the seat's pool has to wait."""
        ref = message.ref
        progress = self.progress[ref.log]
        if ref.ordinal > progress.renew_at and not progress.may_dispatch(ref.ordinal):
            return False
        if message.flags & GROUPED:
            return self._deliver_grouped(member, message)
        # If not, it has no credit now, so the next in turn is asked.
        if progress.may_go_to(member.consumer, ref.seq):
            self.take(ref)
            self._serve(member, message)
        return True

    def _deliver_grouped(self, member: Member, message: Message) -> bool:
        groups, sequence = self._groups, message.content.group_sequence
        group = groups.of(message)
        owner = None if group is None else group.owner
        if group is not None and owner is not None:
            # While the owner holds some of it, a change of hands would put the group out of order.
            if sequence == 1 and not group.outstanding:
                self._end_groups([group])
                owner.count_groups(1)  # As in ActiveMQ, only a close takes it off the count.
                return True
            is_barred = self.exclusive is not None and self.exclusive is not owner
            if is_barred or owner.pool is not member.pool or owner.consumer.credit <= 0:
                return self._leave_for(owner, group, message, member.pool)
            member = owner
        if not self.progress[message.log].may_go_to(member.consumer, message.seq):
            return True
        group = group or groups.begin(message)
        if message.seq in groups.by_message:
            groups.take_first(group)
        else:
            groups.hand_out(group, message)
            self.take(message.ref)
        if owner is None:
            groups.assign(group, member)
            self._owed[member] = None
            self._serve(member, self.broker.variant(message, message.seq, first_in_group=True))
            if (surplus := groups.surplus()) is not None:
                self._end_groups([surplus])
        else:
            self._serve(member, message)
            if sequence < 0:  # As in ActiveMQ, a message that begins a group does not close it.
                self._close_group(group)
        return True

    def _leave_for(self, owner: Member, group: MessageGroup, message: Message, pool: Pool) -> bool:
        """Let the pool pass a message of this owner's. Return False if it cannot."""
        accepts = owner.pool.reader.filter
        if owner.pool is not pool and accepts is not None and not accepts(message):
            group.refuse(message)
            pool.reader.cursors[message.log].pass_over(message.seq)
            return True
        # Together, busy owners must not fill the memory that transactions need.
        is_tight = self.broker.memory.reserved_bytes > self.broker.limits.max_memory_bytes // 4
        if owner.aside.bytes > (0 if is_tight else _MAX_SET_ASIDE_BYTES):
            self.blocked_by_group = True
            return False
        self.take(message.ref)
        self._groups.set_aside(group, message)
        self._owed[owner] = None
        return True

    def _close_group(self, group: MessageGroup) -> None:
        if group.waiting and not group.refused and len(self._pools) == 1:
            self._groups.assign(group, None)  # Any consumer takes them, so none is read again.
        else:
            self._end_groups([group])

    def _serve(self, member: Member, message: Message) -> None:
        if member is not self.exclusive:
            self._turn += 1
            member.turn = self._turn
        member.consumer.deliver(message, self.redeliveries(message.ref))


def _precedes(member: Member, message: Message, other_member: Member, other: Message) -> bool:
    if message.seq == other.seq:
        return member.entry() < other_member.entry()
    return order_of(message) < order_of(other)


def _succession(member: Member) -> tuple[int, int, int]:
    return -member.consumer.spec.priority, member.groups, member.turn


def _pool_key(consumer: Consumer) -> tuple[str, str] | None:
    if consumer.filter is None:
        return None
    return consumer.selector.text if consumer.selector else "", consumer.local_connection_id or ""


def _by_log(refs: list[MessageRef]) -> Iterable[tuple[Log, list[MessageRef]]]:
    if refs and all(ref.log is refs[0].log for ref in refs):
        return ((refs[0].log, refs),)
    return ((log, list(run)) for log, run in groupby(refs, attrgetter("log")))
