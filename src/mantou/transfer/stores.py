"""Hold the store that a broker with the same settings would serve from."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mantou.config.settings import Settings
from mantou.core.persistence.storage import Store
from mantou.store import open_store
from mantou.store.database.store import DatabaseStore
from mantou.store.database.url import parse_url
from mantou.store.drivers import driver_for
from mantou.store.embedded.readonly import ReadOnlyStore, read_only


@asynccontextmanager
async def store_to_fill(settings: Settings) -> AsyncIterator[Store]:
    """Raises StoreError if a broker has it. It may be made beside ActiveMQ's."""
    async with _held(open_store(settings.store, settings.data, start_empty=True)) as store:
        yield store


@asynccontextmanager
async def store_to_read(settings: Settings) -> AsyncIterator[Store | ReadOnlyStore]:
    """The same, but it keeps its format, so that the release that wrote it can still serve it."""
    if settings.store is None:
        with read_only(settings.data) as folder:
            yield folder
        return
    url = parse_url(settings.store)
    database = DatabaseStore(driver_for(url), url, settings.data, start_empty=False, upgrades=False)
    async with _held(database) as store:
        yield store


@asynccontextmanager
async def _held(store: Store) -> AsyncIterator[Store]:
    try:
        await store.acquire(on_standby=None)
        yield store
    finally:
        await store.release()
