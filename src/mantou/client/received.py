"""What a program can read of a message. Its body and properties are decoded on first use."""

import json
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

from mantou.client.delivery import Delivery
from mantou.client.errors import InvalidMessage
from mantou.core.model.address import Address
from mantou.core.model.errors import MalformedMessage
from mantou.core.model.settings import Limits
from mantou.wire.openwire.bodies import WireBody
from mantou.wire.openwire.commands import BlobMessage
from mantou.wire.openwire.mapping import BODY_KINDS, read_properties

Kind = Literal["text", "bytes", "map", "stream", "object", "blob", "none"]

_LIMITS = Limits()
_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_MS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(milliseconds=1)


class Received:
    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        self._message = delivery.message

    def __del__(self) -> None:
        delivery = self._delivery
        if delivery.is_unsettled and (
            delivery.is_from_loop or delivery.is_claimed or delivery.rollback
        ):
            delivery.consumer.drop(delivery)

    def __repr__(self) -> str:
        return f"<Message {self.id!r} from {self.destination!r}, {self.kind}>"

    @property
    def id(self) -> str:
        return str(self._message.message_id)

    @property
    def kind(self) -> Kind:
        """The JMS type of the body."""
        if isinstance(self._message, BlobMessage):
            return "blob"
        return BODY_KINDS[self._message.TYPE].value

    @cached_property
    def body(self) -> Any:
        """A str, bytes, a dict (map), a list (stream) or None. Raises InvalidMessage.

        A Java object comes as its serialised bytes, and a blob as its URL.
        """
        message = self._message
        if isinstance(message, BlobMessage):
            return message.remote_blob_url
        kind = BODY_KINDS[message.TYPE]
        try:
            return WireBody(kind, message.content, message.compressed, _LIMITS).read()
        except MalformedMessage as error:
            raise InvalidMessage(str(error)) from None

    def text(self) -> str:
        """A text body, or a bytes body read as UTF-8, as STOMP clients often send text."""
        if self.kind not in ("text", "bytes"):
            raise InvalidMessage(f"The body is of the kind {self.kind!r}, not text. Use .body.")
        try:
            return self.body.decode() if isinstance(self.body, bytes) else self.body or ""
        except UnicodeDecodeError:
            raise InvalidMessage("The body is not UTF-8 text. Use .body for its bytes.") from None

    def json(self) -> Any:
        """The text, parsed as JSON."""
        try:
            return json.loads(self.text().removeprefix("\ufeff"))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InvalidMessage(f"The body is not JSON: {error}.") from None

    @cached_property
    def properties(self) -> dict[str, Any]:
        return read_properties(self._message.marshalled_properties, _LIMITS)

    @property
    def destination(self) -> str:
        """Such as `topic://users`."""
        return str(self._message.destination)

    @property
    def original_destination(self) -> str | None:
        """Where a dead letter was first sent."""
        return _name(self._message.original_destination)

    @property
    def reply_to(self) -> str | None:
        return _name(self._message.reply_to)

    @property
    def correlation_id(self) -> str | None:
        return self._message.correlation_id

    @property
    def type(self) -> str | None:
        return self._message.type

    @property
    def group(self) -> str | None:
        return self._message.group_id

    @property
    def user(self) -> str | None:
        """Who sent it, if the broker is set to say so."""
        return self._message.user_id

    @property
    def priority(self) -> int:
        return self._message.priority

    @property
    def persistent(self) -> bool:
        return self._message.persistent

    @property
    def timestamp(self) -> datetime | None:
        return _moment(self._message.timestamp)

    @property
    def expires(self) -> datetime | None:
        return _moment(self._message.expiration)

    @property
    def redeliveries(self) -> int:
        """How often it may have been delivered before."""
        return self._delivery.redeliveries


def _name(address: Address | None) -> str | None:
    return None if address is None else str(address)


def _moment(ms: int) -> datetime | None:
    return _EPOCH + timedelta(milliseconds=min(ms, _LAST_MS)) if ms > 0 else None
