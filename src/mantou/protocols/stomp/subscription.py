"""One SUBSCRIBE: write its messages, and find the deliveries that an ACK or a NACK means."""

from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any, Final

from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.model.address import Address
from mantou.core.model.errors import IllegalState, MalformedMessage
from mantou.core.model.sizes import LARGE_BYTES
from mantou.core.persistence.log import Message, MessageRef
from mantou.core.selector import CONVERT_STRINGS
from mantou.core.sessions.transaction import Transaction
from mantou.protocols.deflated import Deflated, compact
from mantou.protocols.link import Link, logger
from mantou.wire.stomp import mapping
from mantou.wire.stomp.codec import Frame, encode, encode_headers
from mantou.wire.stomp.destinations import public_name
from mantou.wire.stomp.headers import bad_value, boolean, integer
from mantou.wire.stomp.message import FRAME_START, StompMessage

DURABLE_NAME = "activemq.subscriptionName"
_ACK_MODES = ("auto", "client", "client-individual")
_NACKED = "java.lang.Throwable: A STOMP subscriber sent NACK."
_SHARE_FROM_BYTES: Final = 4_096  # A smaller frame is quicker to copy.


class _Rendered:
    """A message as every subscriber of one version gets it."""

    __slots__ = ("data", "fault", "message_id", "named", "redeliveries")

    def __init__(
        self, message: Message, version: str, as_xml: bool, own_names: Mapping[Address, str]
    ) -> None:
        content = message.content_once()
        data, self.fault = mapping.render(content, version, as_xml=as_xml, own_names=own_names)
        self.data = compact(data, len(message.payload))
        self.message_id = content.message_id
        self.redeliveries = content.redeliveries
        # The creator of a temporary destination knows it by another name.
        self.named = (content.destination, content.reply_to, content.original_destination)


def read_spec(frame: Frame, consumer_id: str, address: Address) -> ConsumerSpec:
    options: dict[str, Any] = {}
    for name, value in frame.headers.items():
        match name:
            case "selector" | "activemq.selector" if value.strip():
                options["selector"] = CONVERT_STRINGS + value.removeprefix(CONVERT_STRINGS)
            case "activemq.subscriptionName":
                options["subscription_name"] = value
            case "activemq.prefetchSize":
                options["prefetch"] = integer(name, value, low=0, bits=32)
                if not options["prefetch"]:
                    raise MalformedMessage(
                        f"With {name}:0 no message would ever come, since STOMP cannot ask for "
                        "one. Give 1 to get one message at a time."
                    )
            case "activemq.priority":
                options["priority"] = integer(name, value, bits=8)
            case "activemq.noLocal":
                options["no_local"] = boolean(name, value)
            case "browser" | "activemq.browser" | "activemq.exclusive" | "activemq.retroactive":
                options[name.removeprefix("activemq.")] = boolean(name, value)
            case _ if name.startswith("activemq.") and name != "activemq.dispatchAsync":
                _warn_once(name[:80])
    return ConsumerSpec(id=consumer_id, address=address, **options)


@lru_cache(64)
def _warn_once(header: str) -> None:
    """ActiveMQ lets unknown options pass, so programs send them and a refusal would stop those."""
    logger.warning("The SUBSCRIBE header %r has no effect in Mantou.", header)


