"""A connection that outlives its sockets: requests and their answers, reconnecting and closing.

Invariant: `link` is set only while it is logged in and has been given everything that the session
had on the one before. Unanswered requests are kept in order, and repeated in that order.
"""

import logging
import random
import re
import socket
import ssl
import time
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from types import EllipsisType
from typing import Protocol

from mantou.client import errors, forking
from mantou.client.errors import MantouError, fresh
from mantou.client.link import Link
from mantou.client.runtime import Duration, Runtime, Signal, deadline_after, seconds, wait_until
from mantou.client.url import Endpoint, Failover, parse
from mantou.core.model.address import Address, Kind
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.wire.openwire import commands, extensions
from mantou.wire.openwire.commands import Command, DestinationOperation
from mantou.wire.openwire.ids import ConnectionId, ProducerId, SessionId

logger = logging.getLogger("mantou.client")

CLOSE_TIMEOUT_S = 15
SESSION_NUMBER = 1
# How long a call waits for a broker that is away, unless the program chooses.
OUTAGE_PATIENCE_S = 30
_PREFETCH_BYTES = 16 * 1024 * 1024
# A link that lasts less long does not start the back-off afresh.
_STEADY_S = 1
_NO_LIMIT_S = 86_400

Answered = Callable[[MantouError | None], None]


@dataclass(slots=True)
class Request:
    command: Command
    answered: Answered
    repeatable: bool
    about: SubscriptionKey | None = None  # If that is shared, only Mantou may be sent it.
    response: commands.Response | None = None


class Subscriber(Protocol):
    """What a session tells each of its consumers."""

    def arrive(self, dispatch: commands.MessageDispatch) -> None: ...

    def obey(self, control: commands.ConsumerControl) -> None: ...

    def interrupt(self, error: MantouError) -> None: ...

    def restore(self) -> None: ...

    def fail(self, error: MantouError | None) -> None: ...

    def forked(self, error: MantouError) -> None: ...

    def make_way(self, key: SubscriptionKey | None) -> None: ...

    def roll_back_loops(self, caller: object, reason: str) -> None: ...


