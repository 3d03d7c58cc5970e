"""Change stored messages behind a broker's back, in any kind of store."""

import asyncio

from mantou.core.persistence.storage import Batch, BranchMessageRecord, NoteRecord
from mantou.store import open_store
from mantou.store.sql.queries import Query

SOUND, ROTTEN = b"sound", b"s0und"


def _execute(sql, *parameters):
    return (yield Query(sql, parameters))


async def rot(store):
    """Change a bit in every message that has the word SOUND, and return how many that were."""
    records = await store.load()
    batch = Batch()
    for record in records:
        if isinstance(record, BranchMessageRecord | NoteRecord) and SOUND in record[-1]:
            altered = type(record)(*record[:-1], record[-1].replace(SOUND, ROTTEN))
            batch.records[type(record), record.id] = altered
    rows = await _rows(store)
    batch.messages = [(*row[:8], row[8].replace(SOUND, ROTTEN)) for row in rows]
    await delete(store)
    await store.commit(batch)
    return len(rows) + len(batch.records)


async def delete(store):
    """Delete those messages' rows instead."""
    await store.commit(Batch(deleted=[row[0] for row in await _rows(store)]))


def at_rest(change, data, url=None):
    async def run():
        store = open_store(url, data)
        await store.acquire(on_standby=None)
        try:
            return await change(store)
        finally:
            await store.release()

    return asyncio.run(run())


async def _rows(store):
    seqs = await store.run(lambda: _execute("SELECT seq FROM mantou_messages"))
    rows = await store.fetch([seq for (seq,) in seqs], spilled=False)
    return [row for row in rows if SOUND in row[8]]
