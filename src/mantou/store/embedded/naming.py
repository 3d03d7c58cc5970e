"""Name a stored record as an operator knows it. One that cannot be read goes by its number."""

from contextlib import suppress

from mantou.core.destinations.subscription_records import flaw
from mantou.core.model.address import Address, Kind
from mantou.core.persistence.storage import (
    RETAINED_ID,
    SCHEDULER_ID,
    DestinationRecord,
    LogRecord,
    NoteRecord,
    PositionRecord,
    Record,
    SubscriptionRecord,
)
from mantou.store.sql.schema import RECORD_KINDS, RECORD_TABLES, Table
from mantou.store.sqlite.connection import Connection

BUILT_IN = {SCHEDULER_ID: "the scheduler", RETAINED_ID: "the log of retained messages"}


def of_owner(record: DestinationRecord | SubscriptionRecord) -> str:
    if isinstance(record, DestinationRecord):
        return repr(str(Address(Kind(record.kind), record.name)))
    return f"subscription {record.name!r}" if flaw(record) else str(record.key)


def of_log(connection: Connection, log_id: int) -> str:
    return _subject(connection, RECORD_TABLES[LogRecord], log_id) or f"log {log_id}"


def of_record(connection: Connection, table: Table, record_id: int) -> str:
    subject = _subject(connection, table, record_id)
    if subject is None:
        return f"record {record_id} of {table.name}"
    return f"the record of {subject} in {table.name}"


def _subject(connection: Connection, table: Table, record_id: int) -> str | None:
    with suppress(ValueError, TypeError, AttributeError):
        match record := _read(connection, table, record_id):
            case DestinationRecord() | SubscriptionRecord():
                return of_owner(record)
            case NoteRecord(name=name):
                return repr(name)
            case LogRecord(owner_id=owner_id) | PositionRecord(owner_id=owner_id):
                if owner_id in BUILT_IN:
                    return BUILT_IN[owner_id]
                destination = _subject(connection, RECORD_TABLES[DestinationRecord], owner_id)
                return destination or _subject(
                    connection, RECORD_TABLES[SubscriptionRecord], owner_id
                )
    return None


def _read(connection: Connection, table: Table, record_id: int) -> Record | None:
    if table not in RECORD_KINDS:  # as an older format had it
        return None
    sql = f"SELECT {table.column_list} FROM {table.name} WHERE id = ?"
    rows = connection.rows(sql, [record_id])
    return RECORD_KINDS[table]._make(table.decode(rows[0])) if rows else None
