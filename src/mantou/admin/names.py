"""Names as a person types them, in a command or in the console. No protocol reads them so.

Either spelling of a prefix gives the kind, and spaces around a name are dropped. Every name can
still be typed: only one prefix is taken off, and quotes keep the spaces within them.

No tidying may turn a command away from a backlog. So whatever has the name as it was typed goes
first, and a command that cannot find that out stops.
"""

import re
import shlex
from collections.abc import Callable
from itertools import product

from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import InvalidDestination
from mantou.core.model.subscription_key import SubscriptionKey

_PREFIXES = {
    **{f"{kind.scheme}://": kind for kind in Kind},
    **{f"/{kind.scheme}/": kind for kind in Kind},
    "/remote-temp-queue/": Kind.TEMP_QUEUE,
    "/remote-temp-topic/": Kind.TEMP_TOPIC,
}
_PREFIX = re.compile("|".join(_PREFIXES), re.IGNORECASE | re.ASCII)
_MISTYPED_PREFIX = re.compile(r"(queue|topic)(?::|//)[:/\\]*", re.IGNORECASE | re.ASCII)
# White space, and the marks without width that come along when a name is copied.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200e\u200f\u2060\ufeff"


def trimmed(text: str) -> str:
    return unquoted(text.strip(_SPACES))


def unquoted(text: str) -> str:
    within = text.strip('"')
    is_quoted = text.startswith('"') and text.endswith('"') and within != within.strip(_SPACES)
    return text[1:-1] if is_quoted else text


def quoted(name: str) -> str:
    """How to show a name, so that it differs from its look-alike and can be typed."""
    return name if trimmed(name) == name else f'"{name}"'


def destination(text: str, default: Kind | None = None, *, only: bool = False) -> Address:
    """A bare name is of the `default` kind. With `only`, any other kind is refused."""
    for member in (each.strip(_SPACES) for each in text.split(",")):
        if not _PREFIX.match(member) and (typo := _MISTYPED_PREFIX.match(member)):
            kind = Kind[typo[1].upper()]
            meant = Address(kind, member[typo.end() :])
            raise InvalidDestination(_ambiguity(member, meant, Address(default or kind, member)))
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
    tidy = _read(text, default)
    for exact in (Address.parse(text, default), _untrimmed(text) or tidy):
        is_odd = exact != tidy or (not _PREFIX.match(text) and _MISTYPED_PREFIX.match(text))
        if is_odd and exact.name and (exact.kind == default or not only) and exists(exact):
            return exact
    return destination(text, default, only=only)


def subscription(
    typed: SubscriptionKey, exists: Callable[[SubscriptionKey], bool]
) -> SubscriptionKey:
    """As `existing`, for a client ID and a subscription's name."""
    client_id, name, namespace = typed
    spellings = product((client_id, trimmed(client_id)), (name, trimmed(name)))
    *exact, tidy = dict.fromkeys(SubscriptionKey(*each, namespace) for each in spellings)
    return next(filter(exists, exact), tidy)


def unambiguous(text: str, *, durable: bool = False) -> Address:
    """For a command that cannot ask what exists.

    A durable subscription that is resumed on another topic loses its backlog. So there it also
    counts that /topic/users may be the whole of a topic's name.
    """
    tidy = destination(text)
    exact = Address.parse(text, tidy.kind)
    if exact.parts() == tidy.parts():
        return exact  # a broker itself drops the spaces in "a, b"
    for other in (_untrimmed(text), exact if durable or exact.name != text else None):
        if other and Address(other.kind, unquoted(other.name)) != tidy:
            raise InvalidDestination(_ambiguity(text, tidy, other))
    return tidy


def unambiguous_name(text: str) -> str:
    """As `unambiguous`, for a client ID or a subscription's name."""
    name = trimmed(text)
    if name != unquoted(text):
        raise InvalidDestination(_ambiguity(text, name, text))
    return name


def spelled(address: Address) -> str:
    """What to type for it, where its kind is implied."""
    full = in_full(address)
    has_prefix = _PREFIX.match(address.name) or _MISTYPED_PREFIX.match(address.name)
    return full if has_prefix else full.partition("://")[2]


def in_full(address: Address) -> str:
    """What to type for it anywhere."""
    if "," not in address.name:
        return f"{address.kind.scheme}://{quoted(address.name)}"
    is_plain = address.parts() == _read(str(address), None).parts()
    return str(address) if is_plain else ",".join(map(in_full, address.parts()))


def sought(text: str, kind: Kind) -> str:
    """The part of a name that a search looks for."""
    address = _read(text, kind)
    return address.name if address.kind == kind and address.name else text


def _ambiguity(text: str, tidy: Address | str, exact: Address | str) -> str:
    first, second = (
        shlex.quote(quoted(each) if isinstance(each, str) else in_full(each))
        for each in (tidy, exact)
    )
    return f"{text!r} is ambiguous. Write {first}, or {second} if the name really is so."


def _untrimmed(text: str) -> Address | None:
    text = text.lstrip(_SPACES)
    if "," in text or not (prefix := _PREFIX.match(text)):
        return None
    return Address(_PREFIXES[prefix[0].lower()], text[prefix.end() :])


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


def label(key: SubscriptionKey) -> str:
    if key.is_mqtt:
        return f"$share/{key.name}" if key.is_shared else f"{quoted(key.client_id)} (MQTT session)"
    if key.is_shared:
        return f"{quoted(key.name)} (shared{'' if key.is_durable else ', non-durable'})"
    return f"{quoted(key.client_id)} / {quoted(key.name)}"
