"""What was decoded or rendered for messages, kept so that it is made once for all who need it.

The memory limit counts payloads alone, and these can be far larger. So only the newest
MAX_DERIVED_BYTES of all this are kept, and never less than one message's. It goes with its message.
"""

from collections import deque
from typing import Any, Final
from weakref import ref

from mantou.core.model.settings import MB

MAX_DERIVED_BYTES: Final = 16 * MB
_ENTRY_BYTES: Final = 500


class Derived(dict[object, Any]):
    """One message's forms, under keys of their makers' choice."""

    __slots__ = ("__weakref__",)


class DerivedCache:
    def __init__(self, max_bytes: int = MAX_DERIVED_BYTES) -> None:
        self._room = max_bytes
        self._entries: deque[tuple[ref[Derived], int]] = deque()

    def count(self, derived: Derived, size: int) -> None:
        """It has just gained a form of this size."""
        entries = self._entries
        entries.append((ref(derived), size + _ENTRY_BYTES))
        room = self._room - size - _ENTRY_BYTES
        while room < 0 and (oldest := entries[0][0]()) is not derived:
            room += entries.popleft()[1]
            if oldest is not None:
                oldest.clear()
        self._room = room
