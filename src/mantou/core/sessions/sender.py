"""One client's sends, which wait while their destination is full.

A send that waits holds up only what must not overtake it: the client's later sends to the same
destinations, and the rest of its transaction.
"""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Final

from mantou.core.delivery.consumer import ConsumerHost
from mantou.core.destinations.router import Route
from mantou.core.model.address import Address
from mantou.core.model.errors import BrokerError, Done, InvalidDestination, LimitExceeded
from mantou.core.model.quiet_period import QuietPeriod
from mantou.core.model.settings import MB
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import Message
from mantou.core.persistence.storage import Batch
from mantou.core.publishing.deduplicator import Producer
from mantou.core.publishing.flow_control import Shortage
from mantou.core.sessions.context import SessionContext
from mantou.core.sessions.transaction import Transaction

logger = logging.getLogger("mantou.space")

_MAX_CACHED_ROUTES: Final = 20_000
_MAX_BLOCKED_BYTES: Final = 16 * MB
_MAX_BLOCKED_STEPS: Final = 50_000
_SMALL_BYTES: Final = 1 * MB
_RETRY_MS: Final = 100

Write = Callable[[Batch], None]


class _Blocked:
    """A step that waits for room, or for the earlier ones that share one of its `lanes`."""

    __slots__ = ("done", "lanes", "order", "since_ms", "size", "step")

    def __init__(
        self, step: Callable[[], Shortage | None], done: Done, size: int, lanes: set[object]
    ) -> None:
        self.step = step
        self.done = done
        self.size = size
        self.lanes = lanes  # addresses, and a transaction. With none, it waits for all before it.
        self.order: set[object] = set()  # further lanes that it waits in, and does not hold
        self.since_ms = 0


