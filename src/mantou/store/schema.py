"""The tables, the same in every store, and the steps from one format version to the next.

A column is a 64-bit integer or bytes. Text is stored as UTF-8 bytes, so that no collation or
character set can change it, and NUL and lone surrogates survive.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, get_type_hints

from mantou.core import storage
from mantou.core.errors import StoreError
from mantou.core.storage import Record

Row: TypeAlias = Sequence[Any]


class Table:
    """A table whose first column is its primary key."""

    def __init__(self, name: str, types: dict[str, type]) -> None:
        self.name = f"mantou_{name}"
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


_MESSAGE_NUMBERS = "seq log_id ordinal volume stored_ms due_ms flags encoding"
MESSAGES = Table("messages", {**dict.fromkeys(_MESSAGE_NUMBERS.split(), int), "payload": bytes})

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
RECORD_TABLES = {kind: Table(name, get_type_hints(kind)) for kind, name in _RECORD_NAMES.items()}
# One row for each format that the store has reached.
FORMAT = Table("format", {"version": int})


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    """The words in which the databases differ."""

    integer: str
    blob: str
    table_options: str = ""
    # A message's payload size, found without reading the payload.
    payload_size: str
    # Creates the messages table and its indexes.
    create_messages: Callable[["Dialect"], list[str]]
    # Selects the names of the tables that an unqualified name can reach.
    list_tables: str
    # The next two make a query use the index meant for it. A table that swings between empty and
    # huge has misleading statistics, and a wrong choice reads other logs' backlogs.
    use_index: str = ""
    is_log: str = "log_id = {}"

    def messages_of(self, log_id: str = "?", index: str = "log") -> str:
        hint = self.use_index.format(f"mantou_messages_{index}")
        return f"FROM mantou_messages {hint} WHERE {self.is_log.format(log_id)}"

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


def messages_with_partial_index(dialect: Dialect) -> list[str]:
    return [
        dialect.create(MESSAGES),
        "CREATE INDEX IF NOT EXISTS mantou_messages_log ON mantou_messages (log_id, seq)",
        "CREATE INDEX IF NOT EXISTS mantou_messages_due ON mantou_messages (log_id, due_ms, seq)"
        " WHERE due_ms > 0",
    ]


def _first_format(dialect: Dialect) -> list[str]:
    tables = [FORMAT, *RECORD_TABLES.values()]
    return [*map(dialect.create, tables), *dialect.create_messages(dialect)]


# Step n takes a store from version n to n + 1. MySQL cannot roll a schema change back, so a step
# must be safe to repeat after a crash. A released step never changes.
MIGRATIONS: list[Callable[[Dialect], list[str]]] = [_first_format]


def current_version() -> int:
    return len(MIGRATIONS)


def upgrade(dialect: Dialect, version: int) -> list[str]:
    """Return the statements that bring a store of `version` (0: none yet) up to date."""
    statements = []
    for reached, step in enumerate(MIGRATIONS[version:], version + 1):
        statements += step(dialect)
        statements.append(f"INSERT INTO mantou_format (version) VALUES ({reached})")
    return statements


def refuse_newer(version: int, where: str) -> None:
    if version > current_version():
        raise StoreError(
            f"The store at {where} has format {version}, and this Mantou knows formats up to "
            f"{current_version()}. It was left untouched. Upgrade Mantou to open it."
        )
