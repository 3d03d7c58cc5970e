"""Read a whole store at one moment, and say what is wrong with it. A broker may be running."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mantou.core.destinations import retained, subscription_records
from mantou.core.model.errors import StoreError
from mantou.core.mqtt import records as mqtt_records
from mantou.core.persistence.checksums import is_header_sound, is_payload_sound
from mantou.core.persistence.loss import NOTE_PREFIX, Loss
from mantou.core.persistence.storage import (
    BranchMessageRecord,
    BranchRecord,
    CounterRecord,
    DestinationRecord,
    LogRecord,
    NoteRecord,
    PositionRecord,
    Record,
    SubscriptionRecord,
)
from mantou.core.persistence.unfinished import stored_positions
from mantou.store import mqtt_notes
from mantou.store.database.election import unusable
from mantou.store.database.session import SessionError
from mantou.store.database.url import DatabaseUrl
from mantou.store.drivers import driver_for
from mantou.store.embedded import inspection, naming, snapshots
from mantou.store.sql import queries, schema
from mantou.store.sql.queries import Plan
from mantou.store.sql.recent import RecentChanges
from mantou.store.sql.schema import Dialect
from mantou.store.sqlite.connection import DIALECT

_PAGE = (2_000, 8 * 1024 * 1024)  # rows, bytes


@dataclass(slots=True)
class Findings:
    store: str
    format: int = 0
    destinations: int = 0
    subscriptions: int = 0
    prepared_transactions: int = 0
    messages: int = 0
    message_bytes: int = 0
    problems: list[str] = field(default_factory=list)
    can_serve: bool = False  # Its only problems, if any, are messages for the quarantine.
    losses: list[Loss] = field(default_factory=list)  # found earlier, and not yet dismissed


def check_folder(data: Path) -> Findings:
    findings = Findings(str(data.absolute() / snapshots.FILE_NAME))
    try:
        path = snapshots.existing_file(data)
        with snapshots.snapshot(path) as (connection, logs), inspection.reading(path):
            connection.rows("BEGIN")
            findings.format = inspection.read_version(connection, path)
            found = inspection.inspect(connection, path, logs, whole=True)
            connection.run(_check_rows(DIALECT, found.recent, findings))
    except inspection.Damaged as damage:
        findings.problems += damage.causes
    return findings


async def check_database(url: DatabaseUrl) -> Findings:
    driver = driver_for(url)
    findings = Findings(str(url))
    try:
        session = await driver.connect()
        try:
            await session.script(driver.begin_snapshot)
            findings.format = await session.run(queries.version(driver.dialect))
            if not findings.format:
                raise StoreError(f"The database {url} holds no store of Mantou's.")
            schema.refuse_newer(findings.format, findings.store)
            await session.run(_check_rows(driver.dialect, RecentChanges(), findings))
        finally:
            session.close()
    except SessionError as error:
        raise unusable(url, error) from error
    return findings


def _check_rows(dialect: Dialect, recent: RecentChanges, findings: Findings) -> Plan[None]:
    schema.refuse_other_tables(findings.format, findings.store)
    problems = findings.problems
    tables = yield from queries.table_names(dialect)
    for table in (schema.MESSAGES, *schema.RECORD_TABLES.values()):
        if table.name not in tables:
            problems.append(f"the table {table.name} is missing")
    if problems:
        return
    try:
        records = yield from queries.load(dialect, recent)
        owners = _owners(records)
    except (ValueError, AttributeError, TypeError) as error:
        problems.append(f"a record cannot be read ({error})")
        return
    counts = Counter(map(type, records))
    findings.destinations = counts[DestinationRecord]
    findings.subscriptions = counts[SubscriptionRecord]
    findings.prepared_transactions = counts[BranchRecord]
    reserved = max((each.value for each in records if isinstance(each, CounterRecord)), default=0)
    branches = {each.id for each in records if isinstance(each, BranchRecord)}
    bad_payloads = []
    for record in records:
        if isinstance(record, LogRecord):
            if record.owner_id not in owners:
                problems.append(f"log {record.id} belongs to no destination or subscription")
            owner = owners.get(record.owner_id, f"log {record.id}")
            if record.last_seq > reserved:
                problems.append(f"{owner} has a message beyond the stored sequence")
            if bad := (yield from _check_messages(dialect, recent, record, owner, findings)):
                bad_payloads.append(f"{owner} has {bad:,} message(s) with a wrong checksum")
        elif isinstance(record, BranchMessageRecord) and record.branch_id not in branches:
            problems.append(f"prepared message {record.id} belongs to no transaction")
        elif isinstance(record, NoteRecord) and record.name.startswith(NOTE_PREFIX):
            findings.losses.append(Loss.of(record))
        elif flaw := subscription_records.flaw(record) or mqtt_records.flaw(record):
            problems.append(flaw)
        elif where := _damaged_message_in(record):
            bad_payloads.append(f"{where} has a wrong checksum")
    for each in stored_positions(each for each in records if isinstance(each, PositionRecord)):
        if not each.is_whole:
            problems.append(f"a position of {owners.get(each.record.owner_id)} lacks a part")
    findings.can_serve = not problems
    problems += bad_payloads


def _damaged_message_in(record: Record) -> str | None:
    if isinstance(record, BranchMessageRecord):
        if not is_payload_sound(record.encoding, record.payload):
            return f"prepared message {record.id}"
    elif isinstance(record, NoteRecord) and record.name.startswith(retained.NOTE_PREFIX):
        topic = f"topic://{record.name.removeprefix(retained.NOTE_PREFIX)}"
        if not is_payload_sound(*retained.unpack(record.value)):
            return f"the retained message of {topic!r}"
    elif isinstance(record, NoteRecord):
        return mqtt_notes.damaged_will(record)
    return None


def _owners(records: list[Record]) -> dict[int, str]:
    owners = dict(naming.BUILT_IN)
    for record in records:
        if isinstance(record, DestinationRecord | SubscriptionRecord):
            owners[record.id] = naming.of_owner(record)
    return owners


def _check_messages(
    dialect: Dialect, recent: RecentChanges, log: LogRecord, owner: str, findings: Findings
) -> Plan[int]:
    """Return how many have a bad payload."""
    count = size = bad_headers = bad_payloads = 0
    after = log.floor_seq
    rows: Sequence[Any] = [row for row in recent.messages.values() if row[1] == log.id]
    while True:
        for row in rows:
            seq, *_, flags, _, payload = row
            if seq > log.floor_seq and seq not in recent.deleted:
                count += 1
                size += len(payload)
                if not is_header_sound(row):
                    bad_headers += 1
                elif not is_payload_sound(flags, payload):
                    bad_payloads += 1
        if not (rows := (yield from queries.read(dialect, log.id, after, log.last_seq, *_PAGE))):
            break
        after = rows[-1][0]
    if bad_headers:
        findings.problems.append(f"{owner} has {bad_headers:,} message(s) with an altered header")
    findings.messages += count
    findings.message_bytes += size
    expected = log.last_ordinal - log.removed_count, log.last_volume - log.removed_volume
    if (count, size) != expected:
        findings.problems.append(
            f"{owner} should hold {expected[0]:,} messages of {expected[1]:,} bytes, "
            f"but holds {count:,} of {size:,}"
        )
    return bad_payloads
