"""What Jetty's files and Jolokia's policy say about who may ask the HTTP port for what."""

from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address, ip_network

ANY_ROLE = "*"
JOLOKIA = "/api/jolokia"
_ROUTES = (JOLOKIA, "/api/message", "/admin/xml", "/api/v1", "/metrics")


@dataclass(frozen=True, slots=True, kw_only=True)
class Constraint:
    # As for a servlet: `/exact`, `/prefix/*`, `*.suffix`, or `/` for all the rest.
    path: str
    # A user needs one of them, so with none the path is closed.
    roles: frozenset[str]
    # None: every method but the omitted ones.
    method: str | None = None
    omitted_methods: frozenset[str] = frozenset()

    def covers(self, method: str) -> bool:
        return method == self.method if self.method else method not in self.omitted_methods

    def admits_alone(self, path: str) -> bool:
        """Whether it was written for this route, so that a monitor needs no role for the pages."""
        is_for_jolokia = self.path == "/api/*" and path.startswith(JOLOKIA)
        return ANY_ROLE not in self.roles and (is_for_jolokia or self.path.startswith(_ROUTES))


@dataclass(frozen=True, slots=True)
class Clients:
    network: str
    path: str = "/"


@dataclass(frozen=True, slots=True, kw_only=True)
class AddressFilter:
    # If there are none, everyone who is not excluded.
    included: tuple[Clients, ...] = ()
    excluded: tuple[Clients, ...] = ()

    def admits(self, peer: str, path: str) -> bool:
        def is_among(listed: tuple[Clients, ...]) -> bool:
            return any(is_in(peer, each.network) and fit(each.path, path) for each in listed)

        return (not self.included or is_among(self.included)) and not is_among(self.excluded)


@dataclass(frozen=True, slots=True)
class Header:
    path: str
    name: str
    value: str


@dataclass(frozen=True, slots=True, kw_only=True)
class MBeanEntry:
    name: str
    attributes: frozenset[str] = frozenset()
    operations: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True, kw_only=True)
class JolokiaPolicy:
    """None stands for a section that the file does not have, which restricts nothing."""

    commands: frozenset[str] | None = None
    methods: frozenset[str] | None = None
    networks: tuple[str, ...] | None = None
    needs_origin: bool = False
    origins: tuple[str, ...] = ()
    allowed: tuple[MBeanEntry, ...] = ()
    denied: tuple[MBeanEntry, ...] = ()
    # Left out of `list` and `search`.
    hidden: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class WebRules:
    constraints: tuple[Constraint, ...] = ()
    # Who may use the console's pages, and any route that no constraint names by itself.
    page_roles: frozenset[str] = frozenset({ANY_ROLE})
    # Paths of web applications and servlets that ActiveMQ was told not to serve.
    removed: tuple[str, ...] = ()
    address_filters: tuple[AddressFilter, ...] = ()
    headers: tuple[Header, ...] = ()
    jolokia: JolokiaPolicy = JolokiaPolicy()

    def constraints_on(self, method: str, path: str) -> list[Constraint]:
        """Those whose path fits best. Their roles add up, unless one of them has none."""
        fits = [(fit(each.path, path), each) for each in self.constraints if each.covers(method)]
        best = max((rank for rank, _ in fits if rank), default=None)
        return [each for rank, each in fits if rank and rank == best]


def fit(pattern: str, path: str) -> tuple[int, int] | None:
    """How well a servlet's pattern fits: exactly, by prefix, by suffix, by default, or not."""
    if pattern == "/":
        return 0, 0
    if pattern.startswith("*"):
        return (1, len(pattern)) if path.endswith(pattern[1:]) else None
    if pattern.endswith("/*"):
        return (2, len(pattern)) if f"{path}/".startswith(pattern[:-1]) else None
    return (3, 0) if path == (pattern or "/") else None


def is_in(peer: str, network: str) -> bool:
    address = ip_address(peer)
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return address in ip_network(network)
