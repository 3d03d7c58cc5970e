"""Read which client addresses an InetAccessHandler or an IPAccessHandler admits."""

import re
from ipaddress import ip_address, ip_network, summarize_address_range

from mantou.config.activemq.jetty.components import Component, of_kind
from mantou.security.web_rules import AddressFilter, Clients

_INCLUDING = ("include", "white", "addWhite")
_EXCLUDING = ("exclude", "black", "addBlack")
_OCTETS = re.compile(r"((?:\d+\.){0,3})(?:(\d*)-(\d*)|\*)?((?:\.(?:\*|-|0-255))*)")


def read_filters(components: list[Component]) -> tuple[AddressFilter, ...]:
    return tuple(
        AddressFilter(included=_clients(each, _INCLUDING), excluded=_clients(each, _EXCLUDING))
        for each in of_kind(components, "InetAccessHandler", "IPAccessHandler")
    )


def networks(text: str) -> list[str]:
    """An address, a network or `localhost`. Raises ValueError for any other name."""
    if text.lower() == "localhost":
        return ["127.0.0.1/32", "::1/128"]
    return [str(ip_network(re.sub(r"[\[\]]", "", text), strict=False))]


def _clients(handler: Component, names: tuple[str, ...]) -> tuple[Clients, ...]:
    found = []
    for name in names:
        for entry in handler.names(name):
            address, _, path = entry.partition("|")
            try:
                if path and not path.startswith(("/", "*.")):
                    raise ValueError
                found += [Clients(network, path or "/") for network in _spanned(address.strip())]
            except (ValueError, TypeError):
                handler.refuse(
                    f"{handler} lists {entry!r}, which is not supported. Write an address, a "
                    "network such as 10.0.0.0/8 or a range such as 10.0.0.1-10.0.0.9, and |/path/* "
                    "after it if need be.",
                    name,
                )
    return tuple(found)


def _spanned(text: str) -> list[str]:
    if not text:
        return ["0.0.0.0/0", "::/0"]
    if octets := _OCTETS.fullmatch(text):  # as in 10.0.0.1-9, 10.1. or 10.1.*.*
        fixed, low, high = octets[1], octets[2] or "0", octets[3] or "255"
        rest = 3 - fixed.count(".")
        text = f"{fixed}{low}{'.0' * rest}-{fixed}{high}{'.255' * rest}"
    first, is_range, last = text.partition("-")
    if not is_range:
        return networks(text)
    return list(map(str, summarize_address_range(ip_address(first), ip_address(last))))
