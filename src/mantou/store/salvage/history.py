"""Decide which commits of the two logs belong to a store, and whether any are missing."""

from pathlib import Path
from typing import Final, NamedTuple

from mantou.core.model.errors import StoreError
from mantou.store.embedded import commitlog, highwater, pairing
from mantou.store.embedded.commitlog import NUMBERED_SINCE, Entry
from mantou.store.embedded.inspection import log_of
from mantou.store.salvage import roots
from mantou.store.salvage.files import DamagedFile
from mantou.store.salvage.pages import Pages
from mantou.store.salvage.wal import Frame, Wal
from mantou.store.sql import schema
from mantou.store.sqlite.connection import PAGE_BYTES

_MAX_COMMIT_LOG_BYTES: Final = 64 * 1024 * 1024


class History(NamedTuple):
    pages: Pages
    number: int  # of the last commit in those pages, or 0 if that is not known
    entries: list[Entry]  # of the commit log, to be applied to them
    holes: list[str]  # why commits may be missing, in a sentence each


class Historian:
    def __init__(self, path: Path, file: DamagedFile, wal: Wal, commits: DamagedFile) -> None:
        self._path, self._file, self._wal = path, file, wal
        self._log = commits.read(0, min(commits.size, _MAX_COMMIT_LOG_BYTES))
        self._entries = list(commitlog.scan(self._log, NUMBERED_SINCE))
        self._confirmed = highwater.read(path)
        left = log_of(path), highwater.file_of(path), pairing.stamp_file_of(path)
        self._was_killed = any(each.exists() for each in left)

    def choose(self) -> History:
        wal = self._wal
        if pairing.is_backup(self._file.read(0, PAGE_BYTES)) and self._was_killed:
            raise StoreError(
                f"{self._path} is a backup, and the logs beside it were written for another file. "
                f"Move {self._path.name}-* out of the folder, or put back the file that was there."
            )
        history = self._of(wal.undisputed)
        if len(wal.all) > len(wal.undisputed) and self._is_disproved(history):
            history = self._of(wal.all)
        # A checkpoint may have copied frames that are now lost.
        alone = self._of([])
        history = alone if alone.number > history.number > 0 else history
        if len(reached := roots.formats_reached(history.pages)) > schema.current_version():
            schema.refuse_newer(max(reached), str(self._path))
        return history

    def _is_disproved(self, history: History) -> bool:
        """Whether frames that SQLite would take for a torn write may have been confirmed."""
        if history.holes or self._wal.has_commit_beyond_damage:
            return True
        return not (self._confirmed and history.number)

    def _of(self, frames: list[Frame]) -> History:
        pages = Pages(self._file, self._wal.file, frames)
        salt, number = roots.folded(pages)
        holes = []
        if not all(frame.page for frame in frames):
            holes.append("A part of the write-ahead log is destroyed.")
        if salt and not self._log and not self._confirmed:
            holes.append("The commit log is missing, and the last broker did not stop cleanly.")
        if number or self._entries or self._confirmed:
            return History(pages, number, self._numbered(salt, number, holes), holes)
        return History(pages, 0, self._unnumbered(salt, holes), holes)

    def _numbered(self, salt: int | None, number: int, holes: list[str]) -> list[Entry]:
        entries = self._entries
        newest = max(entries, key=lambda entry: entry.number, default=None)
        if newest is not None and newest.salt == salt:
            entries = [entry for entry in entries if entry.salt == salt]
            number = number if entries[0].position else entries[0].number - 1
        elif newest is None or not self._was_killed:
            entries = []
        elif number:  # The salt is damaged, or the tables are behind.
            entries = sorted((e for e in entries if e.number > number), key=lambda e: e.number)
        else:  # Only the newest entries can be news to the tables, if no fold came after them.
            is_last = newest.number >= self._confirmed
            entries = [entry for entry in entries if is_last and entry.salt == newest.salt]
            number = entries[0].number - 1 if entries else 0
        last = max(self._confirmed, entries[-1].number if entries else 0)
        if number and (missing := last - number - len(entries)) > 0:
            holes.append(f"{missing:,} confirmed commit(s) are in neither the file nor its logs.")
        return entries

    def _unnumbered(self, salt: int | None, holes: list[str]) -> list[Entry]:
        """Older formats do not record how far they got."""
        version = NUMBERED_SINCE - 1
        first = commitlog.entry_at(self._log, 0, version)
        if self._was_killed and not self._wal.all:
            holes.append("The write-ahead log is missing, and the broker did not stop cleanly.")
            salt = None
        if self._was_killed and first and (salt is None or (salt ^ first.salt).bit_count() == 1):
            salt = first.salt
        if not salt:
            return []
        entries = list(commitlog.scan(self._log, version, salt))
        ends = [0, *(entry.end for entry in entries)]
        is_cut = self._log.startswith(salt.to_bytes(8, "little", signed=True), ends[-1])
        if is_cut or [entry.position for entry in entries] != ends[:-1]:
            holes.append("A part of the commit log cannot be read.")
        return entries
