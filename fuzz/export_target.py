"""An export file is refused, or a broker starts on what it holds and delivers from it.

Input is the file. It is tried as it is, and with its checksum mended, to get past that check.
"""

import asyncio
import gzip
import hashlib
import io
import json

from fuzz.bench import no_logged_faults
from mantou.core.model.address import queue, topic
from mantou.core.model.errors import BrokerError
from mantou.core.model.settings import Limits
from mantou.core.persistence.storage import Batch, LogRecord
from mantou.core.publishing.job_headers import DELAY
from mantou.core.sessions.xa import Xid
from mantou.transfer.entries import LAYOUTS, StoredMessage
from mantou.transfer.errors import TransferError
from mantou.transfer.exportfile import ExportReader, ExportWriter
from tests.core.harness import Harness

TOKENS = [f'"{word}"'.encode() for name, (_, forms) in LAYOUTS.items() for word in (name, *forms)]
TOKENS += [b"-1", b"9223372036854775807", b"1e999", b"null", b"true", b"[[[[", b"\\ud800", b"\r\n"]


def seeds():
    text = asyncio.run(_export_a_little_of_everything())
    return [text, gzip.compress(text, mtime=0), text.decode().encode("utf-16")]


async def _export_a_little_of_everything():
    core = await Harness().start()
    connection = core.connect("me", connection_id="ID:a", fault_tolerant=True)
    receiver = await connection.subscribe(topic("t"), name="s", selector="a IS NULL")
    await connection.send(topic("t"), "1", "2")
    await connection.send(queue("q"), "3", ttl_ms=500)
    await connection.send(queue("q"), "4", properties={DELAY: 500})
    xid = Xid(1, b"g", b"b")
    core.broker.branches.begin(connection.client, xid)
    branch = core.broker.branches.active(connection.client, xid)
    await receiver.ack(receiver.take()[1], transaction=branch)
    await connection.send(queue("q"), "5", transaction=branch)
    await core.ask(lambda done: core.broker.branches.prepare(connection.client, xid, done))
    await connection.close()
    order = [cls for cls, _ in LAYOUTS.values()]
    records = sorted(await core.store.load(), key=lambda record: order.index(type(record)))
    writer = ExportWriter(file := io.BytesIO())
    writer.begin(1)
    writer.add(records)
    for log in (record for record in records if isinstance(record, LogRecord)):
        rows = await core.store.read(
            log.id, spilled=False, after_seq=0, through_seq=2**62, max_rows=9, max_bytes=9_999
        )
        writer.add(map(StoredMessage._make, rows))
    writer.end()
    await core.stop()
    assert _read(file.getvalue())
    return file.getvalue()


def _read(data):
    try:
        return list(ExportReader(io.BufferedReader(io.BytesIO(data)), "The file", Limits()))
    except TransferError:
        return None


def _with_checksum_mended(data):
    lines = [line.strip() + b"\n" for line in data.splitlines()[:-1] if line.strip()]
    end = {"type": "end", "sha256": hashlib.sha256(b"".join(lines)).hexdigest()}
    return b"".join(lines) + json.dumps(end).encode()


def check(data):
    if entries := _read(data) or _read(_with_checksum_mended(data)):
        with no_logged_faults():
            asyncio.run(_serve(entries))


async def _serve(entries):
    core, batch = Harness(), Batch()
    for entry in entries:
        if isinstance(entry, StoredMessage):
            batch.messages.append(tuple(entry))
        else:
            batch.records[type(entry), entry.id] = entry
    await core.store.acquire(on_standby=None)
    try:
        await core.store.commit(batch)
        await core.start()
        await core.leap(1_000)
        await core.drain(queue(">"))
        await core.drain(topic("t"), "me", name="s", selector="a IS NULL")
        await core.stop()
    except BrokerError:
        pass
