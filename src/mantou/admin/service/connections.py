"""List connections and their consumers, and close one. Most users see only their own."""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from mantou.admin import views
from mantou.admin.errors import NotFound
from mantou.admin.service import snapshots
from mantou.admin.service.caller import Caller
from mantou.admin.service.listing import Query, consumer_count, select, slices
from mantou.admin.service.sources import find_subscription, shared_behind
from mantou.admin.views import Page
from mantou.core.delivery.connection import Connection
from mantou.core.delivery.consumer import Consumer
from mantou.core.model.address import Address
from mantou.core.model.errors import IllegalState
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.sessions.client import Client

_COLUMNS: dict[str, Callable[[Client], Any]] = {
    "client_id": lambda each: (each.client_id or each.connection_id).casefold(),
    "protocol": lambda each: (each.protocol, each.version, each.is_websocket),
    "peer": lambda each: each.peer.name,
    "connected_ms": lambda each: each.connected_ms,
    "consumers": lambda each: len(snapshots.program_consumers(each)),
    "producers": lambda each: len(each.producers),
}
_CONSUMER_COLUMNS: dict[str, Callable[[Consumer], Any]] = {
    "id": lambda each: each.spec.id,
    "in_flight": lambda each: len(each.in_flight),
    "dispatched": lambda each: each.dispatched,
    "dequeued": lambda each: each.dequeued + each.rejected,
}


class Connections:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    async def page(self, query: Query) -> Page[views.Connection]:
        clients = self._caller.broker.clients
        page = await select(
            clients, query, keep=self._is_seen, text=_words, columns=_COLUMNS, weight=consumer_count
        )
        parts = slices(page.items, consumer_count)
        return page.holding([snapshots.connection(each) async for part in parts for each in part])

    def get(self, connection_id: str) -> views.Connection:
        return snapshots.connection(self._find(connection_id))

    def exists(self, connection_id: str) -> bool:
        client = self._caller.broker.clients.get(connection_id)
        return client is not None and self._is_seen(client)

    def close(self, connection_id: str) -> None:
        client = self._find(connection_id)
        self._caller.require_operator()
        self._caller.log(f"closed the connection from {client.peer.name}")
        client.expel(IllegalState("An operator closed this connection."))

    async def consumers(
        self, query: Query, *, connection_id: str = "", of: Address | SubscriptionKey | None = None
    ) -> Page[views.Consumer]:
        client = self._find(connection_id) if connection_id else None
        page = await select(
            await self._consumers(of),
            query,
            keep=lambda each: client in (None, each.client) and self._is_seen(each.client),
            text=lambda each: f"{_words(each.client)}\n{snapshots.destination_of(each)}",
            columns=_CONSUMER_COLUMNS,
        )
        return page.holding([snapshots.consumer(each) for each in page.items])

    async def every_consumer(self, address: Address | None = None) -> AsyncIterator[views.Consumer]:
        async for consumers in slices(await self._consumers(address)):
            for each in consumers:
                if self._is_seen(each.client):
                    yield snapshots.consumer(each)

    async def _consumers(self, of: Address | SubscriptionKey | None) -> Iterable[Consumer]:
        broker = self._caller.broker
        if isinstance(of, SubscriptionKey):
            return find_subscription(self._caller, of).consumers
        if of is None:
            return [
                each
                async for clients in slices(broker.clients, consumer_count)
                for client in clients
                for each in snapshots.program_consumers(client)
            ]
        if (shared := shared_behind(self._caller, of)) is not None:
            return shared.consumers
        destination = broker.destinations.get(of)
        return destination.active_consumers() if destination else ()

    def _find(self, connection_id: str) -> Client:
        """By its own ID, or by its client ID, as ActiveMQ's links name it."""
        clients = self._caller.broker.clients
        client = clients.get(connection_id) or clients.holder_of(connection_id)
        if client is None or not self._is_seen(client):
            raise NotFound(f"There is no connection {connection_id!r}. It may have closed.")
        return client

    def _is_seen(self, client: Connection) -> bool:
        return self._caller.owns(client) or self._caller.sees_everything


def _words(client: Connection) -> str:
    user = client.user.name if client.user else ""
    return "\n".join((client.client_id or "", client.connection_id, user, client.peer.name))
