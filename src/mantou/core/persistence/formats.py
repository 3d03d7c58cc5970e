"""What turns contents and stored rows into messages."""

from dataclasses import replace
from typing import Any, Protocol

from mantou.core.model.content import Content
from mantou.core.model.derived import DerivedCache
from mantou.core.model.faults import Faults
from mantou.core.persistence.log import Log, Message
from mantou.core.persistence.storage import MessageRow


class MessageFormat(Protocol):
    """The encodings of payloads."""

    encodings: list[int]  # their numbers, the oldest first
    cache: DerivedCache

    def build(self, content: Content) -> Message:
        """Raises MalformedMessage if the content cannot be encoded."""

    def load(self, encoding: int, payload: bytes) -> Message:
        """Make a message, ready to be sent, from an earlier one's payload. It has that `seq`."""

    def copy(self, message: Message) -> Message:
        """The same payload, flags and expiry, to be given a place of its own."""

    def restore(self, log: Log, rows: list[MessageRow]) -> list[Message]:
        """Make messages from stored rows, without decoding them."""


def variant(
    format: MessageFormat, faults: Faults, message: Message, tag: int, **changes: Any
) -> Message:
    """A stored message with some headers changed, for one delivery. If not, as it is."""
    try:
        copy = format.build(replace(message.content, **changes))
    except Exception as error:
        faults.report("Changing a header of a message", error)
        return message
    copy.stamp(tag, message.stored_ms)
    copy.log, copy.ref = message.log, message.ref
    return copy
