"""Look for damage in the embedded store. Nothing here writes, and every call blocks."""

import os
import shlex
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from mantou.core.model.errors import StoreDamaged
from mantou.core.persistence.checksums import is_total_sound
from mantou.core.persistence.storage import SCHEDULER_ID, MessageRow
from mantou.store.embedded import commitlog, highwater, manifest, naming, replacing
from mantou.store.embedded.committer import CREATE_FOLDED, Contents, read_folded
from mantou.store.sql import queries, schema
from mantou.store.sql.recent import RecentChanges
from mantou.store.sqlite.connection import DIALECT, Connection

RESCUE_PREFIX = "rescued-"
_MAX_PROBLEMS = 20
_AUDIT_PAGE_ROWS = 50_000


class Damaged(StoreDamaged):
    def __init__(self, path: Path, *causes: object, or_else: str = "") -> None:
        self.causes = [str(cause) for cause in causes]
        super().__init__(
            f"The store {path} is damaged ({self.causes[0]}), and is left as it is. "
            f"`mantou store salvage NEW --data {shlex.quote(str(path.parent))}` copies what can be "
            "read into a new folder, and lists what is lost. Or restore a backup."
            + (f" {or_else}" if or_else else "")
        )


class Rescued(StoreDamaged):
    def __init__(self, path: Path, copy: Path) -> None:
        super().__init__(
            f"The store {path} was deleted or replaced while in use. Its broker has saved all "
            f"that it held in {copy}. To serve that, stop the broker and run "
            f"`{replacing.command(path.parent, copy, keep=False)}`. To do without it, delete "
            f"that folder and {path.name}-*."
        )


def misplaced_row(path: Path, page: list[MessageRow]) -> Damaged:
    return Damaged(path, f"a row near message {page[0][0]} is altered or out of its place")


def log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def log_index_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-shm")


def commit_log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-commits")


def damage_report_of(path: Path) -> Path:
    """Left by a broker that met damage which a start would not find."""
    return path.with_name(f"{path.name}-damaged")


def error_name(error: BaseException) -> str:
    return getattr(error, "sqlite_errorname", None) or ""


def is_damage(error: BaseException) -> bool:
    return error_name(error).startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Our own SQL cannot fail on our own tables, or give values of other types, but by damage."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if is_damage(error) or error_name(error) in ("", "SQLITE_ERROR", "SQLITE_TOOBIG"):
            raise Damaged(path, error) from error
        raise
    except (TypeError, ValueError, AttributeError, struct.error) as error:
        raise Damaged(path, "a stored value is not of its type") from error


class Logs(NamedTuple):
    """Read before the tables are. A broker may fold meanwhile, which only puts those ahead."""

    confirmed: int
    commits: bytes

    @classmethod
    def of(cls, path: Path) -> "Logs":
        return cls(highwater.read(path), commitlog.contents(commit_log_of(path)))


def refuse_rescued(path: Path) -> None:
    """For a store whose file is missing."""
    if copies := sorted(path.parent.glob(f"{RESCUE_PREFIX}*/{path.name}")):
        raise Rescued(path, copies[-1].parent)


def refuse_remains(path: Path) -> None:
    """For a store whose file is missing. A new one must not take its place without a word."""
    refuse_rescued(path)
    for other in log_of(path), commit_log_of(path), highwater.file_of(path):
        if os.path.lexists(other):
            anew = f"To give up all that it held and start empty, delete {path.name}-*."
            raise Damaged(path, f"the file is missing, but {other.name} is there", or_else=anew)


def read_version(connection: Connection, path: Path) -> int:
    version = connection.run(queries.version(DIALECT))
    if version == 0:
        raise Damaged(path, "it does not have Mantou's tables")
    if connection.rows(f"SELECT count(*) FROM {schema.FORMAT.name}") != [(version,)]:
        raise Damaged(path, f"{schema.FORMAT.name} has been altered")
    schema.refuse_newer(version, str(path))
    return version


def inspect(connection: Connection, path: Path, logs: Logs, *, whole: bool) -> Contents:
    """Raises Damaged. Unless it is `whole`, its time does not depend on the backlog."""
    with reading(path):
        version = read_version(connection, path)
        _check_schema(connection, path, version)
        if whole:
            _check_pages(connection, path, f"integrity_check({_MAX_PROBLEMS})")
        else:
            for name in connection.run(queries.table_names(DIALECT)):
                if name.startswith("mantou_") and name != schema.MESSAGES.name:
                    _check_pages(connection, path, f"quick_check({name})")
            for order in ("seq", "seq DESC", "log_id", "log_id DESC"):
                connection.rows(f"SELECT flags FROM mantou_messages ORDER BY {order} LIMIT 1")
        _check_newest_rows(connection, path)
        made_for = manifest.made_for(connection)
        if made_for > version:
            raise Damaged(path, f"it had format {made_for}, and now says {version}")
        if made_for == version and (problems := manifest.problems(connection, version)):
            raise Damaged(path, *problems[:_MAX_PROBLEMS])
        contents = _read_commits(connection, path, logs, version)
    if damage_report_of(path).exists():
        cause = damage_report_of(path).read_text("utf-8", "replace")
        raise Damaged(path, f"{cause}, says {damage_report_of(path).name}")
    return contents


