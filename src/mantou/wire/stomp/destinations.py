"""Destinations as one STOMP connection names them."""

from collections.abc import Callable
from typing import Final

from mantou.core.model.address import Address, Kind
from mantou.wire.stomp.headers import bad_value

_PREFIXES: Final = {
    Kind.QUEUE: "/queue/",
    Kind.TOPIC: "/topic/",
    Kind.TEMP_QUEUE: "/remote-temp-queue/",
    Kind.TEMP_TOPIC: "/remote-temp-topic/",
}
_KINDS: Final = {prefix: kind for kind, prefix in _PREFIXES.items()}
_OWN_PREFIXES: Final = {Kind.TEMP_QUEUE: "/temp-queue/", Kind.TEMP_TOPIC: "/temp-topic/"}


def public_name(address: Address) -> str:
    """The name by which any connection reaches the destination."""
    if "," not in address.name:
        return _PREFIXES[address.kind] + address.name
    return ",".join(_PREFIXES[part.kind] + part.name for part in address.parts())


def exact_name(address: Address) -> str:
    """The public name, but for a composite's, which is left as it is."""
    return _PREFIXES[address.kind] + address.name


def exact_address(name: str) -> Address:
    """The reverse. Raises LookupError or ValueError for any other text."""
    end = name.index("/", 1) + 1
    return Address(_KINDS[name[:end]], name[end:])


def has_prefix(text: str) -> bool:
    return text.lstrip().startswith((*_PREFIXES.values(), *_OWN_PREFIXES.values()))


class Destinations:
    """`/temp-queue/x` means another queue on each connection, made when it is first named."""

    def __init__(self, create_temporary: Callable[[Kind], Address]) -> None:
        self._create_temporary = create_temporary
        self._own_addresses: dict[str, Address] = {}
        self.own_names: dict[Address, str] = {}
        self._last: tuple[str, Address] | None = None

    def parse(self, text: str, header: str = "destination") -> Address:
        last = self._last
        if last is None or last[0] != text:
            last = self._last = text, self._parse(text, header)
        return last[1]

    def _parse(self, text: str, header: str) -> Address:
        # Options such as ?consumer.exclusive=true speak to the Java client, and are not the name.
        text = text.partition("?")[0]
        if "," not in text:
            return self._parse_one(text.strip(), header)
        names = [name.strip() for name in text.split(",")]
        parts = [self._parse_one(name, header) for name in list(filter(None, names)) or [""]]
        if len(parts) == 1:
            return parts[0]
        kind = parts[0].kind
        return Address(kind, ",".join(p.name if p.kind == kind else str(p) for p in parts))

    def _parse_one(self, text: str, header: str) -> Address:
        for kind, prefix in _PREFIXES.items():
            if text.startswith(prefix):
                address = Address(kind, text[len(prefix) :])
                break
        else:
            for kind, prefix in _OWN_PREFIXES.items():
                if text.startswith(prefix):
                    return self._own(kind, text)
            # As in ActiveMQ, a bare name is a queue.
            address = Address.parse(text, Kind.QUEUE)
        if not address.name:
            raise bad_value(header, text, "a name such as /queue/orders or /topic/news")
        return address

    def _own(self, kind: Kind, text: str) -> Address:
        address = self._own_addresses.get(text)
        if address is None:
            address = self._own_addresses[text] = self._create_temporary(kind)
            self.own_names[address] = text
        return address
