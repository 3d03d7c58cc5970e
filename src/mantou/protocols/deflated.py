"""Output that is far larger than its message, as a compressed body is once it is expanded.

The memory limit counts the message alone, and a client that reads slowly would hold all the rest.
So such output waits deflated, and is inflated only as fast as each socket takes it.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import Final

from mantou.core.model.settings import KB, MB

MIN_DEFLATED_BYTES: Final = 1 * MB
_MAX_GROWTH: Final = 4
_PIECE_BYTES: Final = 256 * KB
_STEP_BYTES: Final = 16 * KB  # The inflater copies what it leaves of its input.


class Deflated:
    """Its length is that of the original."""

    def __init__(self, data: bytes) -> None:
        self._length = len(data)
        self.data = zlib.compress(data, 1, -zlib.MAX_WBITS)

    def __len__(self) -> int:
        return self._length


def inflate(parts: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for part in parts:
        for start in range(0, len(part), _STEP_BYTES):
            rest = part[start : start + _STEP_BYTES]
            while piece := inflater.decompress(rest, _PIECE_BYTES):
                rest = inflater.unconsumed_tail
                yield piece


def compact(output: bytes, payload_bytes: int) -> bytes | Deflated:
    is_large = len(output) > max(MIN_DEFLATED_BYTES, _MAX_GROWTH * payload_bytes)
    return Deflated(output) if is_large else output
