"""The frames that one session writes. Transfers leave only as far as the peer's window is open."""

from typing import Final

from mantou.core.model.sizes import LARGE_BYTES
from mantou.protocols.amqp.peer import Peer
from mantou.protocols.amqp.refusals import as_error
from mantou.wire.amqp import types
from mantou.wire.amqp.frames import MASK, TRANSFER_HEAD_BYTES, ahead_by, frame, transfer_head
from mantou.wire.amqp.performatives import Begin, Outcome
from mantou.wire.amqp.reader import ABSENT
from mantou.wire.amqp.types import Encoded, UInt
from mantou.wire.amqp.writer import composite

# Link credit bounds what a client sends, so the session's own window never closes.
WINDOW: Final = 2**31 - 1
_SHARE_FROM_BYTES: Final = 4_096  # A smaller message is quicker to copy.


class Sender:
    """A link that has transfers to write."""

    def write_on(self) -> None:
        """The window has opened."""
        raise NotImplementedError


class Parts:
    """A message on its way out: what is left of `header`, and of `data` from `at` on."""

    __slots__ = ("at", "data", "delivery_id", "header", "seq")

    def __init__(self, seq: int, header: bytes, data: bytes, at: int) -> None:
        self.seq = seq
        self.header = header
        self.data = data
        self.at = at
        self.delivery_id = ABSENT  # until its first frame leaves


class Channel:
    def __init__(self, peer: Peer, number: int, begin: Begin) -> None:
        self.peer = peer
        self.number = number
        self.is_open = True
        self.window = begin.incoming_window  # in frames
        self.next_incoming_id = begin.next_outgoing_id
        self.waiting: dict[Sender, None] = {}
        self._link = peer.link
        self._room = peer.max_frame_bytes - TRANSFER_HEAD_BYTES
        self._next_outgoing_id = 0
        self._next_delivery_id = 0

    def write(self, performative: bytes) -> None:
        if self.is_open:
            self._link.reply(frame(self.number, performative))

    def error(self, error: Exception | None) -> Encoded | None:
        return None if error is None else as_error(error, self.peer.max_frame_bytes)

    def flow(self, *of_link: object) -> None:
        """Tell the session's state, and that of a link from its handle on."""
        state = self.next_incoming_id & MASK, WINDOW, self._next_outgoing_id & MASK, WINDOW
        self.write(composite(types.FLOW, *map(UInt, state), *of_link))

    def settle(self, delivery_id: int, outcome: Outcome) -> None:
        """As the sender, agree to a receiver's outcome."""
        state = composite(outcome.code)
        self.write(composite(types.DISPOSITION, False, UInt(delivery_id), None, True, state))

    def set_window(self, next_incoming_id: int, window: int) -> None:
        self.window = max(0, window - max(0, ahead_by(self._next_outgoing_id, next_incoming_id)))
        while self.window and self.waiting:
            sender = next(iter(self.waiting))
            del self.waiting[sender]
            sender.write_on()

    def new_delivery_id(self) -> int:
        """For a delivery whose first frame leaves now, since peers expect them in order."""
        delivery_id = self._next_delivery_id
        self._next_delivery_id = (delivery_id + 1) & MASK
        return delivery_id

    def fits_now(self, size: int) -> bool:
        return self.window > 0 and size <= self._room

    def write_last(
        self, handle: int, delivery_id: int, is_settled: bool, header: bytes, data: bytes, at: int
    ) -> None:
        """A delivery's only frame, or its last."""
        size = len(data) - at
        head = transfer_head(
            self.number, handle, delivery_id, len(header) + size, is_settled, False
        )
        # A view would keep a large message in memory unseen.
        is_shared = size >= _SHARE_FROM_BYTES and len(data) < LARGE_BYTES
        self._link.write(
            head + header if header else head, memoryview(data)[at:] if is_shared else data[at:]
        )
        self._count(1)

    def write_parts(self, handle: int, is_settled: bool, parts: Parts) -> bool:
        """Write as many frames as the window takes. Return whether that was all."""
        room, data, delivery_id = self._room, parts.data, parts.delivery_id
        head = transfer_head(self.number, handle, delivery_id, room, is_settled, True)
        while self.window:
            header, at = parts.header, parts.at
            if len(header) + len(data) - at <= room:
                self.write_last(handle, delivery_id, is_settled, header, data, at)
                return True
            count = 1
            if header or len(data) < LARGE_BYTES:
                parts.header, parts.at = b"", at + room - len(header)
                self._link.write(head + header, data[at : parts.at])
            else:
                count = min((len(data) - at - 1) // room, self.window)
                parts.at = at + count * room
                self._link.write_frames(parts.seq, head, data, range(at, parts.at, room))
            self._count(count)
        return False

    def _count(self, frames: int) -> None:
        self.window -= frames
        self._next_outgoing_id += frames
