"""STOMP's encoding: an envelope, and then the part of a MESSAGE that is the same for everyone.

That part runs from `destination` to the frame's end, escaped as in 1.2, and is usually written to
a subscriber as it lies. It also has to give back the exact content. So it keeps what a subscriber
is not shown, such as a NUL or the broker's `annotations`, and the envelope says when that is so.
"""

from collections.abc import Mapping
from dataclasses import replace
from struct import Struct
from struct import error as StructError
from typing import Final

from mantou.core.model.address import Address
from mantou.core.model.content import MAX_LONG, Body, BodyKind, Content
from mantou.core.model.derived import DerivedCache
from mantou.core.model.errors import MalformedMessage
from mantou.core.model.message import DELIVERED_BEFORE, GROUPED, PERSISTENT, directives
from mantou.core.model.settings import Limits
from mantou.core.persistence.log import Message
from mantou.wire.encoding import Encoding, stamp_at
from mantou.wire.openwire.mapping import SURELY_SHORT, from_content
from mantou.wire.stomp import annotations
from mantou.wire.stomp.body import StompBody
from mantou.wire.stomp.codec import END_OF_FRAME, escape, unescape
from mantou.wire.stomp.destinations import exact_address, exact_name
from mantou.wire.stomp.mapping import NOT_SHOWN, NUMBER_PROPERTIES, is_utf_8

STOMP: Final = 83  # "S". It differs from OpenWire's number in six bits.

# The encoding's number, marks, which headers there are, the length of all headers, the sequence.
_ENVELOPE: Final = Struct(">BBBIq")
_SEQ_START: Final = 7
FRAME_START: Final = 15
_pack_envelope: Final = _ENVELOPE.pack
_MAX_INT: Final = 2**31 - 1

# Marks.
_IS_BYTES: Final = 1
_AS_SHOWN: Final = 2  # A subscriber of 1.2 gets just this.
_ONLY_COLONS: Final = 4  # Nothing is escaped but colons in values.
_NAMES_TEMPORARY: Final = 8  # Its creator knows a temporary destination by another name.
_ANNOTATED: Final = 16  # The headers end with the line of `annotations`.

# The headers that may follow the first five, in their order. Properties lie before the last.
_PERSISTENT: Final = 1
_CORRELATION_ID: Final = 2
_TYPE: Final = 4
_REPLY_TO: Final = 8
_ORIGINAL_DESTINATION: Final = 16
_GROUP_ID: Final = 32
_GROUP_SEQUENCE: Final = 64
_USER_ID: Final = 128

# A property of one of these names is left out of a frame, or may take a header's place in it.
_SHOWN_OTHERWISE: Final = NOT_SHOWN | {
    *("timestamp", "expires", "priority", "persistent", "correlation-id", "type", "reply-to"),
    *("original-destination", "JMSXGroupID", "JMSXGroupSeq", "JMSXUserID"),
}
_TEXT: Final = BodyKind.TEXT
_BYTES: Final = BodyKind.BYTES


