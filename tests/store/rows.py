"""Short ways to write what a store holds."""

import asyncio

from mantou.core.persistence.storage import Batch, LogRecord
from tests.support.process import wait_until

EVERYTHING = {"after_seq": 0, "through_seq": 2**63 - 1, "max_rows": 10**6, "max_bytes": 2**40}


def row(seq, log_id=1, payload=None, due_ms=0):
    payload = b"bun %d" % seq if payload is None else payload
    return (seq, log_id, seq, seq * 10, 1_700_000_000_000 + seq, due_ms, seq % 4, 1, payload)


def log(log_id=1, floor_seq=0):
    return LogRecord(log_id, 7, 4, 0, 0, 0, floor_seq, 0, 0, 0)


def put(*records, messages=()):
    keyed = {(type(record), record.id): record for record in records}
    return Batch(records=keyed, messages=list(messages))


async def read(store, log_id=1, *, spilled=False, **bounds):
    return await store.read(log_id, spilled=spilled, **(EVERYTHING | bounds))


async def seqs(store, log_id=1, **options):
    return [found[0] for found in await read(store, log_id, **options)]


async def restart(store):
    await store.release()
    await store.acquire(on_standby=None)
    return await store.load()


async def tidy(store):
    for _ in range(10_000):
        if not await store.tidy():
            return
    raise AssertionError("The store never finished tidying.")


async def until(condition, what):
    """Wait for something outside the event loop, while the loop goes on."""
    return await asyncio.to_thread(wait_until, condition, what)


def with_lease(url, lease_ms=600_000):
    """By default so long that the lease is neither renewed nor lost during a test."""
    return f"{url}?lease_ms={lease_ms}"
