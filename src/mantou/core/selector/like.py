"""LIKE, in near-linear time whatever the pattern.

The pattern is cut at each `%` into pieces of fixed length. The first and the last are pinned to
the ends of the text. Each of the others takes its leftmost place after the one before, which is
never a worse choice than a later place, so nothing backtracks.
"""

import re
from collections.abc import Callable

# A plain search costs up to the piece's length at each position. Past this, multiplying is safer.
_LONGEST_SEARCHED_PIECE = 256
_WEIGHT_LIMIT = 10**6


class _Piece:
    """A run of characters between two `%`. None stands for `_`."""

    __slots__ = ("_characters", "_literal", "_regex", "length")

    def __init__(self, characters: list[str | None]) -> None:
        self.length = len(characters)
        self._characters = characters
        self._literal = "".join(filter(None, characters))
        self._regex = None
        if None in characters:
            source = "".join("." if each is None else re.escape(each) for each in characters)
            self._regex = re.compile(source, re.DOTALL)

    def lies_at(self, text: str, index: int) -> bool:
        if self._regex is None:
            return text.startswith(self._literal, index)
        return self._regex.match(text, index) is not None

    def find(self, text: str, start: int, end: int) -> int:
        if self._regex is None:
            return text.find(self._literal, start, end)
        if self.length > _LONGEST_SEARCHED_PIECE:
            return self._find_by_convolution(text, start, end)
        match = self._regex.search(text, start, end)
        return match.start() if match else -1

    def _find_by_convolution(self, text: str, start: int, end: int) -> int:
        """Give each character a random weight, and each `_` none. Where the piece lies, the text's
        weighted sum equals the piece's own. One long multiplication yields that sum for every
        position, and `decimal` multiplies in O(n log n).
        """
        import decimal
        import random

        weights = [random.randrange(1, _WEIGHT_LIMIT) if c else 0 for c in self._characters]
        width = len(str(self.length * _WEIGHT_LIMIT * 0x110000))
        total = sum(w * ord(c) for w, c in zip(weights, self._characters, strict=True) if c)
        wanted = str(total).zfill(width)
        exact = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX)
        mask = decimal.Decimal("".join(str(w).zfill(width) for w in reversed(weights)))
        for offset in range(start, end - self.length + 1, self.length):
            window = text[offset : min(end, offset + 2 * self.length - 1)]
            codes = decimal.Decimal("".join(str(ord(c)).zfill(width) for c in window))
            sums = str(exact.multiply(codes, mask)).zfill((len(window) + self.length - 1) * width)
            for index in range(len(window) - self.length + 1):
                slot = (index + self.length - 1) * width
                if sums.startswith(wanted, slot) and self.lies_at(text, offset + index):
                    return offset + index
        return -1


def _cut(pattern: str, escape: str | None) -> list[_Piece]:
    runs: list[list[str | None]] = [[]]
    index = 0
    while index < len(pattern):
        character = pattern[index]
        index += 1
        # Before anything else the escape character is an ordinary one, as in ActiveMQ.
        if character == escape and pattern[index : index + 1] in ("%", "_", escape):
            runs[-1].append(pattern[index])
            index += 1
        elif character != "%":
            runs[-1].append(None if character == "_" else character)
        elif runs[-1] or len(runs) == 1:
            runs.append([])
    return [_Piece(run) for run in runs]


def compile_like(pattern: str, escape: str | None) -> Callable[[str], bool]:
    pieces = _cut(pattern, escape)
    first, middle, last = pieces[0], pieces[1:-1], pieces[-1]
    shortest = sum(piece.length for piece in pieces)
    if len(pieces) == 1:
        return lambda text: len(text) == shortest and first.lies_at(text, 0)

    def like(text: str) -> bool:
        start, end = first.length, len(text) - last.length
        if len(text) < shortest or not first.lies_at(text, 0) or not last.lies_at(text, end):
            return False
        for piece in middle:
            found = piece.find(text, start, end)
            if found < 0:
                return False
            start = found + piece.length
        return True

    return like
