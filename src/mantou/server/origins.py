"""Which web pages may open a WebSocket.

A browser lets any page connect anywhere, also to loopback, and only says which page it is. Where
a login is needed that does no harm. Elsewhere a page must be one that a setting names.
"""

import re
import socket
from ipaddress import ip_address

from mantou.config.settings import Settings, is_loopback
from mantou.core.model.errors import AccessDenied

_PORT = re.compile(r":[0-9]+$")
_MAX_SHOWN_LENGTH = 200


class OriginRule:
    def __init__(self, settings: Settings) -> None:
        self._allowed = settings.ws_allowed_origins
        self._admits_all = "*" in self._allowed or (
            not self._allowed and settings.security.needs_login
        )
        machine = socket.gethostname().lower()
        self._own_names = {"localhost", machine, machine.partition(".")[0]}

    def check(self, origin: str | None, *, host: str, user_agent: str, peer: str) -> None:
        """`host` is the Host header, and `peer` the client's address."""
        if origin is None or self._admits_all or origin.lower() in self._allowed:
            return
        # Many libraries give the address that they connect to as their origin.
        if origin.lower().partition("://")[2] == host.lower():
            # So does a page that has pointed its own name at this port.
            may_be_page = user_agent.startswith("Mozilla/") or is_loopback(peer)
            if not may_be_page or self._is_beyond_dns(host):
                return
        raise AccessDenied(
            f"A page of the origin {origin[:_MAX_SHOWN_LENGTH]!r} may not connect. If it is yours, "
            "add it to the setting ws_allowed_origins (MANTOU_WS_ALLOWED_ORIGINS)."
        )

    def _is_beyond_dns(self, host: str) -> bool:
        name = _PORT.sub("", host).strip("[]").lower()
        try:
            ip_address(name)
        except ValueError:
            return name in self._own_names
        return True
