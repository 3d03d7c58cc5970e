"""Put one link's deliveries on the wire, in as many frames as each takes and the window allows."""

from collections.abc import Callable
from functools import partial
from typing import Final

from mantou.protocols.amqp.channel import Channel
from mantou.protocols.amqp.deliveries import Delivery, Payload
from mantou.wire.amqp.frames import TRANSFER_HEAD_BYTES, transfer_head
from mantou.wire.amqp.reader import ABSENT

_SHARE_FROM_BYTES: Final = 4_096  # A smaller message is quicker to copy.


class _Transfer:
    """A delivery on its way out: what is left of its header, and of its payload from `at` on."""

    def __init__(self, delivery: Delivery, header: bytes, payload: Payload) -> None:
        self.delivery = delivery
        self.header = header
        self.payload = payload
        self.at = payload.start
        self.id = ABSENT  # until its first frame leaves


class Transmitter:
    def __init__(
        self,
        channel: Channel,
        handle: int,
        unsettled: dict[int, Delivery] | None,
        on_written: Callable[[list[int]], None],
    ) -> None:
        """`unsettled` is the session's. With none it sends settled, and reports the tags."""
        self.stalled: list[_Transfer] = []  # at the session's window
        self.unwritten: list[int] = []  # sent settled, and not yet with the operating system
        self._channel = channel
        self._link = channel.container.link
        self._handle = handle
        self._room = channel.container.max_frame_bytes - TRANSFER_HEAD_BYTES
        self._unsettled = unsettled
        self._own: dict[int, None] = {}  # its share of those
        self._on_written = on_written

    def fits_one_frame_now(self, size: int) -> bool:
        return size <= self._room and self._channel.window > 0 and not self.stalled

    def write_whole(self, delivery: Delivery, header: bytes, data: bytes, at: int) -> None:
        size = len(data) - at
        head = self._head(self._number(delivery), len(header) + size, False)
        rest = data[at:] if size < _SHARE_FROM_BYTES else memoryview(data)[at:]
        self._link.write(head + header if header else head, rest)
        self._channel.count_transfers(1)
        self._note_sent(delivery)

    def write_in_turn(self, delivery: Delivery, header: bytes, payload: Payload) -> None:
        """It releases the payload."""
        self.stalled.append(_Transfer(delivery, header, payload))
        self.write_stalled()

    def write_stalled(self) -> None:
        """Raises BrokerError if a message has moved to disk, and cannot be read."""
        while self.stalled and self._channel.window:
            transfer = self.stalled[0]
            if transfer.id == ABSENT:
                transfer.id = self._number(transfer.delivery)
            if self._write_some(transfer):
                del self.stalled[0]
                transfer.payload.release()
                self._note_sent(transfer.delivery)

    def forget(self, delivery: Delivery) -> None:
        """It is settled."""
        if self._unsettled is not None and delivery.id in self._own:
            del self._own[delivery.id], self._unsettled[delivery.id]
        delivery.id = ABSENT

    def unsent_tags(self) -> list[int]:
        return [each.delivery.tag for each in self.stalled if each.id == ABSENT]

    def clear(self) -> None:
        if self._unsettled is not None and self._own:
            self._channel.dropped[self._handle] = list(self._own)
            for delivery_id in self._own:
                del self._unsettled[delivery_id]
        for transfer in self.stalled:
            transfer.payload.release()
        self._own, self.stalled, self.unwritten = {}, [], []

    def _write_some(self, transfer: _Transfer) -> bool:
        """One frame, or a run of a large message's. Return whether that was its last."""
        header, payload, at, room = transfer.header, transfer.payload, transfer.at, self._room
        size = len(header) + payload.end - at
        head, count = self._head(transfer.id, min(size, room), size > room), 1
        if size > room and payload.large is not None and not header:
            count = min((size - 1) // room, self._channel.window)
            transfer.at = at + count * room
            payload.large.write_frames(head, range(at, transfer.at, room))
        else:
            transfer.header, transfer.at = b"", at + min(size, room) - len(header)
            self._link.write(head + header, payload.read(at, transfer.at))
        self._channel.count_transfers(count)
        return size <= room

    def _head(self, delivery_id: int, size: int, has_more: bool) -> bytes:
        number, is_settled = self._channel.number, self._unsettled is None
        return transfer_head(number, self._handle, delivery_id, size, is_settled, has_more)

    def _number(self, delivery: Delivery) -> int:
        delivery_id = delivery.id = self._channel.new_delivery_id()
        if self._unsettled is not None:
            self._unsettled[delivery_id], self._own[delivery_id] = delivery, None
        return delivery_id

    def _note_sent(self, delivery: Delivery) -> None:
        if self._unsettled is None:
            self.unwritten.append(delivery.tag)
            if len(self.unwritten) == 1:
                self._link.after_write(partial(self._written, 1))

    def _written(self, count: int) -> None:
        """What was sent since this call was arranged may not have been written yet."""
        tags, self.unwritten = self.unwritten[:count], self.unwritten[count:]
        if self.unwritten:
            self._link.after_write(partial(self._written, len(self.unwritten)))
        if tags:
            self._on_written(tags)
