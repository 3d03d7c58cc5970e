"""What a protocol's session and the server's socket expect of each other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from mantou.core.broker import Broker
from mantou.core.delivery.connection import Peer
from mantou.core.model.access import Authenticator, User
from mantou.core.model.errors import BrokerError
from mantou.core.model.settings import KB
from mantou.core.sessions.client import Client
from mantou.protocols.deflated import Deflated

logger = logging.getLogger("mantou.connection")

_MAX_LOGGED_LENGTH = 2_000

_T = TypeVar("_T")


class Kept(Protocol):
    def read(self, start: int, stop: int) -> bytes:
        """Raises BrokerError."""

    def write_frames(self, head: bytes, starts: range) -> None:
        """Send a frame for each start: `head`, and one step of the message."""

    def release(self) -> None: ...


class Link(Peer, Protocol):
    """One socket. Writes are gathered, and leave in the order in which they were made.

    Each call of `write`, `write_large` or `reply` is exactly one whole frame of the protocol.
    """

    @property
    def host(self) -> str: ...

    def write(self, *chunks: bytes | memoryview) -> None:
        """Send a delivery, along with whatever else gathers in the next moment."""

    def write_large(
        self, seq: int, start: bytes, body: bytes | memoryview | Deflated, end: bytes = b""
    ) -> None:
        """The same for a large message, of whose `body` all links share one copy.

        A view must reach to the end of its bytes.
        """

    def keep(self, seq: int, data: bytes) -> Kept:
        """Have the one copy of a large message at hand, in memory or on disk, until its release."""

    def certificate_subject(self) -> str | None:
        """That of the client's certificate, as RFC 4514 writes it, if it has shown one."""

    def reply(self, data: bytes) -> None:
        """Send an answer, ahead of other connections' deliveries."""

    def after_write(self, callback: Callable[[], None]) -> None:
        """Call back once everything so far is with the operating system; never, if it closes."""

    def hold(self, held: bool) -> None:
        """Stop or resume reading, as during a login."""

    def keep_alive(
        self, *, read_timeout_ms: int, write_interval_ms: int, beat: bytes, grace_ms: int = 0
    ) -> None:
        """Never be silent for `write_interval_ms`, and drop a silent peer. 0 turns either off.

        The peer's silence does not count during the first `grace_ms`.
        """

    def excuse_login(self) -> None:
        """Let the peer take as long as it likes to log in, unless its place is needed."""

    def adopt(self, client: Client) -> None:
        """The login is complete. The link reports congestion to the client, and closes it last."""

    def guarded(self, action: Callable[[], None]) -> None:
        """Handle frames outside `ProtocolSession.receive`, with the same outcome if that raises."""

    def close(self) -> None:
        """Read no more, send what is pending, and hang up."""

    def close_later(self) -> None:
        """The same, but give the peer a moment in which to hang up first."""


class ProtocolSession(Protocol):
    """One connection's conversation with the broker."""

    @property
    def partial_bytes(self) -> int:
        """How much of an incomplete frame it holds."""

    def receive(self, data: bytes) -> None:
        """Raises ProtocolError if the connection cannot go on."""

    def farewell(self, error: Exception) -> None:
        """The connection ends because of this. Tell the peer if possible, and close the link.

        That may wait for answers that are still owed, while the link closes the client.
        """

    def closed(self) -> None:
        """The link has closed, and closes the client next."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """What the sessions of one listener share."""

    broker: Broker
    authenticator: Authenticator
    max_frame_bytes: int
    # Where these are None, the wider limit holds.
    max_stomp_frame_bytes: int | None = None
    max_mqtt_frame_bytes: int | None = None
    max_amqp_message_bytes: int | None = None
    max_consumers: int | None = None
    max_producers: int | None = None
    # None leaves it to the protocol.
    allow_link_stealing: bool | None = None
    max_inactivity_ms: int = 30_000
    default_heart_beat: tuple[int, int] = (0, 0)
    heart_beat_grace: float = 2.0
    mqtt_default_keep_alive_ms: int = 0
    mqtt_prefetch: int | None = None
    amqp_frame_bytes: int = 128 * KB
    amqp_idle_timeout_ms: int = 30_000
    amqp_producer_credit: int = 1_000
    amqp_allows_non_sasl: bool = False

    @property
    def amqp_message_bytes(self) -> int:
        return self.max_amqp_message_bytes or self.max_frame_bytes


SessionFactory = Callable[[Link, Context], ProtocolSession]


class RefusalLog:
    """Logs one connection's refusals ever more rarely, so that none floods the log."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._count = 0

    def note(self, error: BrokerError) -> None:
        self._count += 1
        if self._count.bit_count() == 1:
            text = str(error)[:_MAX_LOGGED_LENGTH]
            logger.warning("Refused %s (%d so far): %r", self._subject, self._count, text)


def authenticate(
    context: Context,
    link: Link,
    then: Callable[[User | BrokerError | None], None],
    user_name: str | None,
    password: str | None,
) -> asyncio.Task[None]:
    """For a protocol that does this ahead of `log_in`, and on the same terms."""
    return _hold_for(context, link, partial(_user, context, link, user_name, password), then)


def log_in(
    context: Context,
    link: Link,
    then: Callable[[Client | BrokerError], None],
    *,
    user_name: str | None,
    password: str | None,
    client_id: str | None,
    user: User | None = None,
    steals: bool = False,
    **details: Any,
) -> asyncio.Task[None]:
    """Authenticate and connect, with `details` for `Clients.connect`, and report to `then`.

    A `user` has been authenticated already.
    `steals` is whether this protocol takes over a client ID in use, unless the connector says.
    The session must handle no frame until then, and cancels the task if its link closes.
    """

    async def connect() -> Client:
        clients = context.broker.clients
        known = user or await _user(context, link, user_name, password)
        if (holder := clients.holder_of(client_id)) is not None:
            await holder.peer.wait_if_gone()
        client = clients.connect(
            link,
            client_id=client_id,
            user=known,
            claimed_name=user_name,
            steal=steals if context.allow_link_stealing is None else context.allow_link_stealing,
            **details,
        )
        client.max_consumers = context.max_consumers
        client.max_producers = context.max_producers
        link.adopt(client)
        return client

    return _hold_for(context, link, connect, then)


async def _user(
    context: Context, link: Link, name: str | None, password: str | None
) -> User | None:
    if not context.authenticator.required:
        return None
    return await context.authenticator.authenticate(name, password, link.host)


def _hold_for(
    context: Context,
    link: Link,
    step: Callable[[], Awaitable[_T]],
    then: Callable[[_T | BrokerError], None],
) -> asyncio.Task[None]:
    async def run() -> None:
        outcome: _T | BrokerError
        try:
            outcome = await step()
        except BrokerError as error:
            logger.warning("Refused a login from %s: %r", link.name, str(error))
            outcome = error
        link.hold(False)
        link.guarded(lambda: then(outcome))

    link.hold(True)
    return context.broker.runtime.spawn(run())
