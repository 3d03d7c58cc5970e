"""Text from standard input, in the encodings that a configuration's files may have."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from mantou.config.textfiles import decode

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


def lines(stream: BinaryIO) -> Iterator[bytes]:
    """Each line for `as_text`, as soon as it has come: a pipe may stay open for ever."""
    from bs4.dammit import EncodingDetector

    first = stream.readline()
    if EncodingDetector.strip_byte_order_mark(first.ljust(4))[1] in (None, "utf-8"):
        for line in chain([first], stream):
            yield from line.splitlines()
    else:  # In a wider encoding, the byte of a line end may be half of any character.
        yield from as_text(first + stream.read()).encode().splitlines()
