"""Text from standard input, in the encodings that a configuration's files may have."""

import re
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import chain

from mantou.config.textfiles import decode

_READ_BYTES = 1024 * 1024
_CONTROL = re.compile("[\x80-\x9f]")


def as_text(data: bytes) -> str:
    """Raises ValueError for what is not text."""
    text = decode(data)
    if "\0" in text:
        raise ValueError("it has a NUL, so it is not text. Save it as UTF-8, or use --bytes")
    # Latin-1 has no letters there, so these bytes are another code page's, and would be garbled.
    if len(text) == len(data) and _CONTROL.search(text):
        raise ValueError("it is not UTF-8, UTF-16 or Latin-1. Save it as UTF-8, or use --bytes")
    return text


def blocks(stream: BufferedIOBase) -> Iterator[bytes]:
    """The whole lines of each read, as soon as they have come: a pipe may stay open for ever."""
    begun: list[bytes] = []
    while data := stream.read1(_READ_BYTES):
        whole, end, rest = data.rpartition(b"\n")
        if end:
            yield b"".join([*begun, whole, end])
            begun = []
        begun.append(rest)
    if last := b"".join(begun):
        yield last


def lines(stream: BufferedIOBase) -> Iterator[list[bytes]]:
    """The lines of each block, for `as_text`."""
    from bs4.dammit import EncodingDetector

    later = blocks(stream)
    first = next(later, b"")
    if EncodingDetector.strip_byte_order_mark(first.ljust(4))[1] in (None, "utf-8"):
        yield from (block.splitlines() for block in chain([first], later))
    else:  # In a wider encoding, the byte of a line end may be half of any character.
        yield as_text(b"".join([first, *later])).encode().splitlines()
