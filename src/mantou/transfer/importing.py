"""Fill an empty store from an export.

Invariant: from the first commit to the last, the store carries a note that makes a broker refuse
it. So whatever interrupts an import, a part is never served as if it were the whole.
"""

import asyncio
import io
from collections.abc import Callable, Iterator

from mantou.config.settings import Settings
from mantou.core.destinations.retained import is_index
from mantou.core.model.errors import StoreError
from mantou.core.model.settings import MB, Limits
from mantou.core.persistence.metadata import UNFINISHED_IMPORT
from mantou.core.persistence.storage import (
    Batch,
    BranchRecord,
    LogRecord,
    NoteRecord,
    Record,
    Store,
    SubscriptionRecord,
)
from mantou.transfer.entries import Entry, StoredMessage
from mantou.transfer.errors import TransferError
from mantou.transfer.exportfile import ExportReader
from mantou.transfer.inventory import Totals
from mantou.transfer.stores import store_to_fill

_BATCH_ENTRIES = 5_000
_BATCH_BYTES = 4 * MB
# No record in an export has the ID 0.
_UNFINISHED = NoteRecord(
    0,
    UNFINISHED_IMPORT,
    b"An import into this store did not finish, so it holds only a part of the messages and is "
    b"not served. Run mantou import again with the whole file.",
)


def check_export(
    file: io.BufferedReader, name: str, limits: Limits, on_progress: Callable[[int], None]
) -> Totals:
    """Read a whole export, and touch no store. `on_progress` gets the messages so far."""
    reader = ExportReader(file, name, limits)
    entries = iter(reader)
    while _next_batch(entries).is_durable:
        on_progress(reader.totals.rows)
    return reader.totals


async def import_store(
    settings: Settings, file: io.BufferedReader, name: str, on_progress: Callable[[int], None]
) -> Totals:
    reader = ExportReader(file, name, settings.broker.limits)
    entries = iter(reader)
    batch = _next_batch(entries)  # what is no export at all is refused before a store is made
    async with store_to_fill(settings) as store:
        await _clear(store)
        try:
            while batch.is_durable:
                await store.commit(batch)
                on_progress(reader.totals.rows)
                # A slow pipe must not keep the loop from renewing a database's lease.
                batch = await asyncio.to_thread(_next_batch, entries)
            await store.commit(Batch(records={(NoteRecord, _UNFINISHED.id): None}))
        except (StoreError, TransferError) as error:
            raise TransferError(
                f"{error} No broker will serve {store.description} until mantou import has been "
                "run again, to its end."
            ) from None
    return reader.totals


async def _clear(store: Store) -> None:
    """Mark the store, and remove what an earlier attempt or an idle broker left in it."""
    records = await store.load()
    if _UNFINISHED.name not in _note_names(records) and any(map(_is_worth_keeping, records)):
        raise TransferError(
            f"The store {store.description} already holds messages or subscriptions, and an "
            "import does not merge. Nothing was changed. Name another: "
            "--data for an embedded store, --store for a database."
        )
    batch = Batch(records=dict.fromkeys((type(record), record.id) for record in records))
    batch.records[NoteRecord, _UNFINISHED.id] = _UNFINISHED
    await store.commit(batch)
    while await store.tidy():
        pass


def _note_names(records: list[Record]) -> set[str]:
    return {record.name for record in records if isinstance(record, NoteRecord)}


def _is_worth_keeping(record: Record) -> bool:
    if isinstance(record, LogRecord):
        return record.last_ordinal > record.removed_count
    return isinstance(record, SubscriptionRecord | BranchRecord | NoteRecord) and not is_index(
        record
    )


def _next_batch(entries: Iterator[Entry]) -> Batch:
    batch, size = Batch(), 0
    for count, entry in enumerate(entries, 1):
        if isinstance(entry, StoredMessage):
            batch.messages.append(entry)
        else:
            batch.records[type(entry), entry.id] = entry
        if isinstance(last := entry[-1], bytes):
            size += len(last)
        if count >= _BATCH_ENTRIES or size >= _BATCH_BYTES:
            break
    return batch
