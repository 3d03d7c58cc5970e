"""Write a consumer's messages. The usual one is its stored bytes, in a frame made beforehand."""

from typing import Final

from mantou.core.model.address import Address
from mantou.core.model.message import DELIVERED_BEFORE
from mantou.core.model.sizes import LARGE_BYTES
from mantou.core.persistence.log import Message
from mantou.protocols.link import Link
from mantou.wire.openwire.codec import encode, encode_object
from mantou.wire.openwire.commands import MessageDispatch
from mantou.wire.openwire.head import STORED_VERSION
from mantou.wire.openwire.ids import ConsumerId
from mantou.wire.openwire.message import SAME_LAYOUT_SINCE, as_openwire, read_command
from mantou.wire.openwire.primitives import INT32

_NOT_REDELIVERED: Final = INT32.pack(0)
_MAX_COUNT: Final = 2**31 - 1


class Dispatcher:
    """The sink of one consumer."""

    __slots__ = ("_as_stored", "_extended", "_length", "_link", "_nothing", "_start", "_version")

    def __init__(
        self,
        link: Link,
        version: int,
        consumer_id: ConsumerId,
        address: Address,
        *,
        extended: bool = False,
    ) -> None:
        self._extended = extended
        self._link = link
        self._version = version
        self._as_stored = version >= SAME_LAYOUT_SINCE
        self._nothing = encode(
            MessageDispatch(consumer_id=consumer_id, destination=address), version
        )
        self._length = -1  # of the payload that `_start` was made for
        self._start = b""

    def deliver(self, message: Message, redeliveries: int) -> None:
        payload = message.payload if message.encoding == STORED_VERSION else as_openwire(message)
        end = _NOT_REDELIVERED
        if redeliveries or message.flags & DELIVERED_BEFORE or not self._as_stored:
            payload, end = self._rewrite(message, payload, redeliveries)
            if self._extended:
                end = INT32.pack(min(redeliveries, _MAX_COUNT))
        if len(payload) != self._length:
            self._length = len(payload)
            # The empty dispatch, with its size raised and its "no message" turned into "message".
            size = len(self._nothing) - INT32.size + len(payload)
            self._start = INT32.pack(size) + self._nothing[4:-5] + b"\1"
        if self._length < LARGE_BYTES:
            self._link.write(self._start, payload, end)
        else:
            self._link.write_large(message.seq, self._start, payload, end)

    def end(self) -> None:
        self._link.write(self._nothing)

    def _rewrite(self, message: Message, payload: bytes, redeliveries: int) -> tuple[bytes, bytes]:
        key = ("openwire", self._version, redeliveries)
        parts: tuple[bytes, bytes] | None = message.recall(key)
        if parts is None:
            command = read_command(payload)
            count = min(max(command.redelivery_counter, 0) + redeliveries, _MAX_COUNT)
            command.redelivery_counter = count
            parts = encode_object(command, self._version), INT32.pack(count)
            if not redeliveries:
                message.keep(key, parts, len(payload))
        return parts
