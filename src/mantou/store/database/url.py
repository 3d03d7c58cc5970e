"""Read a database's URL, in the usual form or in JDBC's."""

import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote, unquote_plus

from mantou.core.model.errors import StoreError
from mantou.store.database.options import sort_options
from mantou.store.database.unread_options import UnreadOptions

DEFAULT_LEASE_MS = 3_500
_MIN_LEASE_MS = 500
_MAX_LEASE_MS = 3_600_000

_KINDS: dict[str, Literal["postgresql", "mysql"]] = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}
_SHAPE = re.compile(
    r"//(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?@]*)/(?P<database>[^/?@]+)(?:\?(?P<options>.*))?", re.S
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:\[\]]*))(?::(?P<port>[0-9]{1,5}))?")
_EXAMPLE = "postgresql://user:password@host:5432/database"


@dataclass(frozen=True, slots=True, kw_only=True)
class DatabaseUrl:
    kind: Literal["postgresql", "mysql"]
    hosts: tuple[tuple[str, int], ...]  # an empty name is the driver's default
    database: str
    user: str | None
    password: str | None = field(repr=False)
    lease_ms: int
    options: dict[str, str] = field(repr=False)  # the driver's, by lower-case name
    settings: dict[str, str] = field(repr=False)  # PostgreSQL's, for each session
    # The options that have no effect: a Java driver's tuning, and those that nobody knows.
    tuning: tuple[str, ...]
    skipped: tuple[str, ...]

    def __str__(self) -> str:
        """The URL without its password and options."""
        hosts = ",".join(
            f"[{name}]:{port}" if ":" in name else f"{name}:{port}" for name, port in self.hosts
        )
        return f"{self.kind}://{f'{self.user}@' if self.user else ''}{hosts}/{self.database}"


def parse_url(text: str) -> DatabaseUrl:
    """No error repeats the URL, which may hold a password."""
    scheme, colon, rest = text.strip().removeprefix("jdbc:").partition(":")
    kind = _KINDS.get(scheme.lower())
    if kind is None:
        named = colon and re.fullmatch(r"[\w+.-]{1,30}", scheme)
        raise StoreError(
            f"Mantou has no store for {repr(scheme) if named else 'this URL'}. Use PostgreSQL "
            f"({_EXAMPLE}) or MySQL or MariaDB (mysql://...), or leave the store out to use the "
            "embedded one in the data folder."
        )
    shape = _SHAPE.fullmatch(rest)
    hosts = [_HOST.fullmatch(host) for host in shape["hosts"].split(",")] if shape else []
    if not shape or not all(host and int(host["port"] or 0) < 2**16 for host in hosts):
        raise StoreError(
            f"The store's URL must have the form {_EXAMPLE}. "
            "In a password, write / as %2F, ? as %3F and % as %25."
        )
    given = UnreadOptions(map(_option, filter(None, (shape["options"] or "").split("&"))))
    user, _, password = map(unquote, (shape["login"] or "").partition(":"))
    user, password = given.pop("user") or user, given.pop("password") or password
    lease_ms = given.pop("lease_ms")
    options = sort_options(given, text.strip().partition(":/")[0].lower())
    default_port = 5432 if kind == "postgresql" else 3306
    return DatabaseUrl(
        kind=kind,
        hosts=tuple(
            (unquote(host["ipv6"] or host["name"]), int(host["port"] or default_port))
            for host in filter(None, hosts)
        ),
        database=unquote(shape["database"]),
        user=user or None,
        password=password or None,
        lease_ms=DEFAULT_LEASE_MS if lease_ms is None else _lease_ms(lease_ms),
        options=options.honoured,
        settings=options.settings,
        tuning=options.tuning,
        skipped=options.skipped,
    )


def _option(pair: str) -> tuple[str, str]:
    name, _, value = pair.partition("=")
    # A plus stays one in a password, but -c+name=value can mean only one thing.
    return unquote(name), (unquote_plus if name == "options" else unquote)(value)


def _lease_ms(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not _MIN_LEASE_MS <= int(text) <= _MAX_LEASE_MS:
        raise StoreError(
            f"lease_ms in the store's URL is {text!r}. "
            f"Give a number of milliseconds from {_MIN_LEASE_MS} to {_MAX_LEASE_MS}."
        )
    return int(text)
