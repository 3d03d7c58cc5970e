"""Names as a person types them, in a command or in the console. No protocol reads them so.

Either spelling of a prefix gives the kind, and spaces around a name are dropped. Every name can
still be typed: only one prefix is taken off, and quotes keep the spaces within them.
"""

import re
from collections.abc import Callable

from mantou.core.address import Address, Kind
from mantou.core.errors import InvalidDestination

_PREFIXES = {
    **{f"{kind.scheme}://": kind for kind in Kind},
    **{f"/{kind.scheme}/": kind for kind in Kind},
    "/remote-temp-queue/": Kind.TEMP_QUEUE,
    "/remote-temp-topic/": Kind.TEMP_TOPIC,
}
_PREFIX = re.compile("|".join(_PREFIXES), re.IGNORECASE | re.ASCII)
# White space, and the marks without width that come along when a name is copied.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200e\u200f\u2060\ufeff"


def trimmed(text: str) -> str:
    name = text.strip(_SPACES)
    within = name.strip('"')
    is_quoted = name.startswith('"') and name.endswith('"') and within != within.strip(_SPACES)
    return name[1:-1] if is_quoted else name


def destination(text: str, default: Kind | None = None, *, only: bool = False) -> Address:
    """A bare name is of the `default` kind. With `only`, any other kind is refused."""
    address = _read(text, default)
    if not address.name or not address.parts():
        raise InvalidDestination(f"A {address.kind.scheme} needs a name.")
    if only and default:
        for part in address.parts():
            if part.kind != default:
                raise InvalidDestination(
                    f"{text!r} names a {part.kind.scheme}, and this takes a {default.scheme}."
                )
    return address


def existing(
    text: str, default: Kind, exists: Callable[[Address], bool], *, only: bool = False
) -> Address:
    """One that has exactly this name goes first, so that deleting a look-alike spares the other."""
    exact = Address.parse(text, default)
    may_be_meant = exact.name and (exact.kind == default or not only)
    if may_be_meant and exact != _read(text, default) and exists(exact):
        return exact
    return destination(text, default, only=only)


def spelled(address: Address) -> str:
    """What to type for it."""
    name = address.name if trimmed(address.name) == address.name else f'"{address.name}"'
    return f"{address.kind.scheme}://{name}" if _PREFIX.match(name) else name


def sought(text: str, kind: Kind) -> str:
    """The part of a name that a search looks for."""
    address = _read(text, kind)
    return address.name if address.kind == kind and address.name else text


def _read(text: str, default: Kind | None) -> Address:
    first, *others = text.split(",")
    address = _read_one(first, default)
    parts = [_read_one(other, address.kind) for other in others]
    names = (part.name if part.kind == address.kind else str(part) for part in parts)
    return Address(address.kind, ",".join([address.name, *names]))


def _read_one(text: str, default: Kind | None) -> Address:
    text = text.strip(_SPACES)
    if prefix := _PREFIX.match(text):
        return Address(_PREFIXES[prefix[0].lower()], trimmed(text[prefix.end() :]))
    return Address.parse(text) if default is None else Address(default, trimmed(text))
