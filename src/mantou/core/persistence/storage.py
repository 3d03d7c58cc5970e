"""The contract between the core and a store.

Messages lie in *logs*: one for each destination, priority and delivery mode, ordered by the
broker-wide sequence. Everything else is a *record*, a small row that is read whole at start.
The core makes one call at a time, so a store sees its commits and reads strictly in order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Protocol, TypeAlias

from mantou.core.model.subscription_key import Namespace, SubscriptionKey

# The owners of logs that have no record.
SCHEDULER_ID: Final = 0
RETAINED_ID: Final = -1

MessageRow: TypeAlias = tuple[int, int, int, int, int, int, int, int, bytes]
"""seq, log_id, ordinal, volume, stored_ms, due_ms, flags, encoding, payload.

A plain tuple, since one is made for each message. `seq` is unique in the store. `ordinal` and
`volume` are the log's running count and byte total, this message included. `due_ms` is when the
message expires (or, in the scheduler's log, fires), and 0 for never.
"""


Range: TypeAlias = tuple[int, int, int]  # of a log: its id, after_seq and through_seq


class CounterRecord(NamedTuple):
    """A named number, such as the highest sequence that has been reserved."""

    id: int
    value: int


class DestinationRecord(NamedTuple):
    id: int
    kind: int
    name: str
    paused: int


class LogRecord(NamedTuple):
    """A log of persistent messages.

    The core does not rewrite it for each message, so `Store.load` raises the three `last_`
    fields to those of the log's newest row.
    """

    id: int
    owner_id: int  # a destination, a subscription, SCHEDULER_ID or RETAINED_ID
    priority: int
    last_seq: int
    last_ordinal: int
    last_volume: int
    floor_seq: int  # rows up to here are garbage, for `Store.tidy` to delete
    removed_count: int
    removed_volume: int
    next_due_ms: int  # no message is due before this; 0 if none ever is


class SubscriptionRecord(NamedTuple):
    id: int
    client_id: str
    name: str
    topic: str
    selector: str
    flags: int  # see `subscription_flags`. Its column is `no_local`.
    owner: str
    last_seen_ms: int  # 0 while connected. Negative: it was made then, and has never connected
    replay_id: int  # tells one rewind from another
    replay_through_seq: int

    @property
    def key(self) -> SubscriptionKey:
        return SubscriptionKey(self.client_id, self.name, Namespace(self.flags >> 1))

    @property
    def no_local(self) -> bool:
        return self.flags & 1 != 0


def subscription_flags(namespace: Namespace, no_local: bool) -> int:
    return namespace << 1 | no_local


class PositionRecord(NamedTuple):
    """How far a subscription has read a log, or what a queue has handed out of one."""

    id: int
    owner_id: int
    log_id: int
    seq: int
    ordinal: int
    volume: int
    dispatch_mark: int  # messages up to this ordinal may have been dispatched
    unfinished: bytes


class ProducerRecord(NamedTuple):
    """The last send that was stored for a producer which may repeat it."""

    id: int
    name: str
    last_sequence: int
    refused: bytes


class BranchRecord(NamedTuple):
    """A prepared XA transaction."""

    id: int
    format_id: int
    global_id: bytes
    qualifier: bytes
    owner: str
    acknowledged: bytes


class BranchMessageRecord(NamedTuple):
    """A message that a prepared XA transaction will send."""

    id: int
    branch_id: int
    encoding: int
    payload: bytes


class NoteRecord(NamedTuple):
    """A named value that has to change together with messages, such as a migration's progress."""

    id: int
    name: str
    value: bytes


Record: TypeAlias = (
    CounterRecord
    | DestinationRecord
    | LogRecord
    | SubscriptionRecord
    | PositionRecord
    | ProducerRecord
    | BranchRecord
    | BranchMessageRecord
    | NoteRecord
)
RecordKey: TypeAlias = tuple[type[Record], int]


@dataclass(slots=True)
class Batch:
    """One atomic, synced write. The spill fields alone need neither atomicity nor a sync."""

    messages: list[MessageRow] = field(default_factory=list)
    deleted: list[int] = field(default_factory=list)  # by seq; an absent one is no error
    # An upsert by type and id, or a delete where the value is None.
    records: dict[RecordKey, Record | None] = field(default_factory=dict)
    # Non-persistent messages that do not fit in memory. They are gone at the next start.
    spilled: list[MessageRow] = field(default_factory=list)
    spill_deleted: list[int] = field(default_factory=list)
    spill_floors: dict[int, int] = field(default_factory=dict)  # log_id -> garbage up to this seq
    # It adds no message but in the place of others, of this size, so a full disk must let it by.
    only_moves: bool = False
    freed_bytes: int = 0
    only_promises: bool = False  # Those moves are all commits of prepared transactions.
    promised_bytes: int = 0  # the room that those commits will need, which nothing else may take

    @property
    def is_durable(self) -> bool:
        return bool(self.messages or self.deleted or self.records)

    @property
    def touches_spill(self) -> bool:
        return bool(self.spilled or self.spill_deleted or self.spill_floors)


class Store(Protocol):
    """Every method raises StoreError, and nothing else, when it fails."""

    @property
    def description(self) -> str:
        """Where the data is, for people, with no password."""

    @property
    def size_bytes(self) -> int:
        """The space in use, as last measured. It costs nothing to read."""

    @property
    def spill_bytes(self) -> int: ...

    @property
    def healthy(self) -> bool:
        """False from a failed call or a lost connection until the store works again."""

    async def acquire(self, *, on_standby: Callable[[], None] | None) -> None:
        """Become the only broker on this store, create or migrate the schema, and drop the spill.

        If another broker has it, call `on_standby` and wait for our turn; with no such callback,
        raise StoreError. It can be cancelled, and called again after `release`.
        """

    def is_held(self) -> bool:
        """Whether we are still certainly the only broker. Asked before each write to a socket."""

    async def wait_lost(self) -> None:
        """Return once `is_held` has turned false."""

    async def load(self) -> list[Record]:
        """Return every record, in time that does not depend on the number of messages."""

    async def commit(self, batch: Batch) -> None:
        """Return once the batch is synced.

        StoreError means that none of its durable part was stored; writing its spill part again
        must be harmless. An outcome that cannot be found out is StoreLost.
        """

    async def read(
        self,
        log_id: int,
        *,
        spilled: bool,
        after_seq: int,
        through_seq: int,
        max_rows: int,
        max_bytes: int,
    ) -> list[MessageRow]:
        """Return the first rows of that range, in order. Only an empty range gives none."""

    async def read_ranges(self, ranges: Sequence[Range]) -> list[list[MessageRow]]:
        """Return all rows of each range, in order. They are short, and of distinct durable logs."""

    async def fetch(self, seqs: Sequence[int], *, spilled: bool) -> list[MessageRow]:
        """Return those of these rows that exist, in order."""

    async def due(
        self, log_id: int, *, spilled: bool, after: tuple[int, int], max_rows: int
    ) -> list[tuple[int, int, int]]:
        """Return (due_ms, seq, payload size) of the first rows with (due_ms, seq) > `after`.

        Rows that are never due are left out. An index serves it.
        """

    async def audit(self, log_id: int) -> int:
        """Return how many of a durable log's rows are missing, in time that grows with the log.

        Raises StoreDamaged if they are only hidden, by an index that disagrees with its table.
        """

    async def tidy(self) -> bool:
        """Do a few milliseconds of clean-up, and return whether more is waiting.

        It deletes rows under a log's floor and rows whose log record was deleted (also if a crash
        came between), and gives free space back to the file system.
        """

    async def release(self) -> None:
        """Let another broker have the store, and close it. Safe to call at any point."""
