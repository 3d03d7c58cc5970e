"""Every connected client. A client ID belongs to one connection at a time."""

from collections.abc import Iterator

from mantou.core.delivery.connection import Login, Peer
from mantou.core.model.access import User
from mantou.core.model.errors import ClientIdInUse, IllegalState, LimitExceeded
from mantou.core.sessions.client import Client
from mantou.core.sessions.context import SessionContext


class Clients:
    def __init__(self, sessions: SessionContext) -> None:
        self._sessions = sessions
        self._made_ids = 0
        self._by_connection_id: dict[str, Client] = {}
        self._by_client_id: dict[str, Client] = {}

    def __len__(self) -> int:
        return len(self._by_connection_id)

    def __iter__(self) -> Iterator[Client]:
        return iter(self._by_connection_id.values())

    def get(self, connection_id: str) -> Client | None:
        return self._by_connection_id.get(connection_id)

    def holder_of(self, client_id: str | None) -> Client | None:
        return self._by_client_id.get(client_id) if client_id else None

    def connect(
        self,
        peer: Peer,
        *,
        protocol: str,
        version: str = "",
        connection_id: str | None = None,
        client_id: str | None = None,
        user: User | None = None,
        fault_tolerant: bool = False,
        reconnected: bool = False,
        claimed_name: str | None = None,
        steal: bool = False,
    ) -> Client:
        """A client that returns with its own connection ID takes over from its stale socket."""
        context = self._sessions.delivery
        now = context.settings.now
        if context.runtime.stopping:
            raise IllegalState("The broker is stopping. Connect again in a moment.")
        connection_id = connection_id or self._new_connection_id()
        limit = now.limits.max_name_length
        if max(len(connection_id), len(client_id or "")) > limit:
            raise LimitExceeded(
                f"The client ID or connection ID is longer than {limit:,} characters. Shorten it, "
                "or raise max_name_length."
            )
        stale, holder = self.get(connection_id), self.holder_of(client_id)
        if stale is not None and (stale.user != user or stale.client_id != client_id):
            raise ClientIdInUse(f"Connection ID {connection_id!r} is another client's.")
        if holder is not None and holder is not stale:
            if not (steal and (holder.user == user or now.access.is_administrator(user))):
                raise ClientIdInUse(
                    f"Broker: {now.settings.name} - Client: {client_id} already connected from "
                    f"{holder.peer.name}. Close that connection, or use another client ID."
                )
            holder.expel(
                ClientIdInUse(f"Another connection took over the client ID {client_id!r}.")
            )
        if stale is not None:
            stale.expel(ClientIdInUse("The same client has connected again."))
        login = Login(
            protocol=protocol,
            version=version,
            connection_id=connection_id,
            client_id=client_id,
            user=user,
            fault_tolerant=fault_tolerant,
            reconnected=reconnected,
            claimed_name=claimed_name,
        )
        client = self._by_connection_id[connection_id] = Client(
            self._sessions, peer, login, self._remove
        )
        if client_id:
            self._by_client_id[client_id] = client
        self._sessions.advisories.connected(client, client.producers)
        return client

    def unlisted(self, peer: Peer, protocol: str, user: User | None) -> Client:
        """Stands for a request that is no connection, so nobody lists or closes it."""
        login = Login(
            protocol=protocol, connection_id=self._sessions.publisher.broker_id, user=user
        )
        return Client(self._sessions, peer, login, self._remove)

    def _new_connection_id(self) -> str:
        self._made_ids += 1
        return f"{self._sessions.publisher.broker_id}-{self._made_ids}"

    def _remove(self, client: Client) -> None:
        del self._by_connection_id[client.connection_id]
        if client.client_id:
            del self._by_client_id[client.client_id]
        self._sessions.advisories.disconnected(client)
