"""Let a client's flush wait for the messages that it has rejected or held.

Those have to be read before they can be staged, so a flush of the store alone would miss them.
"""

from collections import OrderedDict
from functools import partial

from mantou.core.model.errors import BrokerError, Done
from mantou.core.persistence.group_commit import GroupCommit


class _Flush:
    """One that waits for the moves up to a number. Later ones must not keep it waiting."""

    def __init__(self, last_move: int, done: Done) -> None:
        self.last_move = last_move
        self.done = done
        self.error: BrokerError | None = None


class PendingMoves:
    def __init__(self, commits: GroupCommit) -> None:
        self.put_off = 0  # that the store has refused, and that are tried again later
        self._commits = commits
        self._last = 0
        self._running: OrderedDict[int, None] = OrderedDict()
        self._flushes: OrderedDict[_Flush, None] = OrderedDict()  # An empty deque is larger.

    def begin(self) -> Done:
        """A flush now waits for one more move, which reports to what this returns."""
        self._last += 1
        self._running[self._last] = None
        return partial(self._end, self._last)

    def flush(self, done: Done) -> None:
        if self._running:
            self._flushes[_Flush(self._last, done)] = None
        else:
            self._commits.flush(done)

    def _end(self, number: int, error: BrokerError | None) -> None:
        del self._running[number]
        flushes = self._flushes
        if error is not None:
            for flush in flushes:
                if flush.last_move >= number:
                    flush.error = error
        oldest = next(iter(self._running), self._last + 1)
        while flushes and next(iter(flushes)).last_move < oldest:
            flush, _ = flushes.popitem(last=False)
            if flush.error is None:
                self._commits.flush(flush.done)
            else:
                flush.done(flush.error)
