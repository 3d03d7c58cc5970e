"""Non-persistent messages that do not fit in memory. Every call here blocks.

They lie in an unsynced file whose name is removed as soon as it is open. So it is private to this
process, and the operating system takes the space back however the process ends.
"""

import os
import tempfile
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

from mantou.core.persistence.storage import Batch
from mantou.store.sql.changes import message_change, stored_bytes
from mantou.store.sql.garbage import Garbage
from mantou.store.sql.queries import Plan
from mantou.store.sql.schema import MESSAGES
from mantou.store.sqlite.connection import DIALECT, Connection
from mantou.store.system.folder import Room

T = TypeVar("T")


class Spill:
    def __init__(self, folder: Path | None) -> None:
        """The file is made on first use: in `folder`, or failing that in the temporary folder."""
        self.size_bytes = 0
        self._folder = folder
        self._open: tuple[Connection, Room, Path] | None = None
        self._garbage = Garbage(DIALECT, survey=False)

    @property
    def in_use(self) -> bool:
        return self._open is not None

    def write(self, batch: Batch) -> None:
        if not (batch.spilled or self._open):
            return
        connection, room, _ = self._open or self._create()
        for log_id, seq in batch.spill_floors.items():
            self._garbage.raise_floor(log_id, seq)
        if batch.spilled:
            room.admit(stored_bytes(batch.spilled))
        connection.write([message_change(batch.spilled, batch.spill_deleted)], overwrite=True)
        self.size_bytes = connection.space().used_bytes

    def run(self, plan: Plan[list[T]]) -> list[T]:
        return self._open[0].run(plan) if self._open else []

    def tidy(self) -> bool:
        if self._open is None:
            return False
        connection = self._open[0]
        if found := connection.run(self._garbage.find()):
            connection.write([message_change([], list(chain(*found.values())))])
            self._garbage.deleted(found)
        space = connection.space()
        self.size_bytes = space.used_bytes
        return self._garbage.is_waiting or connection.shrink(space)

    def close(self) -> None:
        if self._open is not None:
            connection, _, path = self._open
            self._open = None
            connection.close()
            with suppress(OSError):  # Windows could not remove it while it was open
                path.unlink()
        self.size_bytes = 0
        self._garbage = Garbage(DIALECT, survey=False)

    def _create(self) -> tuple[Connection, Room, Path]:
        try:
            if self._folder is not None:
                self._folder.mkdir(parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(prefix="mantou-spill-", dir=self._folder)
        except OSError:
            descriptor, name = tempfile.mkstemp(prefix="mantou-spill-")
        os.close(descriptor)
        path = Path(name)
        try:
            connection = Connection.unsynced(name)
        finally:
            with suppress(OSError):
                path.unlink()
        connection.transact([(sql, ()) for sql in DIALECT.create_messages(DIALECT, MESSAGES)])
        self._open = connection, Room(path.parent, lambda: self.size_bytes, reserve=False), path
        return self._open
