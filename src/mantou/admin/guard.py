"""Decide whether an HTTP request may go on: its Host, its user, and the site that caused it."""

import hmac
import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from aiohttp import BasicAuth, web

from mantou.admin.errors import LoginNeeded, SignInNeeded
from mantou.admin.sessions import LoginSessions
from mantou.config.settings import HttpSettings, is_loopback
from mantou.core.model.access import Authenticator, User
from mantou.core.model.errors import AccessDenied
from mantou.security.authentication import NoRole

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    def __init__(self, http: HttpSettings, authenticator: Authenticator) -> None:
        self._authenticator = authenticator
        self._host = http.host
        machine = socket.gethostname()
        names = (http.host, machine, machine.partition(".")[0], *http.allowed_hosts)
        self._names = {_hostname(f"//{name}") for name in names} - {""}
        self._sessions = LoginSessions()
        self._key = secrets.token_bytes(32)

    @property
    def locked(self) -> bool:
        """Whether nobody can get in: the port is exposed, and there is no user to log in as."""
        return not self._authenticator.required and not is_loopback(self._host)

    def check_host(self, request: web.Request) -> None:
        """Refuse a name that is not ours, since a page can point its own name at this port."""
        host = request.headers.get("Host")
        if host is None or "*" in self._names:
            return
        name = _hostname(f"//{host}")
        if not (name in self._names or is_loopback(name) or _ip_address(name)):
            raise AccessDenied(
                f"This broker does not answer to the host name {host!r}. "
                "Use its IP address, or add the name to MANTOU_HTTP_ALLOWED_HOSTS."
            )

    async def identify(self, request: web.Request, *, is_page: bool) -> User | None:
        """A session counts for the console's pages alone. Programs give a password each time."""
        self._check_unlocked()
        if not self._authenticator.required:
            return None
        headers = request.headers
        # Whatever the cookie says stands, since a browser never forgets a Basic password.
        if is_page and (token := request.cookies.get(_cookie_name(request))) is not None:
            if (user := self._sessions.user_of(token)) is None:
                raise SignInNeeded("Sign in again.")
            return user
        try:
            login = BasicAuth.decode(headers.get("Authorization", ""), encoding="utf-8")
        except ValueError:
            refusal = SignInNeeded if is_page and _is_browser(request) else LoginNeeded
            raise refusal("Log in with a user name and password.") from None
        return await self.log_in(request, login.login, login.password)

    async def log_in(self, request: web.Request, name: str, password: str) -> User | None:
        self._check_unlocked()
        try:
            return await self._authenticator.authenticate(name, password, request.remote or "")
        except NoRole:
            raise
        except AccessDenied as error:
            raise LoginNeeded(str(error)) from None

    def begin_session(
        self, request: web.Request, response: web.Response, user: User | None
    ) -> None:
        if user is not None:
            self._replace_session(request, response, self._sessions.begin(user))

    def end_session(self, request: web.Request, response: web.Response) -> None:
        self._replace_session(request, response, "signed-out")

    def _replace_session(self, request: web.Request, response: web.Response, token: str) -> None:
        name = _cookie_name(request)
        self._sessions.end(request.cookies.get(name, ""))
        # Behind a proxy that ends TLS, only the form's origin shows that the browser has it.
        secure = request.secure or request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(name, token, httponly=True, samesite="Lax", secure=secure)

    def _check_unlocked(self) -> None:
        if self.locked:
            raise AccessDenied(
                f"The console listens on {self._host}, beyond loopback, so it needs a user, and "
                "none is configured. Add one as docs/security.md describes."
            )

    def form_token(self, user: User | None) -> str:
        name = user.name if user else ""
        return hmac.digest(self._key, name.encode(errors="replace"), "sha256").hex()

    def is_form_token(self, user: User | None, token: str) -> bool:
        return hmac.compare_digest(token.encode(errors="replace"), self.form_token(user).encode())


def refuse_cross_site(request: web.Request) -> None:
    """Let a change through only if it comes from a program, or from one of our own pages."""
    if not _is_same_site(request):
        raise AccessDenied(
            "This request changes something and may have come from another site, so it was "
            "refused. Make it from the console, or from a program."
        )


def _is_same_site(request: web.Request) -> bool:
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        return site in ("same-origin", "none")
    # Over plain HTTP, browsers send that header to loopback alone, and a page can hide its
    # Referer. So a browser has to show where it came from.
    is_browser = _is_browser(request)
    source = headers.get("Origin") or headers.get("Referer")
    if source is None:
        return not is_browser
    host = headers.get("Host", "")
    if is_browser:
        return source.partition("://")[2].partition("/")[0].lower() == host.lower()
    # ActiveMQ makes scripts send an Origin, and they tend to say http://localhost.
    name = _hostname(source if "//" in source else f"//{source}")
    return bool(name) and (name == _hostname(f"//{host}") or is_loopback(name))


def _is_browser(request: web.Request) -> bool:
    headers = request.headers
    return headers.get("User-Agent", "").startswith("Mozilla/") and "Accept-Language" in headers


def _cookie_name(request: web.Request) -> str:
    """Browsers share cookies among a host's ports, and so among its brokers."""
    port = request.headers.get("Host", "").rpartition(":")[2]
    return f"mantou-session-{port}" if port.isascii() and port.isdecimal() else "mantou-session"


def _hostname(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
