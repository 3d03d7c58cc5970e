"""The tables, the same in every store, and the steps from one format version to the next.

A column is a 64-bit integer or bytes. Text is stored as UTF-8 bytes, so that no collation or
character set can change it, and NUL and lone surrogates survive.

A released format never changes: its tables, and their order, are also its commit log's layout.
A new column or table is a new entry in `FORMATS`, with fixtures in tests/faults/formats.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mantou.core.model.errors import StoreError
from mantou.core.persistence import storage
from mantou.core.persistence.storage import Record

Row: TypeAlias = Sequence[Any]


class Table:
    """A table whose first column is its primary key."""

    def __init__(self, name: str, types: dict[str, type]) -> None:
        self.name = f"mantou_{name}"
        self.types = types
        self.columns = tuple(types)
        self.key = self.columns[0]
        self.column_list = ", ".join(types)
        self.blobs = tuple(at for at, kind in enumerate(types.values()) if kind is not int)
        self._texts = tuple(at for at, kind in enumerate(types.values()) if kind is str)

    def encode(self, record: Row) -> Row:
        if not self._texts:
            return record
        row = list(record)
        for at in self._texts:
            row[at] = row[at].encode("utf-8", "surrogatepass")
        return row

    def decode(self, row: Row) -> Row:
        values = list(row)
        for at in self._texts:
            values[at] = values[at].decode("utf-8", "surrogatepass")
        return values


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    """The words in which the databases differ."""

    integer: str
    blob: str
    table_options: str = ""
    # A message's payload size, found without reading the payload.
    payload_size: str
    # Creates the messages table and its indexes, as format 1 has them.
    create_messages: Callable[["Dialect", Table], list[str]]
    # Selects the names of the tables that an unqualified name can reach.
    list_tables: str
    # The next two make a query use the index meant for it. A table that swings between empty and
    # huge has misleading statistics, and a wrong choice reads other logs' backlogs.
    use_index: str = ""
    is_log: str = "log_id = {}"

    def messages_of(self, log_id: str = "?", index: str = "log") -> str:
        hint = self.use_index.format(f"mantou_messages_{index}")
        return f"FROM mantou_messages {hint} WHERE {self.is_log.format(log_id)}"

    def newest_seq_of(self, log_id: str) -> str:
        return f"(SELECT seq {self.messages_of(log_id)} ORDER BY log_id DESC, seq DESC LIMIT 1)"

    def column_definitions(self, table: Table) -> str:
        columns = [
            f"{name} {self.blob if at in table.blobs else self.integer}"
            for at, name in enumerate(table.columns)
        ]
        columns[0] += " PRIMARY KEY"
        return ", ".join(columns)

    def create(self, table: Table, *extras: str) -> str:
        body = ", ".join([self.column_definitions(table), *extras])
        return f"CREATE TABLE IF NOT EXISTS {table.name} ({body}) {self.table_options}"


def messages_with_partial_index(dialect: Dialect, messages: Table) -> list[str]:
    return [
        dialect.create(messages),
        "CREATE INDEX IF NOT EXISTS mantou_messages_log ON mantou_messages (log_id, seq)",
        "CREATE INDEX IF NOT EXISTS mantou_messages_due ON mantou_messages (log_id, due_ms, seq)"
        " WHERE due_ms > 0",
    ]


@dataclass(frozen=True, slots=True)
class Format:
    # The messages, and then the records. The commit log knows a table by its place here.
    tables: tuple[Table, ...]
    # Brings a store of the format before to this one. MySQL cannot roll a schema change back, so
    # it must be safe to repeat after a crash.
    step: Callable[[Dialect], list[str]]

    def table(self, name: str) -> Table:
        return next(table for table in self.tables if table.name == f"mantou_{name}")


def _table(name: str, columns: str) -> Table:
    """A column is an integer, unless its name ends in `:text` or `:bytes`."""
    types = {"": int, "text": str, "bytes": bytes}
    parts = (column.partition(":") for column in columns.split())
    return Table(name, {column: types[kind] for column, _, kind in parts})


# One row for each format that the store has reached.
FORMAT = _table("format", "version")

_TABLES_1 = (
    _table("messages", "seq log_id ordinal volume stored_ms due_ms flags encoding payload:bytes"),
    _table("counters", "id value"),
    _table("destinations", "id kind name:text paused"),
    _table(
        "logs",
        "id owner_id priority last_seq last_ordinal last_volume floor_seq removed_count"
        " removed_volume next_due_ms",
    ),
    _table(
        "subscriptions",
        "id client_id:text name:text topic:text selector:text no_local owner:text last_seen_ms"
        " replay_id replay_through_seq",
    ),
    _table("positions", "id owner_id log_id seq ordinal volume dispatch_mark unfinished:bytes"),
    _table("producers", "id name:text last_sequence refused:bytes"),
    _table(
        "branches", "id format_id global_id:bytes qualifier:bytes owner:text acknowledged:bytes"
    ),
    _table("branch_messages", "id branch_id encoding payload:bytes"),
    _table("notes", "id name:text value:bytes"),
)


def _step_1(dialect: Dialect) -> list[str]:
    messages, *records = _TABLES_1
    return [*map(dialect.create, [FORMAT, *records]), *dialect.create_messages(dialect, messages)]


FORMATS = [
    Format(_TABLES_1, _step_1),
    # The tables are the same. A topic's log may have gaps, which a note accounts for, and a
    # destination's name may be a wildcard. A release that knew neither would miscount both.
    Format(_TABLES_1, lambda dialect: []),
    # The same again. A message's flags check its other columns, which an earlier release would take
    # for damage. The embedded store has a manifest, and numbers its commits.
    Format(_TABLES_1, lambda dialect: []),
    # The same again. A subscription's `no_local` also holds its namespace, so an earlier release
    # would take a shared one for an unshared one with noLocal.
    Format(_TABLES_1, lambda dialect: []),
    # The same again. MQTT has an encoding, namespaces and notes. Retained messages are rows, which
    # a broker makes of the notes that held them when it starts.
    Format(_TABLES_1, lambda dialect: []),
    # The same again. AMQP has an encoding.
    Format(_TABLES_1, lambda dialect: []),
]

MESSAGES = FORMATS[-1].table("messages")
_RECORD_NAMES: dict[type[Record], str] = {
    storage.CounterRecord: "counters",
    storage.DestinationRecord: "destinations",
    storage.LogRecord: "logs",
    storage.SubscriptionRecord: "subscriptions",
    storage.PositionRecord: "positions",
    storage.ProducerRecord: "producers",
    storage.BranchRecord: "branches",
    storage.BranchMessageRecord: "branch_messages",
    storage.NoteRecord: "notes",
}
RECORD_TABLES = {kind: FORMATS[-1].table(name) for kind, name in _RECORD_NAMES.items()}
RECORD_KINDS = {table: kind for kind, table in RECORD_TABLES.items()}


def current_version() -> int:
    return len(FORMATS)


def tables_of(version: int) -> tuple[Table, ...]:
    return FORMATS[version - 1].tables


def upgrade(dialect: Dialect, version: int) -> list[str]:
    """Return the statements that bring a store of `version` (0: none yet) up to date."""
    statements = []
    for reached, later in enumerate(FORMATS[version:], version + 1):
        statements += later.step(dialect)
        statements.append(f"INSERT INTO mantou_format (version) VALUES ({reached})")
    return statements


def refuse_newer(version: int, where: str) -> None:
    if version > current_version():
        raise StoreError(
            f"The store at {where} has format {version}, and this Mantou knows formats up to "
            f"{current_version()}. It was left untouched. Upgrade Mantou to open it."
        )


def refuse_other_tables(version: int, where: str) -> None:
    """For those who read a store without upgrading it."""
    if tables_of(version) != tables_of(current_version()):
        raise StoreError(
            f"The store {where} has the older format {version}. Read it with the Mantou that "
            "wrote it, or start this one on it, which upgrades it."
        )
