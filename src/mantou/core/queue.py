"""Hand each of a queue's messages to one consumer.

Invariant: a message is either available, or in its log's `held`. Consumers with the same selector
form a pool with one reader, so a selective consumer finds its message however deep it lies.
"""

from collections.abc import Callable, Iterable
from heapq import heappush
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Final

from mantou.core.address import Address
from mantou.core.consumer import Consumer, make_filter
from mantou.core.destination import Destination
from mantou.core.groups import Group, Groups, order_of
from mantou.core.journal import Saveable
from mantou.core.log import Log
from mantou.core.message import GROUPED, PERSISTENT, Exposure, Message, Place
from mantou.core.progress import Progress
from mantou.core.reader import Filter, Reader
from mantou.core.seats import Pool, Seat
from mantou.core.settings import MB

if TYPE_CHECKING:
    from mantou.core.broker import Broker

# How much may be set aside for a busy group owner, so that other groups can pass.
_MAX_SET_ASIDE_BYTES: Final = 2 * MB


class Queue(Destination):
    def __init__(self, broker: "Broker", destination_id: int, address: Address) -> None:
        super().__init__(broker, destination_id, address)
        self.sweep = broker.expiry
        self.progress: dict[Log, Progress] = {}
        self.exclusive: Seat | None = None
        self.blocked_by_group = False
        self.on_settle: list[Callable[[list[Place]], None]] = []
        # Deleted by a purge while a transaction or a burial had them, which has yet to end.
        self.doomed: set[int] = set()
        self._seats: dict[Consumer, Seat] = {}
        self._pools: dict[tuple[str, str] | None, Pool] = {}
        self._groups = Groups(broker.limits.max_message_groups, broker.memory)
        self._owed: dict[Seat, None] = {}  # those that may have credit for what is set aside
        self._turn = 0

    @property
    def in_flight(self) -> int:
        taken = sum(not removed for log in self.logs.values() for removed in log.held.values())
        return taken - len(self._groups.waiting)

    def is_in_flight(self, place: Place) -> bool:
        """One that only waits for the owner of its group is not."""
        return place.log.held.get(place.seq) is False and place.seq not in self._groups.waiting

    def redeliveries(self, place: Place) -> int:
        return self.progress[place.log].redeliveries(place)

    def log_for(self, message: Message) -> Log:
        return self._log(self._can_persist and message.flags & PERSISTENT != 0, message.priority)

    def add_log(self, log_id: int, durable: bool, priority: int) -> Log:
        log = super().add_log(log_id, durable, priority)
        self.progress[log] = Progress(log_id, self, log)
        for pool in self._pools.values():
            pool.reader.follow(log.tail)
        return log

    def append(self, message: Message) -> None:
        log = message.log
        log.tail = message.place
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
        if consumer in self._seats:
            return
        key = _pool_key(consumer)
        pool = self._pools.get(key)
        if pool is None:
            accepts = self._filter(consumer)
            pool = self._pools[key] = Pool(Reader(self.broker.journal, accepts, self.dispatch))
            for log in self.logs.values():
                pool.reader.follow(Place(log, 0, 0, 0))
        pool.size += 1
        self._turn += 1
        seat = self._seats[consumer] = Seat(self, consumer, pool, self._turn)
        self.consumers[consumer] = None
        consumer.seats.append(seat)
        if seat.exclusive and (
            self.exclusive is None or consumer.spec.priority > self.exclusive.consumer.spec.priority
        ):
            self.exclusive = seat
            self._end_displaced_groups()
        if len(self._pools) > 1:
            self._end_groups(list(self._groups.unowned.groups.values()))
        self.wake(seat)

    def detach(self, consumer: Consumer) -> None:
        seat = self._seats.pop(consumer)
        del self.consumers[consumer]
        consumer.seats.remove(seat)
        self._end_groups(list(seat.owned))
        self._owed.pop(seat, None)
        pool = seat.pool
        pool.size -= 1
        if not pool.size:
            pool.reader.close()
            del self._pools[_pool_key(consumer)]
        elif seat.hungry:
            seat.hungry = False
            pool.reorder()
        if self.exclusive is seat:
            heirs = (other for other in self._seats.values() if other.exclusive)
            self.exclusive = min(heirs, key=_succession, default=None)
            self._end_displaced_groups()
            self._open_to_all()
        if not self._seats:
            self._end_groups(list(self._groups.unowned.groups.values()))
            for progress in self.progress.values():
                progress.rest()
        self.dispatch()

    def wake(self, seat: Seat) -> None:
        """A consumer has gained credit."""
        if not seat.hungry and seat.consumer.credit > 0:
            seat.hungry = True
            heappush(seat.pool.hungry, seat.entry())
        if seat.aside.groups:
            self._owed[seat] = None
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
            seat, message = offer
            if message.due_ms and message.due_ms <= (now_ms := now_ms or clock.now_ms()):
                if (group := self._groups.by_message.get(message.seq)) is not None:
                    self._groups.take_first(group)
                self.take(message.place)
                expired.append(message)
            elif not self._deliver(seat, message):
                stalled[seat.pool] = order_of(message)
                continue
            if self.blocked_by_group:  # That may have made room.
                self.broker.defer(self.dispatch)
        if expired:
            self.broker.dead_letters.expire(self, expired)

    def take(self, place: Place) -> None:
        """Hide an available message from every reader, until it is settled or released."""
        log, seq = place.log, place.seq
        log.held[seq] = False
        for cursor in log.cursors:
            cursor.ready.pop(seq, None)

    def settle(self, places: list[Place]) -> None:
        if self.deleted:
            return
        if self.doomed:
            places = self._without_doomed(places)
        for listener in self.on_settle:
            listener(places)
        self._take_back(places)
        for log, run in _by_log(places):
            self.count_dequeued(log.remove(run))  # One that was purged in flight was counted then.
            progress = self.progress[log]
            if progress.deliveries and [p for p in run if progress.forget(p.seq)]:
                progress.touch()

    def leave(self, place: Place) -> list[Saveable]:
        return [] if self.deleted or place.seq in self.doomed else place.log.leave(place)

    def release(
        self, places: list[Place], exposure: Exposure, survived_ms: int | None = None
    ) -> None:
        if self.deleted:
            return
        if self.doomed:
            places = self._without_doomed(places)
        self._take_back(places)
        returned = []
        for place in places:
            log = place.log
            if log.held.pop(place.seq, None) is None:  # purged
                continue
            if exposure is not Exposure.UNSEEN:
                self.progress[log].count_delivery(place, exposure, survived_ms)
            if log.has_due or not log.durable:
                self.sweep.watch(log, 1)
            returned.append(place)
        self._rewind(returned)

    def count_seen(self, places: list[Place]) -> None:
        for place in places:
            if place.log.held.get(place.seq) is False:
                self.progress[place.log].count_delivery(place, Exposure.SEEN, None)

    def reclaim(self, place: Place) -> Place | None:
        log = place.log
        # A count is dropped with its message, so having one shows that the message is still here.
        if self.deleted or place.seq in log.held or place.seq not in self.progress[log].deliveries:
            return None
        self.take(place)
        return place

    def purge(self, floors: list[Place] | None = None) -> tuple[int, int]:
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

    def purge_above_floor(self, places: list[Place]) -> int:
        """Delete these too, right after a `purge`. Return how many were in flight."""
        doomed, in_flight = [], 0
        for place in places:
            if place.seq not in place.log.held:
                self.take(place)
            else:
                in_flight += 1
                if not any(consumer.disown(place) for consumer in self.consumers):
                    doomed.append(place)
        self.settle(places)
        self.doomed.update(place.seq for place in doomed)
        # In one batch, or a branch that is recovered would finish them a second time.
        for place in doomed:
            self.broker.journal.save_next(place.log)
        for branch in self.broker.branches if doomed else ():
            if branch.claims_doomed:
                self.broker.journal.save_next(branch)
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

    def recall(self, place: Place) -> None:
        """Make a message available, if it is set aside. Its neighbours are often wanted next."""
        if place.seq in self._groups.waiting:
            self._recall_all()

    def take_aside(self, places: list[Place]) -> list[Message]:
        """Return those of these that are set aside, which the caller then holds."""
        seqs, groups = {place.seq for place in places}, self._groups
        found = {group for seq in seqs if (group := groups.by_message.get(seq)) is not None}
        if self.blocked_by_group:
            self.broker.defer(self.dispatch)
        return [message for group in found for message in groups.withdraw(group, seqs)]

    def _without_doomed(self, places: list[Place]) -> list[Place]:
        """Their holder is done with them."""
        rest = [place for place in places if place.seq not in self.doomed]
        self.doomed.difference_update(place.seq for place in places)
        return rest

    def _rewind(self, places: list[Place]) -> None:
        """Have every pool read these again."""
        earliest: dict[Log, Place] = {}
        for place in places:
            if place.log not in earliest or place.seq < earliest[place.log].seq:
                earliest[place.log] = place
        for pool in self._pools.values():
            for log, place in earliest.items():
                cursor = pool.reader.cursors[log]
                # One that is still on its way through a backlog is not waited for.
                if len(self._pools) > 1 and cursor.next_position().seq >= place.seq:
                    pool.is_rereading = pool.next_in_turn() is not None
                cursor.rewind(place.before())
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
        waiting = [group for seat in self._seats.values() for group in seat.aside.groups.values()]
        if places := [message.place for group in waiting for message in groups.withdraw(group)]:
            self.release(places, Exposure.UNSEEN)

    def _take_back(self, places: list[Place]) -> None:
        if self._groups.by_message:
            self._end_groups([g for g in self._groups.take_back(places) if self._must_move(g)])

    def _must_move(self, group: Group) -> bool:
        """A group that has to change hands does so once its owner has finished what it has."""
        if group.owner is None:
            return False
        if self.exclusive is not None and self.exclusive is not group.owner:
            return group.outstanding == len(group.waiting)
        return group.restarts and not group.outstanding

    def _end_displaced_groups(self) -> None:
        owned = (group for seat in self._seats.values() for group in seat.owned)
        self._end_groups([group for group in owned if self._must_move(group)])

    def _end_groups(self, groups: list[Group]) -> None:
        """Their messages are for anybody again."""
        if places := [message.place for group in groups for message in self._groups.end(group)]:
            self.release(places, Exposure.UNSEEN)
        if refused := [place for group in groups for place in group.refused.values()]:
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
                message.content.redeliveries + self.redeliveries(message.place),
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
        log, seat = message.log, pool.next_in_turn()
        if seat is None or message.place.ordinal > self.progress[log].renew_at:
            return False
        log.held[message.seq] = False
        if pool.size > 1:
            self._turn += 1
            seat.turn = self._turn
        seat.consumer.deliver(message, 0)
        return True

    def _next_offer(self, stalled: dict[Pool, tuple[int, int]]) -> tuple[Seat, Message] | None:
        """The first message that a consumer with credit wants, and whose turn it is among those."""
        best_seat, best = None, None
        rereading: tuple[int, int] | None = None
        aside = self._offers_aside() if self._owed or self._groups.unowned.groups else None
        for pool in self._pools.values():
            if not pool.reader.heap or (stalled and pool in stalled):
                continue
            seat = pool.next_in_turn() if self.exclusive is None else self.exclusive
            if seat is None or seat.pool is not pool or seat.consumer.credit <= 0:
                continue
            if (cursor := pool.reader.peek()) is not None:
                pool.is_rereading = False
                message = next(iter(cursor.ready.values()))
                if best_seat is None or best is None or _precedes(seat, message, best_seat, best):
                    best_seat, best = seat, message
            elif pool.reader.heap and (
                pool.is_rereading or any(each.pool is pool for each, _ in aside or ())
            ):
                cursor = pool.reader.heap[0][3]
                reached = -cursor.log.priority, cursor.lowest_seq()
                rereading = reached if rereading is None else min(rereading, reached)
            else:
                pool.is_rereading = False
        for seat, message in aside or ():
            # Behind the message at which its pool stalls, there may be earlier ones of this group.
            if seat.pool in stalled and stalled[seat.pool] <= order_of(message):
                continue
            if best_seat is None or best is None or _precedes(seat, message, best_seat, best):
                best_seat, best = seat, message
        if best_seat is None or best is None:
            return None
        # Otherwise the quickest reader would get them all, whoever's turn it is.
        if rereading is not None and rereading <= order_of(best):
            return None
        return best_seat, best

    def _offers_aside(self) -> list[tuple[Seat, Message]]:
        offers: list[tuple[Seat, Message]] = []
        for owner in tuple(self._owed):
            if not owner.aside.groups or owner.consumer.credit <= 0:
                del self._owed[owner]
            elif self.exclusive is None or self.exclusive is owner:
                offers.append((owner, owner.aside.first()))
        if self._groups.unowned.groups:
            [pool] = self._pools.values()
            seat = self.exclusive or pool.next_in_turn()
            if seat is not None and seat.consumer.credit > 0:
                offers.append((seat, self._groups.unowned.first()))
        return offers

    def _deliver(self, seat: Seat, message: Message) -> bool:
        """Return False if the seat's pool has to wait."""
        place = message.place
        progress = self.progress[place.log]
        if place.ordinal > progress.renew_at and not progress.may_dispatch(place.ordinal):
            return False
        if message.flags & GROUPED:
            return self._deliver_grouped(seat, message)
        # If not, it has no credit now, so the next in turn is asked.
        if progress.may_go_to(seat.consumer, place.seq):
            self.take(place)
            self._serve(seat, message)
        return True

    def _deliver_grouped(self, seat: Seat, message: Message) -> bool:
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
            if is_barred or owner.pool is not seat.pool or owner.consumer.credit <= 0:
                return self._leave_for(owner, group, message, seat.pool)
            seat = owner
        if not self.progress[message.log].may_go_to(seat.consumer, message.seq):
            return True
        group = group or groups.begin(message)
        if message.seq in groups.by_message:
            groups.take_first(group)
        else:
            groups.hand_out(group, message)
            self.take(message.place)
        if owner is None:
            groups.assign(group, seat)
            self._owed[seat] = None
            self._serve(seat, self.broker.variant(message, message.seq, first_in_group=True))
            if (surplus := groups.surplus()) is not None:
                self._end_groups([surplus])
        else:
            self._serve(seat, message)
            if sequence < 0:  # As in ActiveMQ, a message that begins a group does not close it.
                self._close_group(group)
        return True

    def _leave_for(self, owner: Seat, group: Group, message: Message, pool: Pool) -> bool:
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
        self.take(message.place)
        self._groups.set_aside(group, message)
        self._owed[owner] = None
        return True

    def _close_group(self, group: Group) -> None:
        if group.waiting and not group.refused and len(self._pools) == 1:
            self._groups.assign(group, None)  # Any consumer takes them, so none is read again.
        else:
            self._end_groups([group])

    def _serve(self, seat: Seat, message: Message) -> None:
        if seat is not self.exclusive:
            self._turn += 1
            seat.turn = self._turn
        seat.consumer.deliver(message, self.redeliveries(message.place))


def _precedes(seat: Seat, message: Message, other_seat: Seat, other: Message) -> bool:
    if message.seq == other.seq:
        return seat.entry() < other_seat.entry()
    return order_of(message) < order_of(other)


def _succession(seat: Seat) -> tuple[int, int, int]:
    return -seat.consumer.spec.priority, seat.groups, seat.turn


def _pool_key(consumer: Consumer) -> tuple[str, str] | None:
    if consumer.filter is None:
        return None
    return consumer.selector.text if consumer.selector else "", consumer.local_connection_id or ""


def _by_log(places: list[Place]) -> Iterable[tuple[Log, list[Place]]]:
    if places and all(place.log is places[0].log for place in places):
        return ((places[0].log, places),)
    return ((log, list(run)) for log, run in groupby(places, attrgetter("log")))
