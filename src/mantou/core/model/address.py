"""Destination names: their kinds, composites and wildcards."""

from enum import IntEnum
from itertools import zip_longest
from typing import Final, NamedTuple

from mantou.core.model.errors import InvalidDestination

ANY_REST = ".>"  # which no real segment can equal


class Kind(IntEnum):
    QUEUE = 1
    TOPIC = 2
    TEMP_QUEUE = 3
    TEMP_TOPIC = 4

    @property
    def scheme(self) -> str:
        return self.name.lower().replace("_", "-")


_KINDS_BY_SCHEME = {kind.scheme: kind for kind in Kind}
_QUEUE_KINDS = (Kind.QUEUE, Kind.TEMP_QUEUE)


class Address(NamedTuple):
    """A destination's name. It may be a wildcard pattern or a comma-separated composite."""

    kind: Kind
    name: str

    @classmethod
    def parse(cls, text: str, default: Kind | None = None) -> "Address":
        """Read `queue://name` and its like. A bare name is of the `default` kind."""
        scheme, separator, name = text.partition("://")
        if separator and scheme in _KINDS_BY_SCHEME:
            return cls(_KINDS_BY_SCHEME[scheme], name)
        if default is None:
            raise InvalidDestination(
                f"{text!r} does not say what it is. Write queue://NAME or topic://NAME."
            )
        return cls(default, text)

    def __str__(self) -> str:
        return f"{self.kind.scheme}://{self.name}"

    @property
    def is_queue(self) -> bool:
        return self.kind in _QUEUE_KINDS

    @property
    def is_temporary(self) -> bool:
        return self.kind >= Kind.TEMP_QUEUE

    @property
    def is_advisory(self) -> bool:
        return self.kind == Kind.TOPIC and self.name.startswith("ActiveMQ.Advisory.")

    @property
    def is_pattern(self) -> bool:
        return not {"*", ANY_REST}.isdisjoint(self.segments())

    def segments(self) -> list[str]:
        """Its name, cut at each dot. `>` is a wildcard only at the end, and there is ANY_REST."""
        segments = self.name.split(".")
        if segments[-1] == ">":
            while segments and segments[-1] == ">":
                segments.pop()
            segments.append(ANY_REST)
        return segments

    def parts(self) -> list["Address"]:
        """The distinct members of a composite, or this address alone."""
        if "," not in self.name:
            return [self]
        names = (name.strip() for name in self.name.split(","))
        return list(dict.fromkeys(Address.parse(name, self.kind) for name in names if name))

    def matches(self, other: "Address") -> bool:
        """Whether this pattern covers `other`. `*` is one segment, and `>` is any number."""
        if self.kind != other.kind:
            return False
        wanted, given = self.segments(), other.segments()
        for index, segment in enumerate(wanted):
            if segment == ANY_REST:
                return True
            if index == len(given) or segment not in ("*", given[index]):
                return False
        return len(wanted) == len(given)

    def overlaps(self, other: "Address") -> bool:
        """Whether some name is covered by both."""
        for ours, theirs in zip_longest(self.segments(), other.segments()):
            if ANY_REST in (ours, theirs):
                break
            if None in (ours, theirs) or (ours != theirs and "*" not in (ours, theirs)):
                return False
        return self.kind == other.kind


def connection_of(member_id: str) -> str:
    """The connection's part of a producer's or consumer's ID, "connection:session:number"."""
    return member_id.rsplit(":", 2)[0]


def queue(name: str) -> Address:
    return Address(Kind.QUEUE, name)


def topic(name: str) -> Address:
    return Address(Kind.TOPIC, name)


QUARANTINE: Final = queue("Mantou.Quarantine")  # for messages that were damaged in the store
