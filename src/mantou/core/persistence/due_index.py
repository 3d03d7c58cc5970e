"""When a log's messages in memory come due. A sweep fills it, so a send pays nothing for it."""

from collections.abc import Collection
from heapq import heapify, heappop, heappush


class DueIndex:
    __slots__ = ("_due", "_later", "through_seq")

    def __init__(self) -> None:
        self.through_seq = 0
        # Each entry is a time and a seq. Some messages have gone since.
        self._later: list[tuple[int, int]] = []  # a heap
        self._due: list[tuple[int, int]] = []

    def extend(self, entries: list[tuple[int, int]]) -> None:
        """Add the messages that follow `through_seq`. A time of 0 is never."""
        for entry in entries:
            self.through_seq = entry[1]
            if entry[0]:
                heappush(self._later, entry)

    def due(self, now_ms: int, present: Collection[int]) -> list[int]:
        """Those that are due and still present, the earliest first."""
        later = self._later
        if len(later) > 2 * len(present):
            later[:] = [entry for entry in later if entry[1] in present]
            heapify(later)
        for entry in self._due:  # They may have been in flight, and the clock may have gone back.
            if entry[1] in present:
                heappush(later, entry)
        self._due = []
        while later and (later[0][0] <= now_ms or later[0][1] not in present):
            if (entry := heappop(later))[1] in present:
                self._due.append(entry)
        return [seq for _, seq in self._due]

    def next_due_ms(self) -> int:
        return self._later[0][0] if self._later else 0
