"""The broker's end of a link: its attach and its detach, in whichever direction messages go."""

from contextlib import suppress

from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import BrokerError
from mantou.protocols.amqp.channel import Blocked, Channel
from mantou.wire.amqp import types
from mantou.wire.amqp.addresses import KINDS, address_of
from mantou.wire.amqp.conditions import FRAME_SIZE_TOO_SMALL, AmqpError
from mantou.wire.amqp.frames import frame
from mantou.wire.amqp.performatives import Attach, Detach, Flow, Terminus
from mantou.wire.amqp.types import Map, UByte, UInt, ULong
from mantou.wire.amqp.writer import by_symbol, composite, symbols

_OFFERED = ("DELAYED_DELIVERY", "SHARED-SUBS")


class Endpoint(Blocked):
    """It has the handle that the client chose for its own end."""

    def __init__(self, channel: Channel, attach: Attach) -> None:
        self.channel = channel
        self.container = channel.container
        self.handle = attach.handle
        self.is_ended = False  # It stays known until the client has detached too.
        self._attach: Attach | None = attach  # until it is answered
        self._temporary: Address | None = None

    def open(self, attach: Attach) -> None:
        """Answer it, now or during a pause. Raises BrokerError."""
        raise NotImplementedError

    def on_flow(self, flow: Flow) -> None:
        """Raises BrokerError."""
        raise NotImplementedError

    def on_detach(self, detach: Detach) -> None:
        self.end()
        self._detach(detach.closes, None)

    def refuse(self, error: BrokerError) -> None:
        """End this link alone, and say why."""
        if not self.is_ended:
            self.container.refusals.note(error)
            self._answer(None)
            self.end()
            self._detach(True, error)

    def stop(self) -> None:
        """It is about to end together with others, and must not get what they give back."""

    def end(self, *, is_detached: bool = True) -> None:
        """Let go of what it has in the core. If it is not detached, its session has ended."""
        self.abandon()
        if self._temporary is not None:
            with suppress(BrokerError):  # One that has consumers ends with the connection.
                self.container.client.delete_destination(self._temporary)

    def abandon(self) -> None:
        """Let go of its memory. The core does the rest when a connection is lost."""
        self.is_ended = True

    def _answer(self, terminus: object) -> None:
        """With no terminus, it is a refusal."""
        if (attach := self._attach) is None:
            return
        answer = self._encode_answer(attach, terminus, attach.own_terminus)
        if len(frame(0, answer)) > self.container.max_answer_bytes:
            if terminus is not None:
                text = f"The answer has {len(answer):,} bytes. Raise the client's max-frame-size."
                self.refuse(AmqpError(FRAME_SIZE_TOO_SMALL, text))
                return
            answer = self._encode_answer(attach, None, None)
        self._attach = None
        self.channel.write(answer)

    def _encode_answer(self, attach: Attach, terminus: object, theirs: object) -> bytes:
        context = self.container.context
        return composite(
            types.ATTACH,
            str(attach.name),
            UInt(attach.handle),
            not attach.is_receiver,
            UByte(attach.sender_mode),
            UByte(attach.receiver_mode),
            *((terminus, theirs) if attach.is_receiver else (theirs, terminus)),
            None,
            None,
            UInt(0) if attach.is_receiver else None,
            None if attach.is_receiver else ULong(context.amqp_message_bytes),
            symbols([each for each in _OFFERED if each in attach.desired_capabilities]),
        )

    def _detach(self, closes: bool, error: BrokerError | None) -> None:
        channel = self.channel
        channel.write(composite(types.DETACH, UInt(self.handle), closes, channel.error(error)))

    def _address_of(self, terminus: Terminus) -> Address | None:
        """A dynamic node is made now. None if there is no address."""
        kinds = [KINDS[each] for each in terminus.capabilities if each in KINDS]
        kind = (
            kinds[0] if kinds else Kind.TOPIC if "shared" in terminus.capabilities else Kind.QUEUE
        )
        if terminus.is_dynamic:
            is_topic = kind in (Kind.TOPIC, Kind.TEMP_TOPIC)
            kind = Kind.TEMP_TOPIC if is_topic else Kind.TEMP_QUEUE
            self._temporary = self.container.create_temporary(kind)
            return self._temporary
        return address_of(terminus.address, kind) if terminus.address else None


def lifetime_of(terminus: Terminus) -> Map | None:
    """A dynamic node ends with its link."""
    policy = {"lifetime-policy": composite(types.DELETE_ON_CLOSE)}
    return by_symbol(policy) if terminus.is_dynamic else None
