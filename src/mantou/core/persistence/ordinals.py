"""A set of a log's ordinals, at a bit each."""

from collections.abc import Iterable


class Ordinals:
    __slots__ = ("_bits", "_first")

    def __init__(self) -> None:
        self._bits = bytearray()
        self._first = 0  # the number of the byte that `_bits` begins with

    def extend(self, ascending: Iterable[int]) -> None:
        """Add those that come after all that it has had."""
        bits = self._bits
        while bits and not bits[0]:
            del bits[0]
            self._first += 1
        for ordinal in ascending:
            if not bits:
                self._first = ordinal >> 3
            index = (ordinal >> 3) - self._first
            if index >= len(bits):
                bits.extend(bytes(index + 1 - len(bits)))
            bits[index] |= 1 << (ordinal & 7)

    def discard(self, ordinal: int) -> None:
        index = (ordinal >> 3) - self._first
        if 0 <= index < len(self._bits):
            self._bits[index] &= ~(1 << (ordinal & 7))

    def as_mask(self, start: int) -> int:
        """Bit n stands for the ordinal `start` + n."""
        mask, shift = int.from_bytes(self._bits, "little"), 8 * self._first - start
        return mask << shift if shift >= 0 else mask >> -shift
