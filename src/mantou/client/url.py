"""Broker URLs, written as for ActiveMQ's Java client. An option that we lack is refused by name."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from mantou.client.errors import InvalidUrl

DEFAULT_URL = "tcp://localhost:61616"

_USES_TLS = {"tcp": False, "nio": False, "ssl": True, "nio+ssl": True}
_FAILOVER = re.compile(
    r"failover:(?://)?(?:\((?P<enclosed>.*)\)/?|(?P<bare>[^()?]*))(?:\?(?P<query>[^()]*))?",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Endpoint:
    host: str
    port: int
    tls: bool
    connect_timeout_ms: int = 30_000
    inactivity_ms: int = 30_000
    verify_host_name: bool = True

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'ssl' if self.tls else 'tcp'}://{host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Failover:
    """An attempt is one try at each broker. -1 means no limit."""

    initial_delay_ms: int = 10
    max_delay_ms: int = 30_000
    back_off: bool = True
    multiplier: float = 2.0
    max_attempts: int = -1
    max_startup_attempts: int = -1
    randomize: bool = True
    timeout_ms: int = -1


@dataclass(frozen=True, slots=True, repr=False)
class BrokerUrl:
    endpoints: tuple[Endpoint, ...]
    failover: Failover | None = None
    client_id: str | None = None
    user: str | None = None
    password: str | None = None

    def __str__(self) -> str:
        """Without options and credentials, so that it can be shown."""
        listed = ",".join(map(str, self.endpoints))
        return f"failover:({listed})" if self.failover else listed


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("true or false")
    return text.lower() == "true"


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise ValueError("a whole number")
    return int(text)


def _limit(text: str) -> int:
    return -1 if text == "-1" else _count(text)


def _factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", text) or not 1 <= float(text) < math.inf:
        raise ValueError("a number, 1 or more")
    return float(text)


_Options = dict[str, tuple[str, Callable[[str], Any]]]
_ENDPOINT_OPTIONS: _Options = {
    "connectionTimeout": ("connect_timeout_ms", _count),
    "wireFormat.maxInactivityDuration": ("inactivity_ms", _count),
    "verifyHostName": ("verify_host_name", _flag),
    "socket.verifyHostName": ("verify_host_name", _flag),
}
_FAILOVER_OPTIONS: _Options = {
    "initialReconnectDelay": ("initial_delay_ms", _count),
    "maxReconnectDelay": ("max_delay_ms", _count),
    "useExponentialBackOff": ("back_off", _flag),
    "backOffMultiplier": ("multiplier", _factor),
    "reconnectDelayExponent": ("multiplier", _factor),
    "maxReconnectAttempts": ("max_attempts", _limit),
    "startupMaxReconnectAttempts": ("max_startup_attempts", _limit),
    "randomize": ("randomize", _flag),
    "timeout": ("timeout_ms", _limit),
}
_LOGIN_OPTIONS: _Options = {
    "jms.clientID": ("client_id", str),
    "jms.userName": ("user", str),
    "jms.password": ("password", str),
}
_NESTED_OPTIONS = {f"nested.{name}": option for name, option in _ENDPOINT_OPTIONS.items()}


def parse(url: str) -> BrokerUrl:
    """Raises InvalidUrl, whose text never quotes a password."""
    url = url.strip()
    if not url.lower().startswith("failover:"):
        endpoint, login = _parse_endpoint(url, {})
        return BrokerUrl((endpoint,), **login)
    match = _FAILOVER.fullmatch(url)
    if match is None:
        raise InvalidUrl(
            "The failover URL does not parse. Write failover:(tcp://a:61616,tcp://b:61616)?OPTIONS."
        )
    policy, shared, login = _read_options(
        match["query"] or "", _FAILOVER_OPTIONS, _NESTED_OPTIONS, _LOGIN_OPTIONS
    )
    endpoints = []
    for member in (match["enclosed"] or match["bare"] or "").split(","):
        endpoint, own_login = _parse_endpoint(member.strip(), shared)
        if any(login.setdefault(name, value) != value for name, value in own_login.items()):
            raise InvalidUrl("The brokers of a failover URL share one login. Give it once.")
        endpoints.append(endpoint)
    return BrokerUrl(tuple(endpoints), Failover(**policy), **login)


def _parse_endpoint(url: str, shared: dict[str, Any]) -> tuple[Endpoint, dict[str, Any]]:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise InvalidUrl("The URL's host or port is not valid. Write tcp://HOST:PORT.") from None
    if parts.scheme not in _USES_TLS:
        found = f"has {parts.scheme}://" if "://" in url else "has no scheme"
        raise InvalidUrl(
            f"The URL {found}, and the client speaks OpenWire. Write tcp://HOST:PORT, "
            "ssl://HOST:PORT or failover:(tcp://a:61616,tcp://b:61616)."
        )
    if not parts.hostname or parts.path.strip("/") or parts.fragment:
        raise InvalidUrl(
            f"Write the URL as {parts.scheme}://HOST:PORT, with no path. "
            "In a password, percent-encode / ? # and commas."
        )
    settings, login = _read_options(parts.query, _ENDPOINT_OPTIONS, _LOGIN_OPTIONS)
    if parts.username:
        login["user"] = unquote(parts.username)
    if parts.password is not None:
        login["password"] = unquote(parts.password)
    tls = _USES_TLS[parts.scheme]
    if port is None:
        port = 61617 if tls else 61616
    return Endpoint(parts.hostname, port, tls, **shared | settings), login


def _read_options(query: str, *groups: _Options) -> list[dict[str, Any]]:
    """Return the settings of each group."""
    results: list[dict[str, Any]] = [{} for _ in groups]
    for name, text in parse_qsl(query, keep_blank_values=True):
        for group, result in zip(groups, results, strict=True):
            if name in group:
                field, read = group[name]
                try:
                    result[field] = read(text)
                except ValueError as wanted:
                    raise InvalidUrl(f"The URL's {name} must be {wanted}, not {text!r}.") from None
                break
        else:
            known = ", ".join(name for group in groups for name in group)
            raise InvalidUrl(
                f"The client has no URL option {name!r} in that place. Remove it, or use: {known}."
            )
    return results
