"""Read a log's messages. Every stored row passes here, and a damaged one goes no further.

What a method returns is exact until the caller next awaits. One whose name ends in `_in_turn` is
for a job that already has its turn at the store.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from mantou.core.model.sizes import Sizes
from mantou.core.persistence.checksums import is_payload_sound
from mantou.core.persistence.formats import MessageFormat
from mantou.core.persistence.large_bodies import LargeBodies
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Log, Message, MessageRef
from mantou.core.persistence.storage import MessageRow
from mantou.core.persistence.store_loop import StoreLoop


class Inspector(Protocol):
    """Is shown what a read found, during that read's turn."""

    async def check_page(
        self, log: Log, after_seq: int, after_ordinal: int | None, rows: list[MessageRow]
    ) -> None:
        """`rows` follow that position, or are none and so the log should end there."""

    async def read_again(self, log: Log, refs: list[MessageRef]) -> list[MessageRow]:
        """Look in the log's index for rows that the table did not have."""

    def set_aside(self, log: Log, refs: list[MessageRef]) -> None:
        """These fail their checksum."""


class Pages:
    inspector: Inspector  # which needs most other parts, and so is set once they are made

    def __init__(self, commits: StoreLoop, format: MessageFormat, sizes: Sizes) -> None:
        self.commits = commits
        self.sizes = sizes
        self.large = LargeBodies(commits, sizes)
        self._format = format

    async def read(
        self, log: Log, after_seq: int, after_ordinal: int | None = None, max_rows: int = 0
    ) -> tuple[list[Message], MessageRef]:
        """Return a log's next rows, even hidden ones, and the position that they reach.

        With the ordinal at `after_seq`, a row that is missing just before the page is noticed too.
        """
        limits = max_rows or self.sizes.page_rows, self.sizes.page_bytes
        read = partial(self.read_in_turn, log, after_seq, *limits, after_ordinal)
        return await self.commits.call(read)

    async def page(self, log: Log, after_seq: int, max_rows: int = 0) -> tuple[list[Message], int]:
        """Return some messages, perhaps none before the log's end, and the seq to go on from."""
        messages, reached = await self.read(log, after_seq, None, max_rows)
        return [message for message in messages if not log.is_gone(message.seq)], reached.seq

    async def fetch(self, log: Log, refs: list[MessageRef]) -> list[Message]:
        """Return those of these messages that still exist, in order."""
        return await self.commits.call(partial(self.fetch_in_turn, log, refs))

    async def locate(self, log: Log, is_past: Callable[[Message], bool]) -> MessageRef:
        """Return the position before the first message that `is_past`, by bisection.

        The log must not be a queue's, and all that follow that message must be past.
        """
        found = log.tail
        low, high = log.floor_seq, found.seq
        middle = low  # the answer is most often at the very start
        while low < high:
            messages = await self._next_row(log, middle)
            if messages and not is_past(messages[0]):
                low = messages[0].seq
            else:
                high = middle
                if messages and messages[0].seq <= found.seq:
                    found = messages[0].ref.before()
            middle = (low + high) // 2
        return found

    def first_page(self, refs: Iterable[MessageRef], max_bytes: int = 0) -> list[MessageRef]:
        """As many of the first as can be fetched at once, and at least one."""
        page: list[MessageRef] = []
        room = max_bytes or self.sizes.page_bytes
        for ref in refs:
            page.append(ref)
            room -= ref.size + MESSAGE_OVERHEAD_BYTES
            if room <= 0 or len(page) == self.sizes.page_rows:
                break
        return page

    async def read_in_turn(
        self, log: Log, after_seq: int, max_rows: int, max_bytes: int, after_ordinal: int | None
    ) -> tuple[list[Message], MessageRef]:
        after_seq = max(after_seq, log.floor_seq)
        end = log.tail if log.durable else log.spill_edge
        if after_seq < end.seq:
            rows = await self.commits.store.read(
                log.id,
                spilled=not log.durable,
                after_seq=after_seq,
                through_seq=end.seq,
                max_rows=max_rows,
                max_bytes=max_bytes,
            )
            if log.durable:
                await self.inspector.check_page(log, after_seq, after_ordinal, rows)
            if not rows:
                return [], end
            return self._restore(log, rows), _position_of(log, rows[-1])
        messages = log.cached_after(after_seq)
        if len(messages) > max_rows:
            return messages[:max_rows], messages[max_rows - 1].ref
        return messages, log.tail

    async def read_to_ends_in_turn(
        self, starts: list[MessageRef]
    ) -> list[tuple[list[Message], MessageRef]]:
        """The same for all that follows each of these positions, in distinct durable logs."""
        ends = [start.log.tail for start in starts]
        ranges = [(s.log.id, max(s.seq, s.log.floor_seq), s.log.tail.seq) for s in starts]
        found = await self.commits.store.read_ranges(ranges)
        for start, (_, after_seq, _), rows in zip(starts, ranges, found, strict=True):
            await self.inspector.check_page(start.log, after_seq, start.ordinal, rows)
        return [
            (self._restore(start.log, rows), _position_of(start.log, rows[-1]) if rows else end)
            for start, end, rows in zip(starts, ends, found, strict=True)
        ]

    async def fetch_in_turn(self, log: Log, refs: list[MessageRef]) -> list[Message]:
        seqs = sorted(ref.seq for ref in refs if ref.seq > log.floor_seq)
        on_disk = [seq for seq in seqs if log.durable or seq <= log.spill_edge.seq]
        rows = await self.commits.store.fetch(on_disk, spilled=not log.durable) if on_disk else []
        if log.durable and len(rows) < len(on_disk):
            found = {row[0] for row in rows}
            absent = [ref for ref in refs if ref.seq not in found]
            rows = sorted(rows + await self.inspector.read_again(log, absent))
        cached = [log.cache[seq] for seq in seqs[len(on_disk) :] if seq in log.cache]
        return self._restore(log, [row for row in rows if row[1] == log.id]) + cached

    async def _next_row(self, log: Log, after_seq: int) -> list[Message]:
        """None means that the log ends there."""
        messages: list[Message] = []
        while not messages and after_seq < log.tail.seq:
            messages, reached = await self.read(log, after_seq, None, 1)
            after_seq = reached.seq
        return messages

    def _restore(self, log: Log, rows: list[MessageRow]) -> list[Message]:
        if rows and rows[0][0] <= log.floor_seq:  # trimmed during the read
            rows = [row for row in rows if row[0] > log.floor_seq]
        messages = self._format.restore(log, rows)
        if damaged := {m.seq: m.ref for m in messages if not is_payload_sound(m.flags, m.payload)}:
            self.inspector.set_aside(log, list(damaged.values()))
            return [message for message in messages if message.seq not in damaged]
        return messages


def _position_of(log: Log, row: MessageRow) -> MessageRef:
    return MessageRef(log, row[0], row[2], row[3])
