"""Who is at the far end of a connection. It is all that the layers below `sessions` know of one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from mantou.core.delivery.context import DeliveryContext
from mantou.core.delivery.pending_moves import PendingMoves
from mantou.core.model.access import Right, User
from mantou.core.model.address import Address
from mantou.core.model.errors import AccessDenied, BrokerError


class Peer(Protocol):
    """The far end of a client."""

    @property
    def name(self) -> str:
        """Its address, for people."""

    def drop(self, error: BrokerError) -> None:
        """Tell the peer why, if that is possible, and disconnect it. The client is then closed."""

    def throttle(self, throttled: bool) -> None:
        """Stop or resume reading from the peer."""

    async def wait_if_gone(self) -> None:
        """If the peer has already hung up, return once its last words have been handled."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Login:
    """What a peer has said of itself, and who it was found to be."""

    protocol: str
    version: str = ""  # of the protocol
    connection_id: str
    client_id: str | None = None
    user: User | None
    claimed_name: str | None = None  # unchecked, where there is no authentication
    fault_tolerant: bool = False
    reconnected: bool = False


class Connection:
    def __init__(self, context: DeliveryContext, peer: Peer, login: Login) -> None:
        self.context = context
        self.peer = peer
        self.protocol = login.protocol
        self.version = login.version
        self.is_websocket = False
        self.connection_id = login.connection_id
        self.client_id = login.client_id
        self.user = login.user
        self.user_name = login.claimed_name if login.user is None else login.user.name
        self.fault_tolerant = login.fault_tolerant
        self.reconnected = login.reconnected
        self.serial = context.commits.next_id()
        self.connected_ms = context.clock.now_ms()
        self.congested = False
        self.closed = False
        self.is_dropping = False
        self.moves = PendingMoves(context.commits)
        self.temporaries: dict[Address, None] = {}
        # Where its consumers get nothing for now, and what to call when one has answered.
        self.isolations: dict[Address, Callable[[], None]] = {}

    def __str__(self) -> str:
        user = "anonymous" if self.user is None else repr(self.user.name)
        client_id = f" with client ID {self.client_id!r}" if self.client_id else ""
        return f"user {user} at {self.peer.name}{client_id}"

    def require(self, right: Right, address: Address, remark: str = "") -> None:
        if not self.context.settings.now.access.allows(self.user, right, address):
            verb = {Right.READ: "read from", Right.WRITE: "write to"}.get(right, "create or delete")
            who = repr(self.user.name) if self.user else "anonymous"
            raise AccessDenied(
                f"User {who} is not authorized to {verb} {str(address)!r}{remark}. That takes a "
                f"group with the {right.value} right."
            )

    def drop_soon(self, error: BrokerError) -> bool:
        """Disconnect, once the present change is complete. False if that is already under way."""
        if self.is_dropping:
            return False
        self.is_dropping = True
        self.context.runtime.defer(lambda: self.peer.drop(error))
        return True
