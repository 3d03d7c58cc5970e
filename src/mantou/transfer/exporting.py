"""Write everything in a store to an export. The store is held, so nothing changes meanwhile."""

import asyncio
import gzip
import os
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import BinaryIO

from mantou.config.settings import Settings
from mantou.core.destinations.retained import is_index
from mantou.core.model.settings import MB
from mantou.core.persistence.checksums import without_header_check
from mantou.core.persistence.metadata import UNFINISHED_IMPORT
from mantou.core.persistence.storage import LogRecord, NoteRecord, PositionRecord, Record, Store
from mantou.core.persistence.unfinished import stored_positions
from mantou.store.embedded.readonly import ReadOnlyStore
from mantou.store.system import folder
from mantou.transfer.entries import TYPE_NAMES, Entry, StoredMessage
from mantou.transfer.errors import TransferError
from mantou.transfer.exportfile import ExportWriter
from mantou.transfer.inventory import Inventory, Totals
from mantou.transfer.stores import store_to_read

_PAGE_ROWS = 2_000
_PAGE_BYTES = 4 * MB


async def export_store(
    settings: Settings, file: BinaryIO | gzip.GzipFile, on_progress: Callable[[int, int], None]
) -> Totals:
    """`on_progress` gets the number of messages written, and of all."""
    async with store_to_read(settings) as store:
        # The index of retained messages is no part of the format. A broker makes it again.
        records = list(filterfalse(is_index, await store.load()))
        records = _in_file_order(_with_whole_positions(store.description, records))
        _refuse_unfit(store, records)
        logs = [record for record in records if isinstance(record, LogRecord)]
        total = sum(log.last_ordinal - log.removed_count for log in logs)
        writer, inventory = ExportWriter(file), Inventory()

        async def write(entries: Sequence[Entry]) -> None:
            for entry in entries:
                inventory.add(entry)
            # A slow pipe must not keep the loop from renewing a database's lease.
            await asyncio.to_thread(writer.add, entries)
            on_progress(inventory.totals.rows, total)

        writer.begin(time.time_ns() // 1_000_000)
        try:
            await write(records)
            for log in logs:
                async for page in _pages(store, log):
                    await write(page)
            totals = inventory.finish()
        except ValueError as error:
            raise _damaged(store.description, str(error)) from None
        await asyncio.to_thread(writer.end)
        return totals


def _with_whole_positions(where: str, records: list[Record]) -> list[Record]:
    positions = stored_positions(each for each in records if isinstance(each, PositionRecord))
    if broken := [each.record.id for each in positions if not each.is_whole]:
        raise _damaged(where, f"a part of position {broken[0]} is missing")
    others = [each for each in records if not isinstance(each, PositionRecord)]
    return [*others, *(each.joined() for each in positions)]


def _damaged(where: str, finding: str) -> TransferError:
    return TransferError(
        f"The store {where} is damaged: {finding}. Run mantou store check, which says what to do."
    )


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO | gzip.GzipFile]:
    """A file for its owner's eyes, which takes this name only once it is whole and synced."""
    descriptor, draft = tempfile.mkstemp(".part", f"{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            if path.suffix == ".gz":
                with gzip.GzipFile(path.name, "wb", compresslevel=3, fileobj=file) as compressed:
                    yield compressed
            else:
                yield file
        folder.sync(Path(draft))
        Path(draft).replace(path)
        folder.sync(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)


def _in_file_order(records: list[Record]) -> list[Record]:
    ranks = {cls: rank for rank, cls in enumerate(TYPE_NAMES)}
    return sorted(records, key=lambda record: (ranks[type(record)], record.id))


def _refuse_unfit(store: Store | ReadOnlyStore, records: list[Record]) -> None:
    if not records:
        raise TransferError(
            f"No broker has used {store.description}, so there is nothing to export. "
            "Check --store, --data and --config."
        )
    for record in records:
        if isinstance(record, NoteRecord) and record.name == UNFINISHED_IMPORT:
            raise TransferError(record.value.decode(errors="replace"))


async def _pages(
    store: Store | ReadOnlyStore, log: LogRecord
) -> AsyncIterator[list[StoredMessage]]:
    after_seq = log.floor_seq
    while after_seq < log.last_seq and (
        rows := await store.read(
            log.id,
            spilled=False,
            after_seq=after_seq,
            through_seq=log.last_seq,
            max_rows=_PAGE_ROWS,
            max_bytes=_PAGE_BYTES,
        )
    ):
        # An import gives each row other numbers, and a check of its own for them.
        yield [
            message._replace(flags=without_header_check(message.flags))
            for message in map(StoredMessage._make, rows)
        ]
        after_seq = rows[-1][0]
