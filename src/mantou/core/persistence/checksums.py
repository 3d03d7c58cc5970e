"""What shows that a stored message is as it was written. Both checks lie in its row's `flags`.

Bits 16 to 47 are the payload's CRC-32. Bits 48 to 61 check the *header*: every other column, and
the payload's length. They are apart because a row with a sound header still has its place in its
log, so that it can be set aside. A check that is 0 was not made, as in the header before format 3.
"""

from typing import Final
from zlib import crc32

from mantou.core.persistence.storage import MessageRow

FLAGS: Final = 0xFFFF
_PAYLOAD_SHIFT: Final = 16
_HEADER_SHIFT: Final = 48
_BELOW_HEADER: Final = (1 << _HEADER_SHIFT) - 1
_MODULUS: Final = 16_381  # a prime, so that no flipped bit goes unseen


def seal(flags: int, payload: bytes, columns_total: int) -> int:
    """Return the value to store. `columns_total` is the sum of the row's other numbers."""
    flags = flags & FLAGS | crc32(payload) << _PAYLOAD_SHIFT
    return flags | _header_check(columns_total + flags + len(payload)) << _HEADER_SHIFT


def seal_encoding(encoding: int, payload: bytes) -> int:
    """For a message in a record, which has no flags: its encoding takes their place."""
    return encoding | crc32(payload) << _PAYLOAD_SHIFT


def without_header_check(flags: int) -> int:
    return flags & _BELOW_HEADER


def has_header_check(flags: int) -> bool:
    return flags != without_header_check(flags)


def is_payload_sound(flags: int, payload: bytes) -> bool:
    return not payload_error(flags, payload)


def payload_error(flags: int, payload: bytes) -> int:
    """The bits in which its CRC-32 differs from the one that it was stored with."""
    checksum = (flags & _BELOW_HEADER) >> _PAYLOAD_SHIFT
    return checksum and checksum ^ crc32(payload)


def is_header_sound(row: MessageRow) -> bool:
    """Raises TypeError if a column is not even of its type."""
    seq, log_id, ordinal, volume, stored_ms, due_ms, flags, encoding, payload = row
    total = seq + log_id + ordinal + volume + stored_ms + due_ms + encoding + len(payload)
    return isinstance(payload, bytes) and is_total_sound(flags, total)


def is_total_sound(flags: int, total: int) -> bool:
    """`total` is the sum of the row's other numbers and its payload's length."""
    check = flags >> _HEADER_SHIFT
    return check == 0 or check == _header_check(total + (flags & _BELOW_HEADER))


def are_headers_sound(rows: list[MessageRow], after_seq: int) -> bool:
    """And in ascending order, which they may not be if an index is damaged."""
    try:
        for row in rows:
            if row[0] <= after_seq or not is_header_sound(row):
                return False
            after_seq = row[0]
    except TypeError:
        return False
    return True


def _header_check(total: int) -> int:
    return total % _MODULUS + 1
