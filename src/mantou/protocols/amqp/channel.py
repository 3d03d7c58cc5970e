"""The frames that one session writes, and the window that the client has opened for transfers."""

from typing import Final

from mantou.protocols.amqp.container import Container
from mantou.protocols.amqp.refusals import as_error
from mantou.wire.amqp import types
from mantou.wire.amqp.frames import MASK, ahead_by, frame
from mantou.wire.amqp.performatives import Begin, Outcome
from mantou.wire.amqp.types import Encoded, UInt
from mantou.wire.amqp.writer import composite

# Link credit bounds what a client sends, so the session's own window never closes.
WINDOW: Final = 2**31 - 1


class Blocked:
    """A link that waits for the window."""

    def on_window(self) -> None:
        raise NotImplementedError


class Channel:
    def __init__(self, container: Container, number: int, begin: Begin) -> None:
        self.container = container
        self.number = number
        self.is_open = True
        self.window = begin.incoming_window  # in frames
        self.next_incoming_id = begin.next_outgoing_id
        self.waiting: dict[Blocked, None] = {}
        # By handle, what was unsettled on links whose end the client may not have heard of.
        self.dropped: dict[int, list[int]] = {}
        self._link = container.link
        self._next_outgoing_id = 0
        self._next_delivery_id = 0

    def write(self, performative: bytes) -> None:
        if self.is_open:
            self._link.reply(frame(self.number, performative))

    def error(self, error: Exception | None) -> Encoded | None:
        return None if error is None else as_error(error, self.container.max_frame_bytes)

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
            link = next(iter(self.waiting))
            del self.waiting[link]
            link.on_window()

    def new_delivery_id(self) -> int:
        """For a delivery whose first frame leaves now, since peers expect them in order."""
        delivery_id = self._next_delivery_id
        self._next_delivery_id = (delivery_id + 1) & MASK
        return delivery_id

    def count_transfers(self, frames: int) -> None:
        self.window -= frames
        self._next_outgoing_id += frames
