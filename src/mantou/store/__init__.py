"""Where messages are kept: an embedded file, PostgreSQL, or MySQL and MariaDB."""

from pathlib import Path
from typing import Protocol

from mantou.core.persistence import storage


class Store(storage.Store, Protocol):
    async def note_id(self, name: str) -> int | None:
        """Find a note without loading all the records."""


def open_store(url: str | None, data: Path, *, start_empty: bool = False) -> Store:
    """Choose a store, without touching it yet. Raise StoreError for a URL that cannot be used.

    `url` is None for the embedded store in `data`, "memory:" for one that is not kept, or a
    database's URL. `start_empty` allows a new store beside ActiveMQ's tables while those hold data.
    """
    if url is None:
        from mantou.store.embedded.store import EmbeddedStore

        return EmbeddedStore(data)
    if url == "memory:":
        from mantou.store.local import ThrowawayStore

        return ThrowawayStore()

    from mantou.store.database.store import DatabaseStore
    from mantou.store.database.url import parse_url
    from mantou.store.drivers import driver_for

    parsed = parse_url(url)
    return DatabaseStore(driver_for(parsed), parsed, data, start_empty=start_empty)
