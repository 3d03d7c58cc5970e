"""Keep one copy of each large message that is on its way out, and let different ones take turns.

A reader's window and a connection's output both `hold` what they have. While memory is short,
whoever wants one more waits in line, and then the windows let go of theirs, which can be read
again. Output is set aside by its owner. So the line always moves, and any one message passes.
"""

import asyncio
from collections import OrderedDict
from typing import Final

from mantou.core.model.sizes import Sizes
from mantou.core.persistence.log import Borrower, Follower, Message, MessageRef
from mantou.core.persistence.store_loop import StoreLoop

_RETRY_MS: Final = 100  # Nothing announces that other uses of memory have ended.


class SharedBody:
    """A message's payload, or the form in which some protocol sends it."""

    def __init__(self, seq: int, data: bytes) -> None:
        self.seq = seq
        self.data = data
        self.holders = 0


class Turn(Borrower):
    """For one that has no window."""

    def __init__(self) -> None:
        self.has_come = asyncio.Event()

    def take_turn(self) -> None:
        self.has_come.set()


class LargeBodies:
    def __init__(self, commits: StoreLoop, sizes: Sizes) -> None:
        self.from_bytes = sizes.large_bytes
        self._commits = commits
        self._memory = commits.memory
        self._bodies: dict[int, list[SharedBody]] = {}  # by seq
        self._windows: dict[Follower, dict[int, SharedBody]] = {}
        self._line: OrderedDict[Borrower, MessageRef] = OrderedDict()
        self._turn: Borrower | None = None
        self._step_is_due = self._retry_is_due = False

    @property
    def is_wanted(self) -> bool:
        """Whether a reader waits until memory is freed."""
        for ref in self._line.values():
            return self._turn is None and not self._has_room_for(ref)
        return False

    def hold(self, seq: int, data: bytes) -> SharedBody:
        """Return the copy to use in place of this one, until `release`."""
        forms = self._bodies.setdefault(seq, [])
        for body in forms:
            if body.data == data:
                break
        else:
            forms.append(body := SharedBody(seq, data))
            self._memory.outgoing_bytes += len(data)
        body.holders += 1
        return body

    def release(self, body: SharedBody) -> None:
        body.holders -= 1
        if not body.holders:
            forms = self._bodies[body.seq]
            forms.remove(body)
            if not forms:
                del self._bodies[body.seq]
            self._memory.outgoing_bytes -= len(body.data)
            self._step_soon()

    def has_no_wait(self, ref: MessageRef) -> bool:
        """One that is in memory already need not wait behind those that are not."""
        # The line moves with the store, which a non-persistent message must not have to wait for.
        if ref.seq in ref.log.cache and self._memory.outgoing_fits_the_limit:
            return True
        return (ref.seq in self._bodies or not self._line) and self._has_room_for(ref)

    def wait(self, borrower: Borrower, ref: MessageRef) -> None:
        self._line[borrower] = ref
        self._step_soon()

    def leave(self, borrower: Borrower) -> None:
        if self._line.pop(borrower, None) is not None:
            if borrower is self._turn:
                self._turn = None
            self._step_soon()

    def admit(self, window: Follower, message: Message) -> bool:
        """Let a window have a message, if it may, until `dismiss`."""
        if window is not self._turn and not self.has_no_wait(message.ref):
            return False
        self.leave(window)
        held = self._windows.setdefault(window, {})
        if (body := held.get(message.seq)) is None:
            body = held[message.seq] = self.hold(message.seq, message.payload)
        message.payload = body.data
        return True

    def dismiss(self, window: Follower, seq: int) -> None:
        held = self._windows.get(window)
        if held is not None and seq in held:
            self.release(held.pop(seq))
            if not held:
                del self._windows[window]

    def dismiss_all(self, window: Follower) -> None:
        if (held := self._windows.pop(window, None)) is not None:
            for body in held.values():
                self.release(body)

    def _has_room_for(self, ref: MessageRef) -> bool:
        return self._memory.has_room_to_send(ref.size if ref.seq in self._bodies else 0)

    def _step_soon(self) -> None:
        """Not at once, since a body that leaves a window is often about to be output."""
        if self._line and not self._step_is_due:
            self._step_is_due = True
            self._commits.schedule(self._step)

    async def _step(self) -> None:
        self._step_is_due = False
        while self._windows and self.is_wanted:
            window, held = next(iter(self._windows.items()))
            window.put_back(min(held))
        if self.is_wanted:
            if not self._retry_is_due:
                self._retry_is_due = True
                self._commits.clock.call_later(_RETRY_MS, self._retry)
        elif self._line and self._turn is None:
            first = self._turn = next(iter(self._line))
            first.take_turn()

    def _retry(self) -> None:
        self._retry_is_due = False
        self._step_soon()
