"""Hand each of a queue's messages to one consumer.

Invariant: a message is either available, or in its log's `held`. Consumers with the same selector
form a pool with one reader, so a selective consumer finds its message however deep it lies.
"""

from collections.abc import Iterable
from heapq import heappop, heappush, heapreplace
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Final

from mantou.core.address import Address
from mantou.core.consumer import Consumer, make_filter
from mantou.core.destination import Destination
from mantou.core.groups import Groups
from mantou.core.journal import Saveable
from mantou.core.log import Log
from mantou.core.message import GROUPED, PERSISTENT, Exposure, Message, Place
from mantou.core.progress import Progress
from mantou.core.reader import Filter, Reader
from mantou.core.settings import MB

if TYPE_CHECKING:
    from mantou.core.broker import Broker

# How much may be set aside for a busy group owner, so that other groups can pass.
_MAX_SET_ASIDE_BYTES: Final = 2 * MB


class Pool:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.size = 0
        # Seats that had credit, by priority and then by who has waited longest.
        self.hungry: list[tuple[int, int, Seat]] = []


class Seat:
    """A consumer's place at one queue."""

    __slots__ = ("consumer", "exclusive", "groups", "hungry", "pool", "queue", "rank")

    def __init__(self, queue: "Queue", consumer: Consumer, pool: Pool) -> None:
        self.queue = queue
        self.consumer = consumer
        self.pool = pool
        self.rank = -consumer.spec.priority if queue.policy.use_consumer_priority else 0
        self.exclusive = consumer.spec.exclusive or queue.policy.all_consumers_exclusive
        self.hungry = False
        self.groups = 0  # that it owns

    @property
    def is_busy(self) -> bool:
        queue = self.queue
        if queue.paused or queue.blocked_by_group or queue.exclusive not in (None, self):
            return False
        return self.pool.reader.peek() is not None or bool(self.pool.reader.heap)