def _check_schema(connection: Connection, path: Path, version: int) -> None:
    select = "SELECT CAST(name AS BLOB), CAST(sql AS BLOB) FROM sqlite_master"
    found = dict(connection.rows(select))
    with closing(Connection(":memory:")) as model:
        for each in schema.FORMATS[:version]:
            for sql in each.step(DIALECT):
                model.rows(sql)
        model.rows(CREATE_FOLDED)
        for name, sql in model.rows(select):
            if found.get(name) != sql:
                how = "has been altered" if name in found else "is missing"
                raise Damaged(path, f"{name.decode()} {how}")


def _check_pages(connection: Connection, path: Path, pragma: str) -> None:
    lines = [line for (text,) in connection.rows(f"PRAGMA {pragma}") for line in text.splitlines()]
    if lines != ["ok"]:
        raise Damaged(path, *(line for line in lines if not line.startswith("***")))


def _check_newest_rows(connection: Connection, path: Path) -> None:
    """A log's end is taken from its newest row. If that lies, no read may ever come to it."""
    for log_id, flags, own_log_id, *numbers in connection.rows(
        "SELECT id, flags, log_id, seq, ordinal, volume, stored_ms, due_ms, encoding,"
        " length(payload) FROM mantou_logs l JOIN mantou_messages m ON m.seq ="
        f" {DIALECT.newest_seq_of('l.id')}"
    ):
        if own_log_id != log_id or not is_total_sound(flags, log_id + sum(numbers)):
            name = naming.of_log(connection, log_id)
            raise Damaged(path, f"the newest message of {name} has an altered header")


def _read_commits(connection: Connection, path: Path, logs: Logs, version: int) -> Contents:
    folded, log = read_folded(connection), commit_log_of(path)
    recent, number, position = RecentChanges(), folded.number, 0
    first = commitlog.entry_at(logs.commits, 0, version)
    if folded.salt:
        if not log.exists():
            raise Damaged(path, f"{log.name} is missing, and the last broker did not stop cleanly")
        if log.stat().st_size < folded.log_bytes:
            raise Damaged(path, f"{log.name} is cut short")
        if first and first.number > number + 1:
            lost = f"{first.number - number - 1:,} commit(s) are missing from {log_of(path).name}"
            raise Damaged(path, lost)
        for entry in commitlog.scan(logs.commits, version, folded.salt):
            if entry.position != position:  # A crash can tear only the last.
                where = f"from byte {position:,} to {entry.position:,}"
                raise Damaged(path, f"{log.name} is unreadable {where}")
            recent.add(entry.changes)
            number, position = number + 1, entry.end
    if logs.confirmed > number:
        lost = f"the last {logs.confirmed - number:,} commit(s) are missing"
        raise Damaged(path, f"{lost} from {log_of(path).name} or {log.name}")
    # A backup may be restored beside a later log, whose entries must not look like lost ones.
    if first and not folded.salt:
        later = commitlog.scan(logs.commits, version, first.salt)
        number = max(number, *(entry.number for entry in later))
    return Contents(version, recent, number)


def audit(connection: Connection, path: Path, log_id: int) -> int:
    """As `Store.audit`. The tables must hold every commit."""
    log = connection.run(queries.log_record(DIALECT, log_id))
    if log is None:
        return 0
    indexed = _count_in_order(connection, path, log_id, log.floor_seq, log.last_seq)
    missing = log.last_ordinal - log.removed_count - indexed
    if missing:
        [(stored,)] = connection.rows(
            "SELECT count(*) FROM mantou_messages NOT INDEXED WHERE log_id = ? AND seq > ?",
            (log_id, log.floor_seq),
        )
        if stored != indexed:
            name = naming.of_log(connection, log_id)
            raise Damaged(path, f"{name} has {stored:,} messages, and its index {indexed:,}")
    # Elsewhere a message that the due index hides still expires, when its turn comes.
    if log.owner_id == SCHEDULER_ID and connection.rows(
        "SELECT 1 FROM mantou_messages m WHERE log_id = ? AND due_ms > 0"
        f" AND NOT EXISTS (SELECT 1 {DIALECT.messages_of('m.log_id', 'due')}"
        " AND due_ms > 0 AND due_ms = m.due_ms AND seq = m.seq) LIMIT 1",
        (log_id,),
    ):
        raise Damaged(path, "a scheduled message is missing from its index")
    return max(missing, 0)


def _count_in_order(
    connection: Connection, path: Path, log_id: int, after_seq: int, through_seq: int
) -> int:
    """Count a log's index entries. One that is out of its place can be missed by a search."""
    count = 0
    while True:
        [(text, lowest_id)] = connection.rows(
            "SELECT group_concat(seq), min(log_id) FROM (SELECT seq, log_id"
            f" {DIALECT.messages_of()} AND seq > ? AND seq <= ? ORDER BY log_id, seq"
            f" LIMIT {_AUDIT_PAGE_ROWS})",
            (log_id, after_seq, through_seq),
        )
        if text is None:
            return count
        seqs = [after_seq, *map(int, text.split(","))]
        if lowest_id != log_id or seqs != sorted(set(seqs)):
            raise Damaged(path, f"the index of {naming.of_log(connection, log_id)} is out of order")
        count, after_seq = count + len(seqs) - 1, seqs[-1]
