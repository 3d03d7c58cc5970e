"""The equalities that a selector requires of a message, and the keys by which to look them up.

If a literal equals a value, by `values.compare`, then `keys` of the one and `probes` of the other
have a key in common. They may have one in common otherwise, too.
"""

import sys
from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

from mantou.core.model.content import Content, Value
from mantou.core.selector import fields
from mantou.core.selector.values import to_boolean, to_number, to_single

# Every number type holds the whole numbers up to this exactly.
_EXACT = 2**24
# Python takes True for 1, and a selector does not.
_BOOLEANS = {False: ("boolean", False), True: ("boolean", True)}


class Equals(NamedTuple):
    """`name` is one of `literals`."""

    name: str
    literals: tuple[Value, ...]
    convert_strings: bool


class AllOf(NamedTuple):
    parts: "tuple[Requirement, ...]"


class AnyOf(NamedTuple):
    parts: "tuple[Requirement, ...]"


Requirement: TypeAlias = Equals | AllOf | AnyOf
# An identifier, and whether its value is text that is read as a number or a boolean.
Column: TypeAlias = tuple[str, bool]


def equals(name: str, literals: tuple[Value, ...], convert_strings: bool) -> Equals | None:
    if name in fields.DELIVERY_FIELDS:
        return None
    return Equals(sys.intern(name), literals, convert_strings)  # Thousands may test the same name.


def all_of(parts: list[Requirement | None]) -> Requirement | None:
    known = tuple(part for part in parts if part is not None)
    return AllOf(known) if len(known) > 1 else known[0] if known else None


def any_of(parts: list[Requirement | None]) -> Requirement | None:
    known = tuple(part for part in parts if part is not None)
    return AnyOf(known) if len(known) == len(parts) else None


def keys(equality: Equals) -> list[tuple[Column, Hashable]]:
    """Where to file it."""
    as_it_is, converted = (equality.name, False), (equality.name, True)
    found: list[tuple[Column, Hashable]] = []
    for literal in equality.literals:
        own = _keys(literal)
        found += [(as_it_is, key) for key in own]
        if equality.convert_strings and isinstance(literal, str):
            meanings = _keys(to_number(literal, True)) + _keys(to_boolean(literal))
            found += [(as_it_is, key) for key in meanings]
        elif equality.convert_strings:
            found += [(converted, key) for key in own]
    return found


def _keys(literal: Value) -> list[Hashable]:
    if isinstance(literal, bool):
        return [_BOOLEANS[literal]]
    if isinstance(literal, int | float):
        roundings = (float(literal), to_single(literal))
        return [literal, *[("rounded", each) for each in roundings if each != literal]]
    return [literal] if isinstance(literal, str) else []


def probes(value: Value, converted: bool) -> tuple[Hashable, ...]:
    """Where to look for the literals that may equal this value."""
    if isinstance(value, str):
        if not converted:
            return (value,)
        boolean, number = _BOOLEANS[to_boolean(value)], to_number(value, True)
        return (
            (boolean,) if number is None else (boolean, to_single(number), *probes(number, False))
        )
    if converted:
        return ()
    if isinstance(value, bool):
        return (_BOOLEANS[value],)
    if isinstance(value, int):
        return (value,) if -_EXACT <= value <= _EXACT else (value, float(value), to_single(value))
    return (value, ("rounded", value)) if isinstance(value, float) else ()


def may_hold(requirement: Requirement, content: Content) -> bool:
    """If so, every index offers the message. Each value is read once, however long it is."""
    probed: dict[Column, tuple[Hashable, ...]] = {}

    def is_probed(column: Column, key: Hashable) -> bool:
        if column not in probed:
            probed[column] = probes(fields.reader(column[0])(content), column[1])
        return key in probed[column]

    def holds(part: Requirement) -> bool:
        if isinstance(part, Equals):
            return any(is_probed(*place) for place in keys(part))
        return (all if isinstance(part, AllOf) else any)(map(holds, part.parts))

    return holds(requirement)
