"""Hold the store that a broker with the same settings would serve from."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mantou.config.settings import Settings
from mantou.core.storage import Store
from mantou.store import open_store


@asynccontextmanager
async def held_store(settings: Settings, *, filling: bool) -> AsyncIterator[Store]:
    """Raises StoreError if a broker has it. One for `filling` may be made beside ActiveMQ's."""
    store = open_store(settings.store, settings.data, start_empty=filling)
    try:
        await store.acquire(on_standby=None)
        yield store
    finally:
        await store.release()