class StompMessage(Message):
    __slots__ = ()

    def is_ready_for(self, version: str, own_names: Mapping[Address, str]) -> bool:
        """Whether the stored frame will do. For 1.0 it then still needs `headers_for_1_0`."""
        marks = self.payload[1]
        if marks & _NAMES_TEMPORARY and own_names:
            return False
        return marks & _AS_SHOWN != 0 and (marks & _ONLY_COLONS != 0 or version == "1.2")

    def headers_end(self) -> int:
        data = self.payload
        return FRAME_START + (data[3] << 24 | data[4] << 16 | data[5] << 8 | data[6])

    def headers_for_1_0(self) -> bytes:
        return self.payload[FRAME_START : self.headers_end()].replace(b"\\c", b":")

    def message_id(self) -> str:
        payload = self.payload
        start = payload.index(b"\nmessage-id:", FRAME_START) + 12
        return unescape(payload[start : payload.index(b"\n", start)].decode())

    def decode(self) -> Content:
        payload, end = self.payload, self.headers_end()
        is_bytes, present = payload[1] & _IS_BYTES, payload[2]
        lines = payload[FRAME_START : end - 1].decode().split("\n")
        annotated = lines.pop() if payload[1] & _ANNOTATED else None
        if is_bytes:
            lines.pop()  # content-length
        user_id = _next_value(lines) if present & _USER_ID else None
        lines.reverse()
        destination = exact_address(_next_value(lines))
        producer_id, _, sequence = _next_value(lines).rpartition(":")
        content = Content(
            destination=destination,
            body=StompBody(_BYTES if is_bytes else _TEXT, payload[end + 1 : -2]),
            properties={},
            producer_id=producer_id,
            producer_sequence=int(sequence),
            timestamp_ms=int(_next_value(lines)),
            expiration_ms=int(_next_value(lines)),
            priority=int(_next_value(lines)),
            persistent=present & _PERSISTENT != 0,
            user_id=user_id,
        )
        if present & _PERSISTENT:
            lines.pop()
        if present & _CORRELATION_ID:
            content.correlation_id = _next_value(lines)
        if present & _TYPE:
            content.type = _next_value(lines)
        if present & _REPLY_TO:
            content.reply_to = exact_address(_next_value(lines))
        if present & _ORIGINAL_DESTINATION:
            content.original_destination = exact_address(_next_value(lines))
        if present & _GROUP_ID:
            content.group_id = _next_value(lines)
        if present & _GROUP_SEQUENCE:
            content.group_sequence = int(_next_value(lines))
        while lines:
            name, _, text = lines.pop().partition(":")
            number = NUMBER_PROPERTIES.get(name) if annotated is None else None
            content.properties[unescape(name)] = number(text) if number else unescape(text)
        if annotated is not None:
            annotations.apply(annotated, content)
        return content

    def stamp(self, seq: int, now_ms: int) -> None:
        stamp_at(self, _SEQ_START, seq, now_ms)


class Template:
    """A stored SEND, from which to make others that differ only in sequence, time and body."""

    def __init__(self, model: StompMessage) -> None:
        self._model = model
        self._marks, self._present = model.payload[1], model.payload[2]
        headers = model.payload[FRAME_START : model.headers_end()].decode()
        start, _, rest = headers.partition("\ntimestamp:")
        self._start = start.rstrip("0123456789")
        self._rest = rest[rest.index("\n") :]
        if self._marks & _IS_BYTES:
            self._rest = self._rest[: self._rest.rindex("content-length:")]

    def fill(self, body: bytes, sequence: int, now_ms: int) -> Message | None:
        """None: this body changes more than that."""
        text = f"{self._start}{sequence}\ntimestamp:{now_ms}{self._rest}"
        if self._marks & _IS_BYTES:
            text = f"{text}content-length:{len(body)}\n"
        elif 0 in body or not is_utf_8(body):
            return None
        headers, model, message = text.encode(), self._model, StompMessage()
        envelope = _pack_envelope(STOMP, self._marks, self._present, len(headers), 0)
        payload = b"".join((envelope, headers, b"\n", body, END_OF_FRAME))
        message.hold(payload, STOMP, model.limits, model.cache)
        message.property_count = model.property_count
        message.flags = model.flags
        message.due_ms = model.due_ms
        message.address = model.address
        message.priority = model.priority
        message.producer_id = model.producer_id
        message.producer_sequence = sequence
        return message


class StompEncoding(Encoding):
    def __init__(self, limits: Limits, cache: DerivedCache) -> None:
        super().__init__(STOMP, limits, cache)

    def build(self, content: Content) -> Message | None:
        body = content.body
        if not isinstance(body, StompBody) or content.attachment is not None:
            return None
        data: bytes = body.data
        written = _write_headers(content, len(data) if body.kind is _BYTES else -1)
        if written is None:
            return None
        headers, marks, present = written
        if len(headers) > SURELY_SHORT:
            # Refuse now what a JMS consumer could not be given.
            from_content(replace(content, body=Body()))
        if not marks & _IS_BYTES and 0 in data:
            marks &= ~_AS_SHOWN
        envelope = _pack_envelope(STOMP, marks, present, len(headers), 0)
        message = self.wrap(b"".join((envelope, headers, b"\n", data, END_OF_FRAME)))
        message.property_count = count = len(content.properties)
        message.flags = (
            (PERSISTENT if present & _PERSISTENT else 0)
            | (GROUPED if present & _GROUP_ID else 0)
            | (DELIVERED_BEFORE if content.redeliveries else 0)
            | (directives(headers) if count else 0)
        )
        message.due_ms = content.expiration_ms
        message.address = content.destination
        message.priority = content.priority
        message.producer_id = content.producer_id
        message.producer_sequence = content.producer_sequence
        return message

    def load(self, payload: bytes) -> Message:
        """A payload is sound if it is just what its own content would be stored as."""
        try:
            seq = _ENVELOPE.unpack_from(payload)[-1]
            content = self.wrap(payload).decode()
            content.body.read()
            if _is_in_range(content) and (message := self.build(content)) is not None:
                message.stamp(seq, 0)
                if message.payload == payload:
                    return message
        except (StructError, LookupError, ValueError):
            pass
        raise MalformedMessage("A stored message cannot be read. It is no STOMP frame.")

    def wrap(self, payload: bytes) -> Message:
        message = StompMessage()
        message.hold(payload, STOMP, self.limits, self.cache)
        return message