class Sender:
    def __init__(self, sessions: SessionContext, client: ConsumerHost) -> None:
        # For a protocol that sends again all that is unconfirmed, and expects the same order.
        self.fails_in_line = False
        self._client = client
        self._context = sessions.delivery
        self._memory = sessions.delivery.memory
        self._directory = sessions.directory
        self._publisher = sessions.publisher
        self._deduplicator = sessions.deduplicator
        self._quiet = QuietPeriod(sessions.delivery.clock)
        self._routes: dict[Address, Route] = {}
        self._version = -1
        self._uncommitted = 0
        self._blocked: dict[_Blocked, None] = {}
        self._blocked_lanes: Counter[object] = Counter()
        self._blocked_bytes = 0
        self._trying: _Blocked | None = None
        self._retry_is_due = False
        self._throttled = False

    @property
    def is_blocked(self) -> bool:
        return bool(self._blocked)

    @property
    def has_uncommitted(self) -> bool:
        return self._uncommitted > 0

    @property
    def is_closed(self) -> bool:
        return self._client.closed

    def has_waiting(self, transaction: Transaction | None) -> bool:
        return transaction in self._blocked_lanes

    def route(self, address: Address) -> Route:
        destinations = self._directory
        route = self._routes.get(address)
        if route is None or self._version != destinations.version or _is_stale(route):
            known = len(destinations)
            route = self._publisher.router.resolve(address, self._client)
            if self._version != destinations.version or len(self._routes) > _MAX_CACHED_ROUTES:
                self._routes.clear()
                self._version = destinations.version
            if len(destinations) == known:  # A name that is new may never come again.
                self._routes[address] = route
        return route

    def send(
        self,
        message: Message,
        done: Done,
        transaction: Transaction | None,
        write: Write | None = None,
    ) -> None:
        """`write` is stored if, and only if, the message is accepted. It takes no transaction."""
        is_behind = bool(self._blocked) and self._is_behind(
            self._lanes(message, transaction) | _order_of([message])
        )
        if is_behind or self._try_send(message, done, transaction, write) is not None:
            self._block_send(message, done, transaction, write)

    def after_sends(self, action: Callable[[], None], done: Done) -> None:
        """Do something once the sends so far are staged. `done` hears only of a failure to."""
        if self._blocked:
            self._block(_Blocked(action, done, 0, set()))
        else:
            action()

    def after_sends_of(
        self, transaction: Transaction | None, action: Callable[[], None], done: Done
    ) -> None:
        """The same for one transaction's alone, since its end may be what makes room."""
        if self._blocked and transaction is not None:
            lanes = {transaction} | _order_of(transaction.messages)
            if self._is_behind(lanes):
                self._block(_Blocked(action, done, 0, lanes))
                return
        action()

    def submit(self, change: Change) -> None:
        """Stage a change. Until it is applied, this client's later sends stay behind it."""
        done = change.done

        def finished(error: BrokerError | None) -> None:
            self._uncommitted -= 1
            done(error)

        change.done = finished
        if self.fails_in_line:
            change.line = self
        self._uncommitted += 1
        self._publisher.stage(change)
        if self._memory.store_is_behind:
            self._throttle()

    def abandon(self, error: BrokerError) -> None:
        self._routes.clear()
        waiting = [blocked for blocked in self._blocked if blocked is not self._trying]
        if count := sum(blocked.size > 0 for blocked in waiting):
            logger.warning("Refused %d waiting send(s) from %s. %s", count, self._client, error)
        for blocked in waiting:
            self._unblock(blocked)
        for blocked in waiting:
            blocked.done(error)

    def _try_send(
        self, message: Message, done: Done, transaction: Transaction | None, write: Write | None
    ) -> Shortage | None:
        client, publisher = self._client, self._publisher
        if transaction is not None and transaction.doomed is not None:
            done(None)  # It has been rolled back or will be, so there is nothing to keep.
            return None
        producer = self._producer(message) if transaction is None else None
        if producer is not None and client.reconnected and producer.has_seen(message):
            self._answer_repeat(message, done)
            return None
        try:
            route = self.route(message.address)
            admitted = publisher.admit(client, message, route)
            copies = publisher.place(admitted, route)
            if (
                shortage := publisher.shortage(copies, may_overfill=self._may_overfill)
            ) is not None:
                if shortage.timeout_ms is not None and shortage.timeout_ms <= self._waited_ms():
                    raise shortage.error()
                return shortage
            if transaction is not None:
                transaction.add(admitted, len(copies))
        except BrokerError as error:
            # A reply whose requester has gone is no reason to undo the work, and to do it again.
            is_unwanted = message.address.is_temporary and isinstance(error, InvalidDestination)
            if transaction is not None and not is_unwanted:
                transaction.doom(error)
            if producer is not None:
                producer.refuse(message.producer_sequence)
            done(error)
            return None
        if transaction is not None:
            done(None)
        elif write is not None:
            self.submit(Change(done, copies, (), (write,)))
        elif producer is None:
            self._publish(copies, done, ())
        else:
            done, save = producer.track(message.producer_sequence, done)
            self._publish(copies, done, (save,) if any(c.log.durable for c in copies) else ())
        return None

    def _producer(self, message: Message) -> Producer | None:
        client = self._client
        return self._deduplicator.producer(client, message) if client.fault_tolerant else None

    def _publish(self, copies: list[Message], done: Done, writes: tuple[Write, ...]) -> None:
        if self._uncommitted or not self._publisher.show(copies):
            self.submit(Change(done, copies, (), writes))
            return
        done(None)
        if self._memory.spill_is_behind:
            self._throttle()

    def _answer_repeat(self, message: Message, done: Done) -> None:
        """The first send may still be on its way to the store, and may yet be refused."""

        def settled(error: BrokerError | None) -> None:
            producer = self._producer(message)
            if error is None and not (producer and producer.has_seen(message)):
                self.send(message, done, None)
            else:
                self._context.counters.repeated_sends += error is None
                done(error)

        self.submit(Change(settled))

    def _throttle(self) -> None:
        if not self._throttled and self._context.commits.store.healthy:
            self._set_throttled(True)
            self._memory.throttle(partial(self._set_throttled, False))

    def _set_throttled(self, throttled: bool) -> None:
        self._throttled = throttled
        self._update_reading()

    def _update_reading(self) -> None:
        self._client.peer.throttle(self._throttled or self._is_jammed())

    def _is_jammed(self) -> bool:
        """One send alone never is, however large."""
        if len(self._blocked) < 2:
            return False
        too_large = self._blocked_bytes - next(iter(self._blocked)).size > _MAX_BLOCKED_BYTES
        too_many = len(self._blocked) > _MAX_BLOCKED_STEPS
        return too_large or too_many or self._memory.is_exhausted

    def _may_overfill(self, address: Address) -> bool:
        """A jammed connection is not read, so it must not wait for its own acks to make room."""
        return self._trying is not None and self._is_jammed() and self._client.consumes(address)

    def _lanes(self, message: Message, transaction: Transaction | None) -> set[object]:
        lanes: set[object] = {message.address}
        if transaction is not None:
            lanes.add(transaction)
        try:
            lanes.update([target.address for target, _, _ in self.route(message.address)])
        except BrokerError:
            return lanes  # It is refused when its turn comes.
        return lanes

    def _is_behind(self, lanes: set[object]) -> bool:
        return any(lane in self._blocked_lanes for lane in lanes)

    def _waited_ms(self) -> int:
        trying = self._trying
        return 0 if trying is None else self._context.clock.monotonic_ms() - trying.since_ms

    def _block_send(
        self, message: Message, done: Done, transaction: Transaction | None, write: Write | None
    ) -> None:
        producer = self._producer(message) if transaction is None else None
        if producer is not None and not producer.has_seen(message):
            producer.refuse(message.producer_sequence)  # for now, since later ones may pass it
        step = partial(self._try_send, message, done, transaction, write)
        lanes = self._lanes(message, transaction)
        blocked = _Blocked(step, done, len(message.payload), lanes)
        blocked.order = _order_of([message])
        self._block(blocked, transaction)

    def _block(self, blocked: _Blocked, transaction: Transaction | None = None) -> None:
        try:
            if blocked.size > _SMALL_BYTES:
                self._memory.reserve(blocked.size, "a send that waits for room")
            else:  # Its sender may never hear of a refusal. A jam stops the next but one.
                self._memory.reserved_bytes += blocked.size
        except LimitExceeded as error:
            if transaction is not None:
                transaction.doom(error)
            blocked.done(error)
            return
        blocked.since_ms = self._context.clock.monotonic_ms()
        self._blocked[blocked] = None
        self._blocked_lanes.update(blocked.lanes)
        self._blocked_bytes += blocked.size
        self._keep_trying()

    def _unblock(self, blocked: _Blocked) -> None:
        del self._blocked[blocked]
        for lane in blocked.lanes:
            self._blocked_lanes[lane] -= 1
            if not self._blocked_lanes[lane]:
                del self._blocked_lanes[lane]
        self._blocked_bytes -= blocked.size
        self._memory.reserved_bytes -= blocked.size

    def _keep_trying(self) -> None:
        if self._blocked and not self._retry_is_due:
            self._retry_is_due = True
            self._context.clock.call_later(_RETRY_MS, self._retry)
        self._update_reading()

    def _retry(self) -> None:
        self._retry_is_due = False
        held_lanes: set[object] = set()
        for blocked in list(self._blocked):
            if blocked not in self._blocked:
                continue
            lanes = blocked.lanes | blocked.order
            is_behind = not held_lanes.isdisjoint(lanes) if lanes else held_lanes
            if is_behind or not self._try(blocked):
                held_lanes.update(blocked.lanes)
        self._keep_trying()

    def _try(self, blocked: _Blocked) -> bool:
        """Return whether it is finished with."""
        shortage = None
        self._trying = blocked
        if not blocked.size:  # What it does may look whether anything still waits.
            self._unblock(blocked)
        try:
            shortage = blocked.step()
        except Exception as error:
            self._context.runtime.faults.report("A send that had waited", error)
            blocked.done(BrokerError("The broker failed to handle a send. Its log says more."))
        self._trying = None
        if shortage is not None:
            self._report(shortage)
        elif blocked.size:
            self._unblock(blocked)
        return shortage is None

    def _report(self, shortage: Shortage) -> None:
        if self._quiet.try_start():
            name = self._client.peer.name
            logger.warning("Sends from %s are waiting. %s", name, shortage.explain())


def _order_of(messages: list[Message]) -> set[object]:
    """The lanes that a waiting commit holds, so that its own producers cannot overtake it."""
    return {(message.producer_id, message.address) for message in messages}


def _is_stale(route: Route) -> bool:
    for destination, _, _ in route:  # noqa: SIM110 (a generator costs more than the rest of a lookup)
        if destination.deleted:
            return True
    return False
