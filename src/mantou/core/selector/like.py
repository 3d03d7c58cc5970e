"""LIKE, at a cost that is known before a text is searched.

The pattern is cut at each `%` into pieces of fixed length. The first and the last are pinned to
the ends of the text. Each of the others takes its leftmost place after the one before, which is
never a worse choice than a later place, so nothing backtracks.
"""

import re
from functools import cached_property

_MAX_COUNTED_INITIALS = 4


class _Piece:
    """A run of characters between two `%`. None stands for `_`."""

    def __init__(self, characters: list[str | None]) -> None:
        self.length = len(characters)
        self.literal = "".join(filter(None, characters))
        self.has_gaps = len(self.literal) < self.length
        self.leading_gaps = characters.index(self.literal[0]) if self.literal else 0
        self._characters = characters

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        source = "".join("." if each is None else re.escape(each) for each in self._characters)
        return re.compile(source, re.DOTALL)

    def lies_at(self, text: str, index: int) -> bool:
        if not self.has_gaps:
            return text.startswith(self.literal, index)
        return self._regex.match(text, index) is not None

    def find(self, text: str, start: int, end: int) -> int:
        if not self.has_gaps:
            return text.find(self.literal, start, end)
        match = self._regex.search(text, start, end)
        return match.start() if match else -1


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


class Like:
    def __init__(self, pattern: str, escape: str | None) -> None:
        pieces = _cut(pattern, escape)
        self._first, self._middle, self._last = pieces[0], pieces[1:-1], pieces[-1]
        self._is_one_piece = len(pieces) == 1
        self._shortest = sum(piece.length for piece in pieces)
        gapped = [piece for piece in self._middle if piece.has_gaps]
        self._longest = max((piece.length for piece in gapped), default=0)
        self._leading_gaps = max((piece.leading_gaps for piece in gapped), default=0)
        self._initials = {piece.literal[0] for piece in gapped if piece.literal}

    @property
    def searches(self) -> bool:
        """Whether its work grows with the text."""
        return bool(self._middle)

    def steps_for(self, text: str) -> int:
        """A piece with gaps is tried at each place, and may run its length where it begins well."""
        tries = len(text)
        if len(self._initials) <= _MAX_COUNTED_INITIALS:
            tries = sum(map(text.count, self._initials))
        return len(text) * (1 + self._leading_gaps + bool(self._longest)) + tries * self._longest

    def matches(self, text: str) -> bool:
        first, last = self._first, self._last
        if self._is_one_piece:
            return len(text) == first.length and first.lies_at(text, 0)
        start, end = first.length, len(text) - last.length
        if len(text) < self._shortest or not first.lies_at(text, 0) or not last.lies_at(text, end):
            return False
        for piece in self._middle:
            found = piece.find(text, start, end)
            if found < 0:
                return False
            start = found + piece.length
        return True
