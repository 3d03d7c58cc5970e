"""Copy all that can be read of a damaged embedded store into a new one, and list the rest.

SQLite never opens the source: it would change it, and it gives up at the first damage. The files
are read as they are (`wal`, `pages`, `btree`, `roots`, `history`), `gather` sorts what they hold by
how far it can be trusted (`records`, `messages`), and it is made to fit (`owners`, `rebuild`).
"""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from random import SystemRandom

from mantou.core.model.errors import StoreError
from mantou.core.model.settings import Limits
from mantou.core.persistence.formats import MessageFormat
from mantou.core.persistence.storage import Batch, MessageRow, Record
from mantou.store.embedded.disk import Disk
from mantou.store.embedded.inspection import commit_log_of, log_of, refuse_rescued
from mantou.store.embedded.new_folder import drafting
from mantou.store.embedded.snapshots import FILE_NAME, holds_store, no_store_at
from mantou.store.embedded.storefile import StoreFile
from mantou.store.salvage.files import DamagedFile
from mantou.store.salvage.gather import gather
from mantou.store.salvage.history import Historian
from mantou.store.salvage.messages import Messages
from mantou.store.salvage.rebuild import Rebuild
from mantou.store.salvage.records import Records
from mantou.store.salvage.report import Report
from mantou.store.salvage.wal import Wal
from mantou.store.sql.changes import ROW_OVERHEAD_BYTES, changes_of
from mantou.store.system import folder
from mantou.store.system.locking import without_broker

_BATCH_BYTES = 4 * folder.MB


def salvage(data: Path, target: Path, format: MessageFormat, limits: Limits, now_ms: int) -> Report:
    """Make `target` a data folder. Its file is whole and synced, or absent."""
    source, copy = data.absolute() / FILE_NAME, target.absolute() / FILE_NAME
    if not source.exists():
        refuse_rescued(source)
    if not holds_store(data):
        raise no_store_at(source)
    report = Report(str(source), str(copy), now_ms)
    with ExitStack() as stack:
        try:
            stack.enter_context(without_broker(source))
            file, wal, commits = (
                stack.enter_context(closing(DamagedFile(path)))
                for path in (source, log_of(source), commit_log_of(source))
            )
            history = Historian(source, file, Wal(wal), commits).choose()
        except OSError as error:
            raise StoreError(
                f"Cannot read {error.filename or source}: {error.strerror}. "
                "Run this as the broker's user."
            ) from error
        with (
            drafting(target, "new store") as draft,
            closing(Messages(draft.with_name("found.db"), history.pages, format)) as messages,
        ):
            records = Records(limits)
            whole = gather(history, records, messages)
            _write(draft.parent, Rebuild(history, whole, records, messages, report).run(), messages)
    return report


def _write(draft: Path, records: Iterable[Record], rows: Iterable[MessageRow]) -> None:
    file = StoreFile(draft, folder.Room(draft, lambda: 0, reserve=False), Disk(), SystemRandom())
    committer = file.open()
    try:
        batch, size = Batch(records={(type(each), each.id): each for each in records}), 0
        for row in rows:
            batch.messages.append(row)
            if (size := size + len(row[-1]) + ROW_OVERHEAD_BYTES) >= _BATCH_BYTES:
                committer.write(changes_of(batch))
                batch, size = Batch(), 0
        committer.write(changes_of(batch))
        # Closing would keep quiet about a checkpoint that fails.
        committer.write((), last=True)
        committer.connection.checkpoint()
    finally:
        file.close(committer)
    if log_of(file.path).exists():
        raise OSError(0, "its write-ahead log could not be emptied")
