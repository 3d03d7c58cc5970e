"""Make messages of one connection's SENDs.

Most have the same headers as the one before. Those are read once, and the rest of the run is
filled into a `Template`, which gives just the bytes that reading each would.
"""

from typing import Final

from mantou.core.model.content import Content
from mantou.core.model.settings import Limits
from mantou.core.persistence.formats import MessageFormat
from mantou.core.persistence.log import Message
from mantou.wire.stomp.codec import Frame
from mantou.wire.stomp.destinations import Destinations
from mantou.wire.stomp.mapping import to_content
from mantou.wire.stomp.message import StompMessage, Template

# What these say is not stored.
_MAY_DIFFER: Final = frozenset({"receipt", "content-length", "transaction"})
# With one of these, the stored headers depend on the body, or not on the clock.
_NO_TEMPLATE: Final = frozenset({"transformation", "timestamp", "JMSTimestamp"})
_MAX_REMEMBERED_BYTES: Final = 2_048


class SendReader:
    def __init__(self, format: MessageFormat, destinations: Destinations, producer_id: str) -> None:
        self._format = format
        self._destinations = destinations
        self._producer_id = producer_id
        self._sequence = 0
        self._last: list[tuple[str, str]] = []
        self._template: Template | None = None

    def read(self, frame: Frame, limits: Limits, now_ms: int) -> Message:
        """The message may come `decoded`, for those who look at it at once. Clear that later."""
        self._sequence += 1
        is_like_last = self._is_like_last(frame.headers)
        if is_like_last:
            if self._template is None:
                self._template = self._make_template(frame, limits)
            if self._template is not None and (
                filled := self._template.fill(frame.body, self._sequence, now_ms)
            ):
                return filled
        content = self._content(frame, limits, now_ms)
        message = self._format.build(content)
        message.decoded = content
        if not is_like_last:
            self._remember(frame.headers)
        return message

    def _is_like_last(self, headers: dict[str, str]) -> bool:
        last = self._last
        if not last or len(headers) != len(last):
            return False
        for index, name in enumerate(headers):
            last_name, last_value = last[index]
            if name != last_name or (headers[name] != last_value and name not in _MAY_DIFFER):
                return False
        return True

    def _remember(self, headers: dict[str, str]) -> None:
        self._last, self._template, size = [], None, 0
        for name, value in headers.items():
            size += len(name) + len(value)
            if size > _MAX_REMEMBERED_BYTES or name in _NO_TEMPLATE:
                self._last = []
                return
            self._last.append((name, value))

    def _make_template(self, frame: Frame, limits: Limits) -> Template | None:
        empty = self._format.build(self._content(Frame("SEND", frame.headers), limits, 0))
        return Template(empty) if isinstance(empty, StompMessage) else None

    def _content(self, frame: Frame, limits: Limits, now_ms: int) -> Content:
        content = to_content(frame, self._destinations, limits, now_ms)
        content.producer_id, content.producer_sequence = self._producer_id, self._sequence
        return content
