"""Read logs in order through a bounded window. Queues and durable subscriptions both do.

A cursor that has reached the end of its log is *live*, and is handed each new message. When its
window is full it stops, and later catches up from the store, a page at a time.
"""

from collections import OrderedDict
from collections.abc import Callable
from heapq import heapify, heappop, heappush, heapreplace
from typing import Final

from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Follower, Log, Message, MessageRef
from mantou.core.persistence.pages import Pages
from mantou.core.persistence.store_loop import RETRY_MS

Filter = Callable[[Message], bool]

_SHORT_BYTES: Final = 32 * 1024


class Cursor(Follower):
    def __init__(self, reader: "Reader", start: MessageRef, revisit: list[MessageRef]) -> None:
        self.reader = reader
        self.log = start.log
        self.filter = None if start.log.is_private else reader.filter
        self.ready: OrderedDict[int, Message] = OrderedDict()
        self.live = not revisit and start.seq >= start.log.tail.seq
        self.queued = False
        self.reads_ahead = False  # the next page is wanted as soon as this one is begun
        self._start_seq = start.seq
        self._scanned = start  # only while not live
        self._revisit = {ref.seq: ref for ref in revisit}  # below the start, and read first
        self._room_bytes = 0
        self._loading = False
        self._epoch = 0
        self._large = reader.pages.large
        self._awaited: MessageRef | None = None  # the next message, if there was no memory for it

    def next_position(self) -> MessageRef:
        for message in self.ready.values():
            return message.ref.before()
        return self.log.tail if self.live else self._scanned

    def lowest_seq(self) -> int:
        """No message that this cursor has yet to give comes before this."""
        for seq in self.ready:
            return seq
        return next(iter(self._revisit), self._scanned.seq + 1)

    def offer(self, message: Message) -> None:
        """Take the log's new tail. The cursor must be live."""
        reader = self.reader
        if self.filter is not None and not self.filter(message):
            return
        ready = self.ready
        if not ready:
            self._room_bytes = reader.memory.window_bytes(len(reader.heap) + 1)
        elif self._room_bytes <= 0:
            self.live = False
            self._scanned = message.ref.before()
            return
        if message.ref.size < self._large.from_bytes or self._large.admit(self, message):
            self._room_bytes -= len(message.payload) + MESSAGE_OVERHEAD_BYTES
            ready[message.seq] = message
        else:
            self.live, self._scanned, self._awaited = False, message.ref.before(), message.ref
        if not self.queued:
            reader.enqueue(self)

    def remove(self, seq: int) -> None:
        """Take a message out of the window, if it is there."""
        message = self.ready.pop(seq, None)
        if message is not None and message.ref.size >= self._large.from_bytes:
            self._large.dismiss(self, seq)

    def pass_over(self, seq: int) -> None:
        self.remove(seq)
        self._revisit.pop(seq, None)

    def withdraw(self, seq: int) -> None:
        if seq > self._start_seq:
            self.remove(seq)

    def put_back(self, seq: int) -> None:
        refs = [message.ref for message in self.ready.values() if message.seq >= seq]
        for ref in refs:
            self.remove(ref.seq)
        self._revisit = {ref.seq: ref for ref in refs if ref.seq <= self._start_seq} | self._revisit
        if unread := [ref for ref in refs if ref.seq > self._start_seq]:
            self._scanned = unread[0].before()
        elif self.live:
            self._scanned = self.log.tail
        self._awaited = refs[0]
        self.live = self.reads_ahead = False
        self._abandon_read()

    def take_turn(self) -> None:
        epoch = self._epoch
        self.log.commits.schedule(lambda: self._load(epoch))

    def rewind(self, position: MessageRef) -> None:
        """Read again from here, if the cursor is past it."""
        current = self.next_position()
        self.reset(position if position.seq < current.seq else current)

    def reset(self, position: MessageRef) -> None:
        self.ready.clear()
        self._large.dismiss_all(self)
        self.live = self.reads_ahead = False
        self._scanned, self._awaited = position, None
        self._abandon_read()
        self.reader.reorder(self)

    def wake(self) -> None:
        self.reader.wake()

    def close(self) -> None:
        self._large.dismiss_all(self)
        self._abandon_read()
        del self.log.cursors[self]

    def refill(self) -> bool:
        """Move on without waiting if that is possible. If not, start a read and return False."""
        log = self.log
        self.reads_ahead = False
        if self._loading:
            return False
        if self._awaited is not None and not self._large.has_no_wait(self._awaited):
            self._loading = True
            self._large.wait(self, self._awaited)
            return False
        if not self._revisit:
            after_seq = max(self._scanned.seq, log.floor_seq)
            if after_seq >= log.tail.seq or not log.count:
                self.live = True
                return True
            if not log.durable and after_seq >= log.spill_edge.seq and self.filter is None:
                self._admit(log.cached_after(after_seq), log.tail)
                return True
        self._loading = True
        epoch = self._epoch
        log.commits.schedule(lambda: self._load(epoch))
        return False

    def _abandon_read(self) -> None:
        self._loading = False
        self._epoch += 1
        self._large.leave(self)

    async def _load(self, epoch: int) -> None:
        if epoch != self._epoch:
            return
        commits = self.log.commits
        window_bytes = commits.memory.window_bytes(len(self.reader.heap) or 1)
        has_many_logs = len(self.reader.heap) > self.reader.pages.sizes.few_readers
        try:
            if self._revisit:
                await self._load_revisited(epoch, window_bytes)
            elif has_many_logs and self._short_rest_bytes(window_bytes):
                await self._load_with_others(window_bytes)
            else:
                await self._load_page(epoch, window_bytes)
        except Exception as error:
            commits.faults.report("Reading the store", error)
            commits.clock.call_later(RETRY_MS, lambda: commits.schedule(lambda: self._load(epoch)))
            return
        finally:
            if epoch == self._epoch:
                self._large.leave(self)
        if epoch == self._epoch:
            self._loading = False
            self.log.note_progress()
            self.reader.wake()

    async def _load_page(self, epoch: int, window_bytes: int) -> None:
        pages = self.reader.pages
        max_rows = pages.sizes.page_rows if self.filter is None else pages.sizes.filtered_page_rows
        max_rows = min(max_rows, 1 + window_bytes // MESSAGE_OVERHEAD_BYTES)
        start = self._scanned
        messages, reached = await pages.read_in_turn(
            self.log, start.seq, max_rows, window_bytes, start.ordinal
        )
        if epoch == self._epoch:
            size = reached.volume - messages[0].ref.before().volume if messages else window_bytes
            self._admit(messages, reached)
            has_room = 2 * (size + len(messages) * MESSAGE_OVERHEAD_BYTES) < window_bytes
            has_room = has_room and self._awaited is None
            self.reads_ahead = has_room and not self.live and self.filter is None
            if self.filter is not None and len(self.log.cursors) > 1:
                self._share(messages, start.seq, reached)

    def _share(self, messages: list[Message], after_seq: int, reached: MessageRef) -> None:
        """Take along the other selective cursors that this page serves."""
        log = self.log
        pages: dict[Follower, list[Message]] = {
            cursor: []
            for cursor in log.cursors
            if isinstance(cursor, Cursor) and cursor._can_join(after_seq, reached.seq)
        }
        if len(pages) <= self.reader.pages.sizes.few_readers:
            pages = dict.fromkeys(pages, messages)
        else:
            for message in messages:
                for follower in log.owner.cursors_for(message):
                    if follower in pages:
                        pages[follower].append(message)
        woken = [c for c, page in pages.items() if isinstance(c, Cursor) and c._join(page, reached)]
        # All must be known to have their pages before any delivers, or the first would get it all.
        for cursor in [self, *woken]:
            cursor.reader.prepare()
        for cursor in woken:
            cursor.wake()

    def _can_join(self, after_seq: int, through_seq: int) -> bool:
        if self.live or self.filter is None or self._revisit or self._awaited is not None:
            return False
        has_room = self._room_bytes > 0 or not self.ready
        return has_room and after_seq <= max(self._scanned.seq, self.log.floor_seq) < through_seq

    def _join(self, messages: list[Message], reached: MessageRef) -> bool:
        """Take in a page that another has read. Return whether its reader must be looked at."""
        if not messages and reached.seq < self.log.tail.seq:
            self._scanned = reached
            return False
        room_bytes = self._room_bytes if self.ready else self.reader.memory.window_bytes()
        scanned_seq = self._scanned.seq
        messages = [message for message in messages if message.seq > scanned_seq]
        self._admit(messages, reached)
        for message in messages:
            if message.seq in self.ready:
                room_bytes -= len(message.payload) + MESSAGE_OVERHEAD_BYTES
        self._room_bytes = room_bytes
        self._abandon_read()  # A read that it has asked for is no longer needed.
        return True

    async def _load_with_others(self, window_bytes: int) -> None:
        """Read the short backlogs of many logs at once, as a wildcard subscriber finds them."""
        pages = self.reader.pages
        epochs, room = {self: self._epoch}, pages.sizes.page_bytes
        for cursor in self.reader.first(pages.sizes.page_rows):
            is_waiting = not (cursor.live or cursor.ready or cursor._revisit or cursor._loading)
            if is_waiting and 0 < (size := cursor._short_rest_bytes(window_bytes)) <= room:
                epochs[cursor] = cursor._epoch
                room -= size
        found = await pages.read_to_ends_in_turn([cursor._scanned for cursor in epochs])
        for (cursor, epoch), (messages, reached) in zip(epochs.items(), found, strict=True):
            if epoch == cursor._epoch and (cursor is self or not cursor._loading):
                cursor._admit(messages, reached)
                cursor.log.note_progress()

    def _short_rest_bytes(self, window_bytes: int) -> int:
        """At most how much is left to read, or 0 if that takes a read of its own."""
        log, start = self.log, self._scanned
        count, size = log.count, log.volume
        if not log.owner.address.is_queue and start.seq > log.floor_seq:
            count, size = log.tail.ordinal - start.ordinal, log.tail.volume - start.volume
        size += count * MESSAGE_OVERHEAD_BYTES
        # Any read takes one message, whatever the window.
        limit = _SHORT_BYTES if count == 1 else min(window_bytes, _SHORT_BYTES)
        return size if log.durable and count > 0 and size <= limit else 0

    async def _load_revisited(self, epoch: int, window_bytes: int) -> None:
        pages = self.reader.pages
        wanted = pages.first_page(self._revisit.values(), window_bytes)
        messages = await pages.fetch_in_turn(self.log, wanted)
        if epoch == self._epoch:
            left = self._fill([m for m in messages if m.seq in self._revisit])
            for ref in wanted:
                if left is not None and ref.seq >= left.seq:
                    break
                if self._revisit.pop(ref.seq, None) is not None and ref.seq not in self.ready:
                    self.reader.missing.append(ref)

    def _admit(self, messages: list[Message], reached: MessageRef) -> None:
        held, accepts = self.log.held, self.filter
        if held:
            messages = [message for message in messages if message.seq not in held]
        if accepts is not None:
            messages = [message for message in messages if accepts(message)]
        if (left := self._fill(messages)) is not None:
            reached = left.before()
        self._scanned = reached
        self._room_bytes = self.log.commits.memory.window_bytes() // 2
        self.live = reached.seq >= self.log.tail.seq

    def _fill(self, messages: list[Message]) -> MessageRef | None:
        """Put these into the window. Return the first that has to stay out, if any."""
        ready, large = self.ready, self._large
        large_bytes = 0
        self._awaited = None
        for message in messages:
            if message.ref.size >= large.from_bytes:
                is_full = large_bytes >= self.reader.memory.window_bytes()
                if is_full or not large.admit(self, message):
                    self._awaited = message.ref
                    return message.ref
                large_bytes += message.ref.size
            ready[message.seq] = message
        return None


class Reader:
    """Merges the cursors of several logs, by priority and then by sequence."""

    def __init__(self, pages: Pages, filter: Filter | None, wake: Callable[[], None]) -> None:
        self.pages = pages
        self.memory = pages.commits.memory
        self.filter = filter
        self.wake = wake  # called when a page has arrived
        self.prepare: Callable[[], None] = _nothing  # and before that, if others have it too
        self.cursors: dict[Log, Cursor] = {}
        self.missing: list[MessageRef] = []  # to be revisited, but no longer in the store
        # The cursors that may have something to give. Each seq is only a lower bound.
        self.heap: list[tuple[int, int, int, Cursor]] = []
        self.memory.open_readers += 1

    def follow(self, start: MessageRef, revisit: list[MessageRef] | None = None) -> Cursor:
        cursor = self.cursors[start.log] = Cursor(self, start, revisit or [])
        start.log.cursors[cursor] = None
        if not cursor.live:
            self.enqueue(cursor)
        return cursor

    def unfollow(self, log: Log) -> None:
        cursor = self.cursors.pop(log)
        cursor.close()
        self._dequeue(cursor)

    def unfollow_all(self) -> None:
        for cursor in self.cursors.values():
            cursor.close()
        self.cursors.clear()
        self.heap.clear()
        self.missing.clear()

    def close(self) -> None:
        self.unfollow_all()
        self.memory.open_readers -= 1

    def enqueue(self, cursor: Cursor) -> None:
        cursor.queued = True
        heappush(self.heap, (-cursor.log.priority, cursor.lowest_seq(), cursor.log.id, cursor))

    def reorder(self, cursor: Cursor) -> None:
        self._dequeue(cursor)
        self.enqueue(cursor)

    def first(self, count: int) -> list[Cursor]:
        """The cursors that come next, in time that does not depend on how many there are."""
        heap = self.heap
        found: list[Cursor] = []
        frontier = [(heap[0], 0)] if heap else []
        while frontier and len(found) < count:
            entry, at = heappop(frontier)
            found.append(entry[3])
            for child in range(2 * at + 1, min(2 * at + 3, len(heap))):
                heappush(frontier, (heap[child], child))
        return found

    def peek(self) -> Cursor | None:
        """Return the cursor whose first ready message is the next one.

        None means that there is no more or, if `heap` is not empty, that `wake` will be called.
        """
        heap = self.heap
        while heap:
            rank, bound, log_id, cursor = heap[0]
            if not cursor.ready and cursor.live:
                heappop(heap)
                cursor.queued = False
            elif len(heap) > 1 and (seq := cursor.lowest_seq()) > bound:
                heapreplace(heap, (rank, seq, log_id, cursor))
            elif cursor.ready:
                if cursor.reads_ahead and len(cursor.ready) < self.pages.sizes.page_rows:
                    cursor.refill()
                return cursor
            elif not cursor.refill():
                break
        return None

    def _dequeue(self, cursor: Cursor) -> None:
        if cursor.queued:
            cursor.queued = False
            self.heap[:] = [entry for entry in self.heap if entry[3] is not cursor]
            heapify(self.heap)


def _nothing() -> None:
    pass


def both(first: Filter | None, second: Filter | None) -> Filter | None:
    if first is None or second is None:
        return first or second
    return lambda message: first(message) and second(message)
