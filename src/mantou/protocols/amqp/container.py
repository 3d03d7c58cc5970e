"""The client's end of a connection, and what all of that connection's sessions and links share."""

from collections.abc import Callable
from typing import Final

from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import BrokerError
from mantou.core.model.settings import KB
from mantou.core.sessions.client import Client
from mantou.protocols.link import Context, Link, RefusalLog
from mantou.wire.amqp.performatives import Open

# A larger frame gains nothing, and a message's first and last are copied for each consumer.
_MAX_WRITTEN_FRAME_BYTES: Final = 64 * KB

Pause = Callable[[], Callable[[], None]]
"""Handle no further frame until the function that this returns is called."""


class Container:
    def __init__(
        self, link: Link, context: Context, client: Client, opening: Open, pause: Pause
    ) -> None:
        self.link = link
        self.context = context
        self.broker = context.broker
        self.client = client
        self.pause = pause
        self.max_frame_bytes = min(opening.max_frame_bytes, _MAX_WRITTEN_FRAME_BYTES)
        self.max_answer_bytes = opening.max_frame_bytes
        self.is_jms = opening.properties.get("product") == "QpidJMS"
        self.refusals = RefusalLog(f"an AMQP request of {client}")
        self.link_count = 0
        self.partial_bytes = 0  # of messages whose last frame is yet to come
        self.untold: BrokerError | None = None  # of a send that had neither an outcome nor a link
        self._numbers = 0

    def next_number(self) -> int:
        self._numbers += 1
        return self._numbers

    def create_temporary(self, kind: Kind) -> Address:
        address = Address(kind, f"{self.client.connection_id}:{self.next_number()}")
        self.client.create_destination(address)
        return address
