"""What the client tells a tracer. These base classes record nothing."""

from typing import Self

from mantou.client.delivery import Delivery
from mantou.client.drafts import SendOptions
from mantou.client.session import ReconnectingSession
from mantou.core.model.address import Address
from mantou.wire.openwire import commands


class Span:
    """This one records nothing. As a block, it ends with the block's exception."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end(error)

    def stamp(self, options: SendOptions) -> SendOptions:
        """Add the trace's context to a message's properties."""
        return options

    def sent(self, message: commands.Message) -> None: ...

    def end(self, error: BaseException | None = None) -> None: ...


NO_SPAN = Span()


class Tracer:
    def send(self, session: ReconnectingSession, address: Address) -> Span:
        return NO_SPAN

    def process(self, delivery: Delivery) -> Span:
        """It is the current span until it ends."""
        return NO_SPAN

    def received(self, delivery: Delivery, since_ns: int) -> None: ...
