"""A set of topic names and patterns that changes, and that matches by MQTT's rules."""

from collections.abc import Iterator
from typing import Final

from mantou.core.model.address import Address, Kind
from mantou.core.model.patterns import PatternMap

# Where a Mosquitto bridge says whether it is connected.
_BRIDGE_STATE: Final = Address(Kind.TOPIC, "$SYS.broker.connection.*.state")


def is_system(address: Address) -> bool:
    """Whether the broker alone speaks there."""
    name = address.name
    is_sys = name.startswith("$SYS") and name.partition(".")[0] == "$SYS"
    return is_sys and not _BRIDGE_STATE.matches(address)


def reaches(pattern: Address, topic: Address) -> bool:
    """Given that it matches. One that begins with a wildcard leaves out the broker's own topics."""
    is_own = topic.name.startswith("$") or topic.is_advisory
    return not (is_own and pattern.name.startswith(("*", ">")))


class TopicFilters:
    __slots__ = ("_names", "_patterns")

    def __init__(self) -> None:
        self._names: dict[Address, Address] = {}
        self._patterns: PatternMap[Address] | None = None

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Address]:
        return iter(self._names)

    def __contains__(self, name: Address) -> bool:
        return name in self._names

    def add(self, name: Address) -> None:
        if name not in self._names:
            self._names[name] = name
            if name.is_pattern:
                self._patterns = self._patterns or PatternMap()
                self._patterns.add(name, name)

    def remove(self, name: Address) -> None:
        known = self._names.pop(name)
        if self._patterns is not None:
            self._patterns.remove(name, known)

    def hears(self, topic: Address) -> bool:
        """Whatever another protocol sends under `$SYS` must not pass for the broker's word."""
        return not is_system(topic) and len(self.matching(topic)) > 0

    def matching(self, topic: Address) -> list[Address]:
        if topic.is_pattern:  # as the target of a forward may be
            found = [name for name in self._names if name.overlaps(topic)]
        else:
            found = [] if self._patterns is None else self._patterns.matching(topic)
            if topic in self._names:
                found.append(topic)
        return [name for name in found if reaches(name, topic)]