class Queue(Destination):
    def __init__(self, broker: "Broker", destination_id: int, address: Address) -> None:
        super().__init__(broker, destination_id, address)
        self.sweep = broker.expiry
        self.dispatched = 0
        self.progress: dict[Log, Progress] = {}
        self.exclusive: Seat | None = None
        self.blocked_by_group = False
        self._seats: dict[Consumer, Seat] = {}
        self._pools: dict[tuple[str, str] | None, Pool] = {}
        self._groups = Groups(broker.limits.max_message_groups)
        self._turn = 0

    @property
    def in_flight(self) -> int:
        return sum(not removed for log in self.logs.values() for removed in log.held.values())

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
        seat = self._seats[consumer] = Seat(self, consumer, pool)
        self.consumers[consumer] = None
        consumer.seats.append(seat)
        if seat.exclusive and (self.exclusive is None or seat.rank < self.exclusive.rank):
            self.exclusive = seat
        self.wake(seat)

    def detach(self, consumer: Consumer) -> None:
        seat = self._seats.pop(consumer)
        del self.consumers[consumer]
        consumer.seats.remove(seat)
        pool = seat.pool
        pool.size -= 1
        if not pool.size:
            pool.reader.close()
            del self._pools[_pool_key(consumer)]
        elif seat.hungry:
            pool.hungry[:] = sorted(entry for entry in pool.hungry if entry[2] is not seat)
        if self.exclusive is seat:
            heirs = (other for other in self._seats.values() if other.exclusive)
            self.exclusive = min(heirs, key=attrgetter("rank"), default=None)
        if not self._seats:
            self._groups.clear()
            for progress in self.progress.values():
                progress.rest()
        self.dispatch()

    def wake(self, seat: Seat) -> None:
        """A consumer has gained credit."""
        if not seat.hungry and seat.consumer.credit > 0:
            seat.hungry = True
            self._turn += 1
            heappush(seat.pool.hungry, (seat.rank, self._turn, seat))
        self.dispatch()

    def dispatch(self) -> None:
        """Deliver for as long as a message and a consumer that wants it are both at hand."""
        self.blocked_by_group = False
        if self.paused:
            return
        expired: list[Message] = []
        stalled: list[Pool] = []
        now_ms = 0
        while (seat := self._next_seat(stalled)) is not None:
            cursor = seat.pool.reader.peek()
            if cursor is None:
                stalled.append(seat.pool)
                continue
            message = next(iter(cursor.ready.values()))
            if message.due_ms:
                now_ms = now_ms or self.broker.clock.now_ms()
                if message.due_ms <= now_ms:
                    self.take(message.place)
                    expired.append(message)
                    continue
            if not self._deliver(seat, message):
                stalled.append(seat.pool)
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
        super().settle(places)
        if self._groups.by_message:
            self._groups.take_back(places)
        for log, run in _by_log(places):
            log.remove(run)
            progress = self.progress[log]
            if progress.deliveries and [p for p in run if progress.forget(p.seq)]:
                progress.touch()

    def leave(self, place: Place) -> list[Saveable]:
        return [] if self.deleted else place.log.leave(place)

    def release(
        self, places: list[Place], exposure: Exposure, survived_ms: int | None = None
    ) -> None:
        if self.deleted:
            return
        self._groups.take_back(places)
        earliest: dict[Log, Place] = {}
        for place in places:
            log = place.log
            if log.held.pop(place.seq, None) is None:  # purged
                continue
            if exposure is not Exposure.UNSEEN:
                self.progress[log].count_delivery(place, exposure, survived_ms)
            if log.has_due or not log.durable:
                self.sweep.watch(log, 1)
            if log not in earliest or place.seq < earliest[log].seq:
                earliest[log] = place
        for log, place in earliest.items():
            for cursor in log.cursors:
                cursor.rewind(place.before())
        # A closing consumer may return several runs, and all must be back before any goes out.
        self.broker.defer(self.dispatch)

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

    def purge(self) -> int:
        """Delete every message, those in flight too, and return how many there were."""
        count = self.count
        self._recall()
        for log, progress in self.progress.items():
            log.trim(log.tail)
            log.held.clear()
            if progress.deliveries:
                progress.forget_all()
                progress.touch()
            for cursor in log.cursors:
                cursor.reset(log.tail)
        self.dequeued += count
        return count

    def set_paused(self, paused: bool) -> None:
        """A paused queue accepts messages and delivers none."""
        self.paused = paused
        if paused:
            self._recall()
        self.record()
        self.dispatch()

    def drop(self) -> None:
        self.paused = True
        self._recall()
        super().drop()
        for progress in self.progress.values():
            progress.drop()

    def _recall(self) -> None:
        """Take back what is set aside for busy consumers, which no client has yet."""
        places = [place for consumer in self.consumers for place in consumer.recall(self)]
        if places:
            self.release(places, Exposure.UNSEEN)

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
            or not pool.hungry
            or pool.reader.heap
            or len(self._pools) > 1
            or message.due_ms
            or message.flags & GROUPED
            or self.paused
            or self.exclusive is not None
        ):
            return False
        rank, _, seat = pool.hungry[0]
        log, consumer = message.log, seat.consumer
        if consumer.credit <= 0 or message.place.ordinal > self.progress[log].renew_at:
            return False
        log.held[message.seq] = False
        self.dispatched += 1
        if pool.size > 1:
            self._turn += 1
            heapreplace(pool.hungry, (rank, self._turn, seat))
        consumer.deliver(message, 0)
        return True

    def _next_seat(self, stalled: list[Pool]) -> Seat | None:
        seat = self.exclusive
        if seat is not None:
            return seat if seat.consumer.credit > 0 and not stalled else None
        best = None
        for pool in self._pools.values():
            hungry = pool.hungry
            while hungry and hungry[0][2].consumer.credit <= 0:
                heappop(hungry)[2].hungry = False
            if not (hungry and pool.reader.heap) or (stalled and pool in stalled):
                continue
            if best is None or hungry[0] < best:
                best = hungry[0]
        return None if best is None else best[2]

    def _deliver(self, seat: Seat, message: Message) -> bool:
        place = message.place
        progress = self.progress[place.log]
        if place.ordinal > progress.renew_at and not progress.may_dispatch(place.ordinal):
            return False
        target, group = seat, None
        is_grouped = message.flags & GROUPED and self.exclusive is None
        if is_grouped:
            group = self._groups.current(message)
            target = _with_fewest_groups(seat) if group is None else group.owner
            if target.consumer.waiting_bytes > _MAX_SET_ASIDE_BYTES:
                self.blocked_by_group = True
                return False
        if target.consumer.credit > 0 and not progress.may_go_to(target.consumer, place.seq):
            return True  # It has no credit now, so the next in turn is asked.
        if is_grouped:
            if group is None:
                group = self._groups.assign(message, target)
                message = self.broker.variant(message, message.seq, first_in_group=True)
            self._groups.hand_out(group, message)
        self.take(place)
        self.dispatched += 1
        if target is seat and self.exclusive is None:
            self._turn += 1
            heapreplace(seat.pool.hungry, (seat.rank, self._turn, seat))
        target.consumer.deliver_or_hold(message, progress.redeliveries(place))
        return True


def _with_fewest_groups(next_in_turn: Seat) -> Seat:
    if not next_in_turn.groups:
        return next_in_turn
    able = (entry for entry in next_in_turn.pool.hungry if entry[2].consumer.credit > 0)
    return min(able, key=lambda entry: (entry[0], entry[2].groups, entry[1]))[2]


def _pool_key(consumer: Consumer) -> tuple[str, str] | None:
    if consumer.filter is None:
        return None
    return consumer.selector.text if consumer.selector else "", consumer.local_connection_id or ""


def _by_log(places: list[Place]) -> Iterable[tuple[Log, list[Place]]]:
    if places and all(place.log is places[0].log for place in places):
        return ((places[0].log, places),)
    return ((log, list(run)) for log, run in groupby(places, attrgetter("log")))
