"""Pick the one entry of a policy map that applies to a destination, as ActiveMQ does."""

from typing import Generic, TypeVar

from mantou.core.model.address import Address
from mantou.core.model.patterns import PatternMap

T = TypeVar("T")


class PolicyMap(Generic[T]):
    def __init__(self, entries: tuple[tuple[Address, T], ...]) -> None:
        self._values = dict(entries)
        self._names: PatternMap[Address] = PatternMap()
        for name in self._values:
            for part in name.parts():
                self._names.add(part, name)

    def get(self, address: Address) -> T | None:
        if address in self._values:
            return self._values[address]
        chosen = None
        for name in self._names.matching(address):
            chosen = name if chosen is None else preferred(chosen, name)
        return None if chosen is None else self._values[chosen]


def preferred(first: Address, second: Address) -> Address:
    """Of two wildcards or lists, the one that the other takes in, or else the first by spelling."""
    first_is_wider, second_is_wider = _takes_in(first, second), _takes_in(second, first)
    if first_is_wider != second_is_wider:
        return second if first_is_wider else first
    if first_is_wider and first.matches(second) != second.matches(first):
        return second if first.matches(second) else first  # ActiveMQ leaves this to chance.
    return min(first, second)


def _takes_in(pattern: Address, other: Address) -> bool:
    """ActiveMQ reads the other as a plain name, whose `*` passes a pattern that ends in `>`."""
    if "," in pattern.name:
        return any(part.is_pattern and _takes_in(part, other) for part in pattern.parts())
    wanted, given = pattern.name.split("."), other.name.split(".")
    if wanted[-1] == ">":
        for index in range(min(len(wanted) - 1, len(given))):
            given[index] = wanted[index] if given[index] == "*" else given[index]
    return pattern.matches(Address(other.kind, ".".join(given)))