class ReconnectingSession:
    def __init__(
        self,
        runtime: Runtime,
        url: str,
        client_id: str | None,
        user: str | None,
        password: str | None,
        ssl_context: ssl.SSLContext | None,
        timeout: Duration | EllipsisType | None,
    ) -> None:
        self.runtime = runtime
        self.url = parse(url)
        if ssl_context is not None and not any(each.tls for each in self.url.endpoints):
            raise errors.InvalidUrl(f"{self.url} would not use the TLS settings. Write ssl://.")
        is_lax = ssl_context is not None and not ssl_context.check_hostname
        if is_lax and any(each.must_verify_host_name for each in self.url.endpoints):
            raise errors.InvalidUrl(
                "The URL has verifyHostName=true, and ssl_context does not check host names. "
                "Set its check_hostname."
            )
        self._policy = policy = self.url.failover or Failover()
        is_chosen = timeout is not ... or policy.timeout_ms is not None
        if isinstance(timeout, EllipsisType) or timeout is None:
            timeout_ms = self.url.timeout_ms or max(policy.timeout_ms or 0, 0)
            timeout = timeout_ms / 1000 or None
        # For any one answer. Without it, a broker that is there may hold a producer back at will.
        self.timeout_s = None if timeout is None else seconds(timeout, "timeout")
        self._outage_s = None if is_chosen else OUTAGE_PATIENCE_S
        self.client_id = client_id or self.url.client_id
        self.link: Link | None = None
        self.failure: MantouError | None = None  # once set, the session is over
        self.is_closing = False
        self.changed = runtime.signal()
        self.consumers: dict[int, Subscriber] = {}
        self.dropped: set[Subscriber] = set()  # by the program, and not yet ended
        # Read it through `current_transaction`.
        self.transaction: ContextVar[object] = ContextVar("transaction", default=None)
        self.numbers = count(1)
        self.message_numbers = count(1)
        self._user = self.url.user if user is None else user
        self._password = self.url.password if password is None else password
        self._take_new_identity()
        self.tls = ssl_context
        self._requests: dict[int, Request] = {}
        self._command_id = 0
        self._temporaries: list[Address] = []
        self._delay_ms: float = 0
        self._lost_at = 0.0
        self._is_forked = False
        self._has_said_goodbye = False
        self._stop_supervisor: Callable[[], object] | None = None
        forking.watch(self)

    async def open(self) -> None:
        policy = self._policy
        if self.url.failover is None:
            await self.connect_to(self.url.endpoints[0], deadline_after(self.timeout_s))
        else:
            is_chosen = policy.max_startup_attempts is not None or policy.max_attempts >= 0
            deadline = deadline_after(self.timeout_s if is_chosen else self._patience_s)
            await self._connect(self._startup_attempts, deadline, again=False)
        self._supervise_in_background()

    async def open_as_after_a_loss(self) -> None:
        """Only a refused login ends the wait, or a limit on attempts in the URL."""
        await self._connect(self._startup_attempts, None, again=True)
        self._supervise_in_background()

    async def connect_to(self, endpoint: Endpoint, deadline: float | None) -> None:
        """One attempt, first or later. A subclass may wait before it, or try more than once."""
        limit = time.monotonic() + (endpoint.connect_timeout_ms / 1000 or _NO_LIMIT_S)
        deadline = min(limit, deadline or limit)
        link = Link(self.runtime, endpoint, self._handle, self._handle_loss, _PREFETCH_BYTES)
        try:
            await link.open(self.tls, deadline)
            await self._log_in(link, deadline)
            self.check()
        except BaseException:
            link.lost("the client gave up")
            raise
        self._login.failover_reconnect = True
        self._restore(link)

    def forked(self) -> None:
        """The parent keeps the socket, the client ID and the subscriptions."""
        if (link := self.link) is not None:
            link.disown()
        self.link = self._stop_supervisor = None
        self._requests.clear()
        self._temporaries.clear()
        error = errors.IllegalState(
            "This belongs to the process that this one was forked from. Connect after the fork."
        )
        for consumer in list(self.consumers.values()):
            consumer.forked(error)
        if self.runtime.survives_fork and not self.is_closing:
            self._is_forked, self.client_id = True, None
            self._take_new_identity()
        else:
            self._end(error)

    def check(self) -> None:
        if self.failure is not None:
            raise fresh(self.failure)
        if self._is_forked and self._stop_supervisor is None:
            self._supervise_in_background()  # A child connects when it first needs to.

    def submit(
        self,
        command: Command,
        answered: Answered,
        *,
        repeatable: bool = True,
        gather: bool = False,
        about: SubscriptionKey | None = None,
    ) -> Request:
        """Send now, or when there is a link. Unless this raises, `answered` is called once."""
        self.check()
        request = Request(command, answered, repeatable, about)
        self._number(command)
        if self.link is not None:
            _write(self.link, request, gather=gather)
        self._requests[command.command_id] = request
        return request

    def withdraw(self, request: Request) -> None:
        """Neither repeat this request nor hear its answer."""
        self._requests.pop(request.command.command_id, None)

    async def call(
        self,
        command: Command,
        *,
        repeatable: bool = True,
        agreed: Callable[[], None] | None = None,
        about: SubscriptionKey | None = None,
    ) -> commands.Response | None:
        """Return the broker's answer, once it has agreed.

        A reconnect may come between the answer and the return. So what it would have to restore is
        noted by `agreed`, which is called with the answer.
        """
        answers: list[MantouError | None] = []
        signal = self.runtime.signal()

        def answered(error: MantouError | None) -> None:
            if error is None and agreed is not None:
                agreed()
            answers.append(error)
            signal.notify()

        request = self.submit(command, answered, repeatable=repeatable, about=about)
        try:
            await self.wait(signal, answers.__len__)
        finally:
            self.withdraw(request)
        if not answers:
            raise self.timeout()
        if answers[0] is not None:
            raise fresh(answers[0])
        return request.response

    async def wait(self, signal: Signal, ready: Callable[[], object]) -> bool:
        """Wait for the broker. False when the time is up: raise `timeout()`."""
        if self.timeout_s is not None or self._outage_s is None:
            return await wait_until(signal, ready, deadline_after(self.timeout_s))
        deadline = time.monotonic() + self._outage_s
        while not await wait_until(signal, ready, deadline):
            now = time.monotonic()
            deadline = (now if self.link else self._lost_at) + self._outage_s
            if deadline <= now:
                return False
        return True

    async def wait_for_link(self, deadline: float | None = None) -> Link:
        self.check()
        deadline = deadline or deadline_after(self._patience_s)
        await wait_until(self.changed, lambda: self.link or self.failure, deadline)
        self.check()
        if self.link is None:
            raise errors.Timeout(f"{self.url} could not be reached again in time.")
        return self.link

    def timeout(self) -> errors.Timeout:
        state = "did not answer" if self.link else "could not be reached again"
        return errors.Timeout(f"{self.url} {state} within {self._patience_s:g} s.")

    def make_way(self, key: SubscriptionKey | None) -> None:
        """Subscriptions that the program has dropped must not keep their messages, or that name."""
        for consumer in self.dropped.copy():
            consumer.make_way(key)

    async def create_temporary_queue(self) -> Address:
        address = Address(Kind.TEMP_QUEUE, f"{self.id}:{next(self.numbers)}")
        await self.call(self._creation(address), agreed=lambda: self._temporaries.append(address))
        return address

    async def unsubscribe(self, key: SubscriptionKey) -> None:
        self.make_way(key)
        link = self.link
        removal = commands.RemoveSubscriptionInfo(
            connection_id=extensions.UNSUBSCRIBE_SHARED if key.is_shared else self.id,
            subscription_name=key.name,
            client_id=None if key.is_shared else self.require_client_id(),
        )
        try:
            await self.call(removal, about=key)
        except errors.InvalidDestination:
            # After a reconnect, it may be our own first try that deleted it.
            if link is None or link is self.link:
                raise

    def require_client_id(self) -> str:
        if self._is_forked:
            raise errors.IllegalState(
                "A durable subscription needs a client ID, and any that this connection had stays "
                "with the process that this one was forked from. Connect after the fork."
            )
        if not self.client_id:
            raise errors.IllegalState(
                "A durable subscription is known by its name and the connection's client ID. "
                "Give connect() a client_id, or make it one with shared=True."
            )
        return self.client_id

    def login_as(self, other: ConnectionId) -> commands.ConnectionInfo:
        """The same user's, for a second connection."""
        return commands.ConnectionInfo(
            connection_id=other,
            client_id=other.value,
            user_name=self._user,
            password=self._password,
        )

    async def say_goodbye(self) -> None:
        """Have the broker store what was acknowledged. Several callers may be here at once."""

        def answered(_: MantouError | None) -> None:
            if self.link is not None:
                self.link.write(commands.ShutdownInfo())
            self.end_by_close()

        if self.link is not None and not self._has_said_goodbye:
            self._has_said_goodbye = True
            goodbye = commands.RemoveInfo(object_id=self.id, last_delivered_sequence_id=-1)
            self.submit(goodbye, answered, repeatable=False)
        await wait_until(self.changed, lambda: not self.link, deadline_after(CLOSE_TIMEOUT_S))

    def end_by_close(self) -> None:
        self._end(errors.Closed("The connection is closed."))
        if self._stop_supervisor is not None:
            self._stop_supervisor()

    @property
    def _patience_s(self) -> float | None:
        return self._outage_s if self.timeout_s is None else self.timeout_s

    @property
    def _startup_attempts(self) -> int:
        attempts = self._policy.max_startup_attempts
        return self._policy.max_attempts if attempts is None or attempts < 0 else attempts

    def _take_new_identity(self) -> None:
        host = re.sub(r"[^\w.-]", "_", socket.gethostname(), flags=re.ASCII)
        self.id = ConnectionId(f"ID:{host}-{uuid.uuid4().hex[:20]}:1")
        self.producer_id = ProducerId(self.id.value, SESSION_NUMBER, 1)
        self._login = commands.ConnectionInfo(
            connection_id=self.id,
            client_id=self.client_id or self.id.value,
            user_name=self._user,
            password=self._password,
            fault_tolerant=self._policy.max_attempts != 0,
        )

    def _supervise_in_background(self) -> None:
        self._lost_at = time.monotonic()
        self._stop_supervisor = self.runtime.spawn(self._supervise(self.id), "mantou-heartbeat")

    def _creation(self, address: Address) -> Command:
        return commands.DestinationInfo(
            connection_id=self.id, destination=address, operation_type=DestinationOperation.ADD
        )

    def _number(self, command: Command) -> None:
        command.command_id = self._command_id = self._command_id % (2**31 - 1) + 1
        command.response_required = True

    async def _supervise(self, own_id: ConnectionId) -> None:
        """Under gevent this goes on in a forked child too, which has another ID and its own."""
        try:
            while self.id is own_id and self.failure is None:
                if (link := self.link) is None:
                    await self._connect(self._policy.max_attempts, None, again=True)
                    logger.info("Connected to %s again.", self.url)
                    continue
                since = time.monotonic()
                await link.keep_alive()
                if time.monotonic() - since > _STEADY_S:
                    self._delay_ms = 0
        except MantouError as error:
            self._end(error)
        finally:
            if self.id is own_id:
                self._end(errors.ConnectionLost("The connection's background task was stopped."))

    async def _connect(self, limit: int, deadline: float | None, *, again: bool) -> None:
        policy = self._policy
        endpoints = list(self.url.endpoints)
        if policy.randomize and not policy.in_order:
            random.shuffle(endpoints)
        problems: dict[Endpoint, MantouError] = {}
        for attempt in count(1):
            if again or attempt > 1:
                await self._back_off(policy, deadline)
            if problems and deadline is not None and time.monotonic() >= deadline:
                break
            for endpoint in endpoints:
                try:
                    await self.connect_to(endpoint, deadline)
                except MantouError as error:
                    # On a reconnect, the client ID may be held by our own stale socket.
                    taken = isinstance(error, errors.ClientIdInUse) and not again
                    if taken or isinstance(error, errors.AccessDenied) or self.failure:
                        raise
                    problems[endpoint] = error
                    level = logging.WARNING if attempt % 10 == 0 else logging.DEBUG
                    logger.log(level, "Still trying, after %d attempts: %r", attempt, str(error))
                else:
                    return
            if 0 <= limit <= attempt:
                break
        failure = errors.ConnectionLost if again else errors.BrokerUnreachable
        raise failure(f"Gave up on {self.url}. {' '.join(map(str, problems.values()))}")

    async def _back_off(self, policy: Failover, deadline: float | None) -> None:
        grown = self._delay_ms * policy.multiplier if policy.back_off else 0
        self._delay_ms = min(max(grown, policy.initial_delay_ms, 1), policy.max_delay_ms)
        # Clients that lost one broker together should not all come back at the same moment.
        due = time.monotonic() + self._delay_ms / 1000 * random.uniform(0.8, 1)
        await wait_until(self.changed, lambda: self.failure, min(due, deadline or due))
        self.check()

    async def _log_in(self, link: Link, deadline: float) -> None:
        answers: list[MantouError | None] = []

        def answered(error: MantouError | None) -> None:
            answers.append(error)
            link.changed.notify()

        self._number(self._login)
        request = self._requests[self._login.command_id] = Request(self._login, answered, False)
        asked_at = time.monotonic()
        try:
            link.write(self._login)
            await wait_until(link.changed, lambda: answers or link.loss, deadline)
        finally:
            self.withdraw(request)
        link.round_trip_s = time.monotonic() - asked_at
        if answers and answers[0] is not None:
            raise answers[0]
        if link.loss or not answers:
            reason = link.loss or "it did not answer"
            raise errors.BrokerUnreachable(f"Cannot log in to {link.endpoint}: {reason}.")

    def _restore(self, link: Link) -> None:
        unanswered = list(self._requests.values())
        self.link = link
        link.write(commands.SessionInfo(session_id=SessionId(self.id.value, SESSION_NUMBER)))
        link.write(commands.ProducerInfo(producer_id=self.producer_id))
        for address in self._temporaries:
            link.write(self._creation(address))
        for consumer in list(self.consumers.values()):
            consumer.restore()
        for request in unanswered:
            try:
                _write(link, request, gather=True)
            except MantouError as error:
                self.withdraw(request)
                request.answered(error)
        self.changed.notify()

    def _handle(self, command: Command) -> None:
        if isinstance(command, commands.Response):
            if (request := self._requests.pop(command.correlation_id, None)) is not None:
                if isinstance(command, commands.ExceptionResponse):
                    request.answered(errors.refusal(command.exception))
                else:
                    request.response = command
                    request.answered(None)
        elif isinstance(command, commands.MessageDispatch):
            if (consumer := self.consumers.get(command.consumer_id.value)) is not None:
                consumer.arrive(command)
        elif isinstance(command, commands.ConsumerControl) and (
            consumer := self.consumers.get(command.consumer_id.value)
        ):
            consumer.obey(command)

    def _handle_loss(self, link: Link) -> None:
        if link is not self.link:
            return
        self.link, self._lost_at = None, time.monotonic()
        error = link.error()
        if self._policy.max_attempts == 0 or link.is_unreadable or self.is_closing:
            self._end(error)
            return
        logger.warning("Reconnecting: %r", str(error))
        for consumer in list(self.consumers.values()):
            consumer.interrupt(error)
        for request in [each for each in self._requests.values() if not each.repeatable]:
            self.withdraw(request)
            request.answered(error)
        self.changed.notify()

    def _end(self, error: MantouError) -> None:
        if self.failure is not None:
            return
        self.failure = error
        link, self.link = self.link, None
        if link is not None:
            link.lost("the client closed it")
        for consumer in list(self.consumers.values()):
            consumer.fail(error)
        requests, self._requests = self._requests, {}
        for request in requests.values():
            request.answered(error)
        self.changed.notify()


def _write(link: Link, request: Request, *, gather: bool) -> None:
    """Each link is asked anew, since a failover may lead to a broker of another kind."""
    if request.about is not None and request.about.is_shared and not link.has_sharing:
        raise errors.Refused(
            f"{link.endpoint} cannot serve the {request.about}: ActiveMQ and older releases of "
            "Mantou have no shared subscriptions. Connect to a Mantou that has, or use a virtual "
            "topic."
        )
    link.write(request.command, gather=gather)
