"""Find the items whose selectors may match a message, without trying each of them.

An item is filed under equalities of which its selector needs at least one. An item whose selector
needs none is a candidate for every message. The index never evaluates a selector, nor keeps one.
"""

from collections.abc import Collection, Hashable, Iterator
from typing import Any, Final, Generic, TypeVar

from mantou.core.model.message import EncodedMessage
from mantou.core.selector import Selector
from mantou.core.selector.equalities import AllOf, Column, Equals, Requirement, keys, probes
from mantou.core.selector.fields import reader

T = TypeVar("T", bound=Hashable)

# So few selectors are evaluated sooner than they are looked up.
_FEW: Final = 2
# Stands in for the dictionaries of an empty index, and is never written to.
_NOTHING: Final[dict[Any, Any]] = {}


class _Table:
    """The items that are filed under one column, by key."""

    __slots__ = ("buckets", "converted", "read")

    def __init__(self, column: Column) -> None:
        self.read = reader(column[0])
        self.converted = column[1]
        self.buckets: dict[Hashable, dict[Any, None]] = {}


class SelectorIndex(Generic[T]):
    __slots__ = ("_items", "_tables", "_unindexed")

    def __init__(self) -> None:
        self._items: dict[T, tuple[Equals, ...]] = _NOTHING  # with what each is filed under
        self._unindexed: dict[T, None] = _NOTHING
        self._tables: dict[Column, _Table] = _NOTHING

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        """All items, in order of arrival."""
        return iter(self._items)

    def __contains__(self, item: object) -> bool:
        return item in self._items

    def add(self, item: T, selector: Selector | None) -> None:
        """An item that is here already arrives anew."""
        if item in self._items:
            self.remove(item)
        requirement = None if selector is None else selector.requirement
        chosen = () if requirement is None else tuple(self._choose(requirement))
        if self._items is _NOTHING:
            self._items = {}
        self._items[item] = chosen
        if not chosen:
            if self._unindexed is _NOTHING:
                self._unindexed = {}
            self._unindexed[item] = None
        elif self._tables is _NOTHING:
            self._tables = {}
        for column, key in _places(chosen):
            if column not in self._tables:
                self._tables[column] = _Table(column)
            self._tables[column].buckets.setdefault(key, {})[item] = None

    def remove(self, item: T) -> None:
        """Raises KeyError if it is not here."""
        chosen = self._items.pop(item)
        if not chosen:
            del self._unindexed[item]
        for column, key in _places(chosen):
            buckets = self._tables[column].buckets
            del buckets[key][item]
            if not buckets[key]:
                del buckets[key]
                if not buckets:
                    del self._tables[column]
        if not self._items:
            self._items = _NOTHING
            self._unindexed = _NOTHING
            self._tables = _NOTHING

    def candidates(self, message: EncodedMessage) -> Collection[T]:
        """Every item whose selector matches, and perhaps others, each once.

        It may be the index's own dictionary, so do not add or remove while going through it.
        """
        if len(self._items) <= _FEW or not self._tables:
            return self._items
        content = message.content
        found = self._unindexed
        is_copy = False
        for table in self._tables.values():
            value = table.read(content)
            if value is None:
                continue
            for key in probes(value, table.converted):
                bucket = table.buckets.get(key)
                if bucket is None or bucket is found:
                    continue
                if not found:
                    found = bucket
                    continue
                if not is_copy:
                    found, is_copy = found.copy(), True
                found.update(bucket)
        return found

    def _choose(self, requirement: Requirement) -> list[Equals]:
        """Of an AND, take the part that the fewest items share, so that no bucket grows alone."""
        if isinstance(requirement, Equals):
            return [requirement]
        choices = [self._choose(part) for part in requirement.parts]
        if isinstance(requirement, AllOf):
            return min(choices, key=self._crowd)
        return [equality for choice in choices for equality in choice]

    def _crowd(self, choice: list[Equals]) -> int:
        """How many items its buckets would hold, with one more in each."""
        count = 0
        for equality in choice:
            table = self._tables.get((equality.name, False))
            for literal in equality.literals:
                bucket = None if table is None else table.buckets.get(probes(literal, False)[0])
                count += 1 if bucket is None else 1 + len(bucket)
        return count


def _places(chosen: tuple[Equals, ...]) -> dict[tuple[Column, Hashable], None]:
    return {place: None for equality in chosen for place in keys(equality)}
