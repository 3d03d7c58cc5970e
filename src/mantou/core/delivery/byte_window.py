"""The bytes that a consumer was sent and that its program has not taken, and the limit on them."""

from collections import OrderedDict


class ByteWindow:
    __slots__ = ("_limit_bytes", "_sizes", "_used_bytes")

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._used_bytes = 0
        self._sizes: OrderedDict[int, int] = OrderedDict()  # by tag, in the order of delivery

    @property
    def count(self) -> int:
        return len(self._sizes)

    @property
    def is_full(self) -> bool:
        return self._used_bytes >= self._limit_bytes

    def add(self, tag: int, size: int) -> None:
        self._used_bytes += size - self._sizes.pop(tag, 0)
        self._sizes[tag] = size

    def remove(self, tag: int) -> None:
        self._used_bytes -= self._sizes.pop(tag, 0)

    def remove_through(self, tag: int) -> bool:
        """False if that one was removed before."""
        sizes = self._sizes
        if tag not in sizes:
            return False
        while tag in sizes:
            self._used_bytes -= sizes.popitem(last=False)[1]
        return True
