"""Broker URLs, written as for ActiveMQ's Java client."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from mantou.client import url_options
from mantou.client.errors import InvalidUrl
from mantou.client.url_options import CONNECTION, ENDPOINT, FAILOVER, NESTED

DEFAULT_URL = "tcp://localhost:61616"

_USES_TLS = {"tcp": False, "nio": False, "ssl": True, "nio+ssl": True}
_USES_TLS |= {"auto": False, "auto+nio": False, "auto+ssl": True, "auto+nio+ssl": True}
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
    must_verify_host_name: bool = False  # The URL says so itself, whatever the TLS settings are.
    # By default the broker's limit decides what it accepts, and all of that must be readable.
    max_frame_bytes: int = 2**31 - 1

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'ssl' if self.tls else 'tcp'}://{host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Failover:
    """An attempt is one try at each broker. -1 means no limit."""

    initial_delay_ms: int = 10
    max_delay_ms: int = 5_000
    back_off: bool = True
    multiplier: float = 2.0
    max_attempts: int = -1
    max_startup_attempts: int | None = None
    randomize: bool = True
    in_order: bool = False
    timeout_ms: int | None = None


@dataclass(frozen=True, slots=True, repr=False)
class BrokerUrl:
    endpoints: tuple[Endpoint, ...]
    failover: Failover | None = None
    client_id: str | None = None
    user: str | None = None
    password: str | None = None
    timeout_ms: int = 0
    # What a subscription begins with.
    prefetch: int | None = None
    queue_prefetch: int | None = None
    topic_prefetch: int | None = None
    durable_prefetch: int | None = None
    max_redeliveries: int = 6
    first_redelivery_delay_ms: int = 1_000
    redelivery_delay_ms: int | None = None
    max_redelivery_delay_ms: int = 60_000
    backs_off: bool = True
    redelivery_backoff: float = 2.0
    overtake: bool | None = None
    exclusive: bool = False
    retroactive: bool = False
    drops_expired: bool = True

    def __str__(self) -> str:
        """Without options and credentials, so that it can be shown."""
        listed = ",".join(map(str, self.endpoints))
        return f"failover:({listed})" if self.failover else listed


def parse(url: str) -> BrokerUrl:
    """Raises InvalidUrl, whose text never quotes a password."""
    url = url.strip()
    if re.match(r"[\w+]+\\:", url):  # as Java writes it in a properties file
        url = re.sub(r"\\(\W)", r"\1", url)
    if not url.lower().startswith("failover:"):
        endpoint, login = _parse_endpoint(url, {})
        return BrokerUrl((endpoint,), **login)
    match = _FAILOVER.fullmatch(url)
    if match is None:
        raise InvalidUrl(
            "The failover URL does not parse. Write failover:(tcp://a:61616,tcp://b:61616)?OPTIONS."
        )
    policy, shared, login = url_options.read(match["query"] or "", FAILOVER, NESTED, CONNECTION)
    endpoints = []
    for member in (match["enclosed"] or match["bare"] or "").split(","):
        endpoint, own_login = _parse_endpoint(member.strip(), shared)
        if any(login.setdefault(name, value) != value for name, value in own_login.items()):
            raise InvalidUrl(
                "The brokers of a failover URL share one login, and each jms. option. Give it once."
            )
        endpoints.append(endpoint)
    return BrokerUrl(tuple(endpoints), Failover(**policy), **login)


def _parse_endpoint(url: str, shared: dict[str, Any]) -> tuple[Endpoint, dict[str, Any]]:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise InvalidUrl("The URL's host or port is not valid. Write tcp://HOST:PORT.") from None
    if parts.scheme not in _USES_TLS:
        found = f"has {parts.scheme}://" if parts.scheme and "://" in url else "has no scheme"
        raise InvalidUrl(
            f"The URL {found}, and the client speaks OpenWire. Write tcp://HOST:PORT, "
            "ssl://HOST:PORT or failover:(tcp://a:61616,tcp://b:61616)."
        )
    if not parts.hostname or parts.path.strip("/") or parts.fragment:
        raise InvalidUrl(
            f"Write the URL as {parts.scheme}://HOST:PORT, with no path. "
            "In a password, percent-encode / ? # and commas."
        )
    settings, login = url_options.read(parts.query, ENDPOINT, CONNECTION)
    if parts.username:
        login["user"] = unquote(parts.username)
    if parts.password is not None:
        login["password"] = unquote(parts.password)
    tls = _USES_TLS[parts.scheme]
    if port is None:
        port = 61617 if tls else 61616
    settings = url_options.merge(dict(shared), settings)
    must_verify = settings.get("verify_host_name", False)
    if must_verify and not tls:
        raise InvalidUrl(
            f"The URL's verifyHostName needs TLS, which {parts.scheme}:// lacks. Write ssl://."
        )
    return Endpoint(parts.hostname, port, tls, must_verify_host_name=must_verify, **settings), login