class StompSubscription:
    """The sink of one consumer."""

    consumer: Consumer  # Set once the core has made it, which may be after its first delivery.

    def __init__(
        self,
        frame: Frame,
        address: Address,
        number: int,
        link: Link,
        version: str,
        own_names: Mapping[Address, str],
    ) -> None:
        self.id = frame.headers.get("id")
        self.address = address  # as the client named it
        self.number = number
        self.mode = frame.headers.get("ack", "auto")
        if self.mode not in _ACK_MODES:
            raise bad_value("ack", self.mode, "auto, client or client-individual")
        self.takes_plain_acks = self.mode == "client-individual" and version == "1.2"
        self.unwritten: list[int] = []  # ack:auto deliveries that have not reached the socket
        self.rejecting: set[int] = set()  # NACKed in a transaction that is still open
        self._withheld: dict[int, tuple[MessageRef, int]] = {}  # those, from a consumer that closes
        self._unconverted: dict[int, str] = {}  # ack:auto deliveries without their body, and why
        self._link = link
        self._version = version
        self._own_names = own_names
        self._as_xml = (mapping.transformation_of(frame) or "").endswith("xml")
        self._cache_key = "stomp", version, self._as_xml
        self._id_header = {} if self.id is None else {"subscription": self.id}
        self._start = b"MESSAGE\n" + encode_headers(self._id_header, version)
        self._ack_start = f"ack:{number}-"
        # Before 1.2 an ACK names the message ID, which a wildcard can deliver more than once.
        self._tags_by_id: dict[str, list[int]] = {}
        self._ids_by_tag: dict[int, str] = {}

    def deliver(self, message: Message, redeliveries: int) -> None:
        tag, start = message.seq, self._start
        by_id = self.mode != "auto" and self._version != "1.2"
        headers, message_id, fault = b"", "", None
        data: bytes | memoryview | Deflated
        if isinstance(message, StompMessage) and message.is_ready_for(
            self._version, self._own_names
        ):
            payload, at = message.payload, FRAME_START
            if self._version == "1.0":
                headers, at = message.headers_for_1_0(), message.headers_end()
            data = payload[at:] if len(payload) < _SHARE_FROM_BYTES else memoryview(payload)[at:]
            if by_id:
                message_id = message.message_id()
        else:
            rendered = self._rendered(message)
            data, message_id, fault = rendered.data, rendered.message_id, rendered.fault
            redeliveries += rendered.redeliveries
        if redeliveries:
            start += b"redelivered:true\n"
        if self.mode == "auto":
            self._write(tag, start + headers, data)
            self.unwritten.append(tag)
            if fault is not None:
                self._unconverted[tag] = fault
            if len(self.unwritten) == 1:
                self._settle_after_write()
        elif by_id:
            self._tags_by_id.setdefault(message_id, []).append(tag)
            self._ids_by_tag[tag] = message_id
            self._write(tag, start + headers, data)
        else:
            self._write(tag, start + f"{self._ack_start}{tag}\n".encode(), data)

    def end(self) -> None:
        destination = public_name(self.address)
        headers = {**self._id_header, "destination": destination, "message-id": "0"}
        self._link.write(encode("MESSAGE", {**headers, "browser": "end"}, self._version))

    def tags_of(self, message_id: str) -> list[int]:
        return self._tags_by_id.get(message_id, [])

    def awaits_answer(self, tag: int, transaction: Transaction | None) -> bool:
        if self.mode == "auto" or tag in self.rejecting:
            return False
        consumer = self.consumer
        return (
            tag in consumer.in_flight
            or tag in consumer.returned
            or (transaction is not None and consumer.has_claimed(transaction, tag))
        )

    def acknowledge(self, tag: int, transaction: Transaction | None) -> list[int]:
        """Return the tags that this covers."""
        tags = [tag]
        if tag in self.consumer.returned:
            return self._acknowledge_late(tag, transaction)
        if self.mode == "client":
            tags = [t for t in self.consumer.tags_through(None, tag) if t not in self.rejecting]
        if transaction is None:
            self.consumer.acknowledge_in_stream(tags)
        else:
            self.consumer.acknowledge(tags, transaction)
        return tags

    def acknowledge_run(self, tags: list[int]) -> bool:
        """Acknowledge all of these, or none if any would be refused."""
        if not self.takes_plain_acks or len(set(tags)) < len(tags):
            return False
        for tag in tags:
            if not self.awaits_answer(tag, None):
                return False
        self.consumer.acknowledge_in_stream(tags)
        return True

    def reject(self, tag: int) -> None:
        self._reclaim(tag)
        self.consumer.reject([tag], _NACKED)
        self.forget([tag])

    def begin_rejecting(self, tag: int) -> None:
        """A transaction is to reject this."""
        self._reclaim(tag)
        self.rejecting.add(tag)
        if self.consumer.closed:
            self._withhold(tag)

    def end_rejecting(self, tag: int, *, committed: bool) -> None:
        self.rejecting.discard(tag)
        if (entry := self._withheld.pop(tag, None)) is not None:
            self.consumer.in_flight[tag] = entry
        if committed:
            self.consumer.reject([tag], _NACKED)
            self.forget([tag])
        elif self.consumer.closed:
            self.consumer.refresh()

    def withhold_rejections(self) -> None:
        """The consumer is about to close, and must not give back what a commit is yet to reject."""
        for tag in self.rejecting:
            self._withhold(tag)

    def forget(self, tags: list[int]) -> None:
        """These deliveries are finished for good."""
        for tag in tags if self._ids_by_tag else ():
            if (message_id := self._ids_by_tag.pop(tag, None)) is not None:
                self._tags_by_id[message_id].remove(tag)
                if not self._tags_by_id[message_id]:
                    del self._tags_by_id[message_id]

    def settle_written(self) -> None:
        """Everything that was delivered so far is with the operating system."""
        tags, self.unwritten = self.unwritten, []
        self._finish_written(tags)

    def _write(self, tag: int, start: bytes, data: bytes | memoryview | Deflated) -> None:
        if len(data) < LARGE_BYTES and not isinstance(data, Deflated):
            self._link.write(start, data)
        else:
            self._link.write_large(tag, start, data)

    def _acknowledge_late(self, tag: int, transaction: Transaction | None) -> list[int]:
        tags = [tag]
        if self.mode == "client":
            tags = [*takewhile(lambda other: other != tag, self.consumer.returned), tag]
        reclaimed = self.consumer.reclaim(tags)
        self.consumer.acknowledge(reclaimed, transaction)
        if len(reclaimed) < len(tags):
            raise _too_late(len(tags) - len(reclaimed), len(tags))
        return tags

    def _reclaim(self, tag: int) -> None:
        if tag in self.consumer.returned and not self.consumer.reclaim([tag]):
            raise _too_late(1, 1)

    def _withhold(self, tag: int) -> None:
        if (entry := self.consumer.in_flight.pop(tag, None)) is not None:
            self._withheld[tag] = entry

    def _finish_written(self, tags: list[int]) -> None:
        for tag in tags if self._unconverted else ():
            # The subscriber cannot reject it, and to acknowledge it would lose the body.
            if (fault := self._unconverted.pop(tag, None)) is not None:
                self.consumer.reject([tag], f"java.lang.Throwable: STOMP cannot show it. {fault}")
        self.consumer.acknowledge(tags)

    def _settle_after_write(self) -> None:
        self._link.after_write(partial(self._settle, self.unwritten, len(self.unwritten)))

    def _settle(self, batch: list[int], count: int) -> None:
        if batch is not self.unwritten or self.consumer.closed:
            return
        # What was delivered since the call was arranged may not have been written yet.
        tags, self.unwritten = batch[:count], batch[count:]
        if self.unwritten:
            self._settle_after_write()
        self._finish_written(tags)

    def _rendered(self, message: Message) -> _Rendered:
        rendered: _Rendered | None = message.recall(self._cache_key)
        if rendered is None:
            rendered = _Rendered(message, self._version, self._as_xml, {})
            if not rendered.named[0].is_queue:  # where it would have only one reader
                data = rendered.data
                size = len(data.data if isinstance(data, Deflated) else data)
                message.keep(self._cache_key, rendered, size)
        if self._own_names and any(address in self._own_names for address in rendered.named):
            return _Rendered(message, self._version, self._as_xml, self._own_names)
        return rendered


def _too_late(gone: int, covered: int) -> IllegalState:
    what = "the message has" if covered == 1 else f"{gone:,} of the {covered:,} messages have"
    return IllegalState(
        f"The subscription has ended, and {what} since gone to another consumer or been removed. "
        "For those this frame has no effect. Answer messages before UNSUBSCRIBE."
    )