def _is_in_range(content: Content) -> bool:
    """Text can hold any number, and other protocols cannot."""
    longs = [content.timestamp_ms, content.producer_sequence, *(content.lineage or ())]
    longs += [value for value in content.properties.values() if isinstance(value, int)]
    return (
        0 <= content.priority <= 9
        and 0 <= content.expiration_ms <= MAX_LONG
        and 0 <= content.redeliveries <= _MAX_INT
        and -_MAX_INT - 1 <= content.group_sequence <= _MAX_INT
        and all(-MAX_LONG - 1 <= each <= MAX_LONG for each in longs)
    )


def _write_headers(content: Content, content_length: int) -> tuple[bytes, int, int] | None:
    """With the envelope's marks, and which are present. None: text cannot hold them."""
    present, marks = 0, _AS_SHOWN | _ONLY_COLONS
    names = [exact_name(content.destination)]
    text = (
        f"destination:{escape(names[0])}\n"
        f"message-id:{escape(content.producer_id)}\\c{content.producer_sequence}\n"
        f"timestamp:{content.timestamp_ms}\n"
        f"expires:{content.expiration_ms}\n"
        f"priority:{content.priority}\n"
    )
    lines = [text]
    if content.persistent:
        present |= _PERSISTENT
        lines.append("persistent:true\n")
    if (value := content.correlation_id) is not None:
        present |= _CORRELATION_ID
        lines.append(f"correlation-id:{escape(value)}\n")
    if (value := content.type) is not None:
        present |= _TYPE
        lines.append(f"type:{escape(value)}\n")
    if (address := content.reply_to) is not None:
        present |= _REPLY_TO
        names.append(exact_name(address))
        lines.append(f"reply-to:{escape(names[-1])}\n")
    if (address := content.original_destination) is not None:
        present |= _ORIGINAL_DESTINATION
        names.append(exact_name(address))
        lines.append(f"original-destination:{escape(names[-1])}\n")
    if (value := content.group_id) is not None:
        present |= _GROUP_ID
        lines.append(f"JMSXGroupID:{escape(value)}\n")
    if content.group_sequence:
        present |= _GROUP_SEQUENCE
        lines.append(f"JMSXGroupSeq:{content.group_sequence}\n")
    says_more = (
        content.shown_id is not None
        or content.lineage is not None
        or content.redeliveries != 0
        or content.first_in_group
    )
    for name, typed in content.properties.items():
        if type(typed) is not NUMBER_PROPERTIES.get(name, str):
            says_more = True
        if name in _SHOWN_OTHERWISE:
            marks &= ~_AS_SHOWN
        if ":" in name:
            marks &= ~_ONLY_COLONS
        lines.append(f"{escape(name)}:{escape(str(typed))}\n")
    if (value := content.user_id) is not None:
        present |= _USER_ID
        lines.append(f"JMSXUserID:{escape(value)}\n")
    if content_length >= 0:
        marks |= _IS_BYTES
        lines.append(f"content-length:{content_length}\n")
    if says_more:
        if (line := annotations.write(content)) is None:
            return None
        marks = marks & ~_AS_SHOWN | _ANNOTATED
        lines.append(line)
    for name in names:
        if name.startswith("/remote-temp-"):
            marks |= _NAMES_TEMPORARY
        if "," in name:
            marks &= ~_AS_SHOWN
    text = "".join(lines)
    if "\0" in text:
        marks &= ~_AS_SHOWN
    if text.count("\\") != text.count("\\c"):
        marks &= ~_ONLY_COLONS
    try:
        return text.encode(), marks, present
    except UnicodeEncodeError:
        return None


def _next_value(lines: list[str]) -> str:
    return unescape(lines.pop().partition(":")[2])
