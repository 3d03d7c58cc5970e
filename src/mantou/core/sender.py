"""One client's sends: routed, held back while their destination is full, and kept in order."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Final, NamedTuple

from mantou.core.address import Address
from mantou.core.errors import BrokerError, Done, LimitExceeded
from mantou.core.journal import Change
from mantou.core.message import DIRECTED, Message
from mantou.core.router import Route
from mantou.core.settings import MB
from mantou.core.space import Shortage, find_shortage
from mantou.core.storage import Batch

if TYPE_CHECKING:
    from mantou.core.client import Client
    from mantou.core.transaction import Transaction

_MAX_CACHED_ROUTES: Final = 1_000
_MAX_BLOCKED_BYTES: Final = 16 * MB
_MAX_BLOCKED_STEPS: Final = 50_000
_RETRY_MS: Final = 100


class _Blocked(NamedTuple):
    step: Callable[[], Shortage | None]
    done: Done
    size: int
    since_ms: int


class Sender:
    def __init__(self, client: "Client") -> None:
        self._client = client
        self._broker = client.broker
        self._routes: dict[Address, Route] = {}
        self._version = -1
        self._uncommitted = 0
        self._blocked: deque[_Blocked] = deque()
        self._blocked_bytes = 0
        self._waited_ms = 0  # by the send that is being tried
        self._throttled = False

    @property
    def is_blocked(self) -> bool:
        return bool(self._blocked)

    def route(self, address: Address) -> Route:
        destinations = self._broker.destinations
        route = self._routes.get(address)
        if route is None or self._version != destinations.version or _is_stale(route):
            route = self._broker.router.resolve(address, self._client)
            if self._version != destinations.version or len(self._routes) > _MAX_CACHED_ROUTES:
                self._routes.clear()
                self._version = destinations.version
            self._routes[address] = route
        return route

    def send(self, message: Message, done: Done, transaction: "Transaction | None") -> None:
        if transaction is not None:
            transaction.has_sent = True
        user = self._client.user
        if self._broker.settings.populate_user_id and user is not None:
            message = self._broker.format.build(replace(message.content, user_id=user.name))
        if self._blocked or self._try_send(message, done, transaction) is not None:
            step = partial(self._try_send, message, done, transaction)
            self._block(step, done, len(message.payload), transaction)

    def after_sends(
        self, action: Callable[[], None], done: Done, ending: "Transaction | None" = None
    ) -> None:
        """Do something once the sends so far are staged, which is now unless some are blocked.

        The end of a transaction that only acknowledges never waits: it may be what makes room.
        """
        if self._blocked and (ending is None or ending.has_sent):
            self._block(action, done, 0, None)
        else:
            action()

    def submit(self, change: Change) -> None:
        """Stage a change. Until it is applied, this client's later sends stay behind it."""
        done = change.done

        def finished(error: BrokerError | None) -> None:
            self._uncommitted -= 1
            done(error)

        change.done = finished
        self._uncommitted += 1
        self._broker.journal.submit(change)
        if self._broker.memory.store_is_behind:
            self._throttle()

    def abandon(self, error: BrokerError) -> None:
        while self._blocked:
            self._unblock().done(error)

    def _try_send(
        self, message: Message, done: Done, transaction: "Transaction | None"
    ) -> Shortage | None:
        broker, client = self._broker, self._client
        if transaction is not None and transaction.doomed is not None:
            done(None)  # It has been rolled back or will be, so there is nothing to keep.
            return None
        producer = None
        try:
            if client.fault_tolerant and transaction is None:
                producer = broker.repeats.producer(client, message)
                if producer is not None and client.reconnected and producer.has_seen(message):
                    self._answer_repeat(message, done)
                    return None
            route = self.route(message.address)
            if len(route) > 1:
                broker.memory.check_copies(len(message.payload), len(route))
            copies = broker.router.place(message, route)
            if (shortage := find_shortage(broker, copies)) is not None:
                if shortage.timeout_ms is not None and shortage.timeout_ms <= self._waited_ms:
                    raise shortage.error()
                return shortage
            if transaction is not None:
                transaction.add(message, len(copies))
        except BrokerError as error:
            if transaction is not None:
                transaction.doom(error)
            if producer is not None:
                producer.refuse(message.producer_sequence)
            done(error)
            return None
        if transaction is not None:
            done(None)
        elif producer is None:
            self._publish(copies, done, ())
        else:
            done, write = producer.track(message.producer_sequence, done)
            self._publish(copies, done, (write,) if any(c.log.durable for c in copies) else ())
        return None

    def _publish(
        self, copies: list[Message], done: Done, writes: tuple[Callable[[Batch], None], ...]
    ) -> None:
        must_wait = self._uncommitted
        for copy in copies:
            if copy.log.durable or copy.log.staged or copy.flags & DIRECTED:
                must_wait = True
        if must_wait:
            if copies and copies[0].flags & DIRECTED:
                writes = (*writes, *self._broker.retained.writes(copies))
            self.submit(Change(done, copies, (), writes))
            return
        for copy in copies:
            self._broker.journal.publish(copy)
        done(None)
        if self._broker.memory.spill_is_behind:
            self._throttle()

    def _answer_repeat(self, message: Message, done: Done) -> None:
        """The first send may still be on its way to the store, and may yet be refused."""

        def settled(error: BrokerError | None) -> None:
            producer = self._broker.repeats.producer(self._client, message)
            if error is None and not (producer and producer.has_seen(message)):
                self.send(message, done, None)
            else:
                self._broker.counters.repeated_sends += error is None
                done(error)

        self.submit(Change(settled))

    def _throttle(self) -> None:
        if not self._throttled and self._broker.store.healthy:
            self._set_throttled(True)
            self._broker.memory.throttle(partial(self._set_throttled, False))

    def _set_throttled(self, throttled: bool) -> None:
        self._throttled = throttled
        self._update_reading()

    def _update_reading(self) -> None:
        # A connection that also consumes is always read, since its acks may be what makes room.
        jammed = self._is_jammed() and not self._client.consumes
        self._client.peer.throttle(self._throttled or jammed)

    def _is_jammed(self) -> bool:
        return self._blocked_bytes > _MAX_BLOCKED_BYTES or len(self._blocked) > _MAX_BLOCKED_STEPS

    def _block(
        self,
        step: Callable[[], Shortage | None],
        done: Done,
        size: int,
        transaction: "Transaction | None",
    ) -> None:
        try:
            if self._is_jammed() and self._client.consumes:
                raise LimitExceeded(
                    f"The send was refused: {len(self._blocked):,} earlier ones on this connection "
                    "are waiting for a full destination. Send synchronously, or set a producer "
                    "window."
                )
            self._broker.memory.reserve(size, "a send that waits for a full destination")
        except LimitExceeded as error:
            if transaction is not None:
                transaction.doom(error)
            done(error)
            return
        clock = self._broker.clock
        if not self._blocked:
            clock.call_later(_RETRY_MS, self._retry)
        self._blocked.append(_Blocked(step, done, size, clock.monotonic_ms()))
        self._blocked_bytes += size
        self._update_reading()

    def _unblock(self) -> _Blocked:
        blocked = self._blocked.popleft()
        self._blocked_bytes -= blocked.size
        self._broker.memory.reserved_bytes -= blocked.size
        return blocked

    def _retry(self) -> None:
        clock = self._broker.clock
        while self._blocked:
            first = self._blocked[0]
            self._waited_ms = clock.monotonic_ms() - first.since_ms
            shortage = first.step()
            self._waited_ms = 0
            if shortage is not None:
                shortage.report(self._client)
                clock.call_later(_RETRY_MS, self._retry)
                break
            if self._blocked and self._blocked[0] is first:
                self._unblock()
        self._update_reading()


def _is_stale(route: Route) -> bool:
    for destination, _ in route:  # noqa: SIM110 (a generator costs more than the rest of a lookup)
        if destination.deleted:
            return True
    return False
