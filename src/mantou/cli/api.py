"""What the commands that manage a running broker share: the way to its API, and their options."""

import base64
import functools
import http.client
import json
import os
import ssl
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

import click

from mantou.admin import names
from mantou.admin.views import Count, Share
from mantou.cli.failures import Failure, TimedOut, Unreachable, naming
from mantou.cli.terminal import escape
from mantou.core.model.address import Kind
from mantou.core.model.subscription_key import Namespace, SubscriptionKey, mqtt_session, mqtt_shared

DEFAULT_URL = "http://127.0.0.1:8161"

_CONNECT_TIMEOUT_S = 10
_READ_TIMEOUT_S = 60
_PAGE = 1_000
# Something listens there, and it ended the exchange.
_HUNG_UP = (ssl.SSLError, ConnectionResetError, BrokenPipeError, http.client.HTTPException)
_FILE = click.Path(exists=True, dir_okay=False)


class Api:
    def __init__(
        self, url: str, user: str | None, ca_file: str | None, certificate: str | None
    ) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError
            self._host, self._port = parts.hostname, parts.port
        except ValueError:
            raise click.UsageError(
                f"--api must be the console's address, such as {DEFAULT_URL}."
            ) from None
        self._where = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        # People paste the address that their browser shows.
        self._root = parts.path.partition("/admin")[0].rstrip("/") + "/api/v1"
        self._tls = _tls_context(ca_file, certificate) if parts.scheme == "https" else None
        self._headers = {"Accept": "application/json", "Content-Type": "application/json"}
        if user := user or unquote(parts.username or ""):
            password = unquote(parts.password) if parts.password else _password(user)
            login = base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()
            self._headers["Authorization"] = f"Basic {login}"

    def call(
        self, method: str, *path: str, query: dict[str, Any] | None = None, **body: Any
    ) -> Any:
        target = self._target(path)
        if given := {name: value for name, value in (query or {}).items() if value}:
            target += "?" + urlencode(given, errors="replace")
        status, data = self._exchange(method, target, json.dumps(body) if body else None)
        try:
            answer = json.loads(data) if status != 204 else {}
            if status < 300:
                return answer
            message = answer["error"]["message"]
        except (ValueError, LookupError, TypeError):
            raise Unreachable(
                f"{self._where} answered HTTP {status}, but not as Mantou does. Check --api."
            ) from None
        if status == 401:
            message += " Give --user, and the password in MANTOU_PASSWORD or when asked."
        raise (Unreachable if status == 503 else Failure)(message)

    def count(self, *path: str, **query: str | None) -> Count:
        found = self.call("GET", *path, "count", query=query)
        shares = [Share(**each) for each in found["subscriptions"]]
        return Count(**found | {"subscriptions": shares})

    def has(self, *path: str) -> bool:
        """Only a clear no counts as one: a failure must not turn a command to another name."""
        status = self._exchange("GET", self._target(path), None)[0]
        return status not in (403, 404)

    def items(self, *path: str, limit: int | None = None, **query: Any) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        while limit is None or len(found) < limit:
            size = min(_PAGE, limit - len(found)) if limit else _PAGE
            page = self.call("GET", *path, query={**query, "offset": len(found), "limit": size})
            found += page["items"]
            if len(page["items"]) < size:
                break
        return found

    def _target(self, path: tuple[str, ...]) -> str:
        """Each part of `path` is one segment, whatever it contains."""
        if not all(path):
            raise click.UsageError("A name cannot be empty.")
        return "/".join([self._root, *(quote(part, safe="", errors="replace") for part in path)])

    def _exchange(self, method: str, target: str, body: str | None) -> tuple[int, bytes]:
        connection = (
            http.client.HTTPSConnection(self._host, self._port, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self._host, self._port)
        )
        connection.timeout = _CONNECT_TIMEOUT_S
        try:
            connection.connect()
            # A change may have a million messages to go through.
            connection.sock.settimeout(_READ_TIMEOUT_S if method == "GET" else None)
            connection.request(method, target, body, self._headers)
            response = connection.getresponse()
            return response.status, response.read()
        except TimeoutError:
            raise TimedOut(f"{self._where} did not answer in time.") from None
        except ssl.SSLCertVerificationError as error:
            advice = (
                "Give --api the host that it names."
                if "mismatch" in error.verify_message
                else "Name its issuer's with --ca-file."
            )
            raise Unreachable(
                f"The certificate of {self._where} is not trusted: {error.verify_message}. {advice}"
            ) from None
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            raise Unreachable(
                f"Cannot reach the API at {self._where}: {str(error)[:200]}. {self._advice(error)}"
            ) from None
        finally:
            connection.close()

    def _advice(self, error: Exception) -> str:
        if not isinstance(error, _HUNG_UP):
            return "Start the broker with `mantou serve`, or give its console's address with --api."
        if self._tls is None:
            return "If the console has TLS, write https:// in --api. Otherwise check the port."
        if getattr(error, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return "That port has no TLS. Write http:// in --api, or check the port."
        return (
            "If the console demands a client certificate, give one that it trusts with "
            "--certificate. Otherwise check the port."
        )


def with_api(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say where the broker is. The command gets `api` and `as_json`."""

    @click.option(
        "--api",
        "url",
        metavar="URL",
        default=DEFAULT_URL,
        envvar="MANTOU_API_URL",
        show_default=True,
        show_envvar=True,
        help="The console's address.",
    )
    @click.option(
        "--user",
        envvar="MANTOU_USER",
        show_envvar=True,
        help="Log in. The password is MANTOU_PASSWORD, or is asked for.",
    )
    @click.option("--ca-file", type=_FILE, help="Trust this PEM certificate for https.")
    @click.option("--certificate", type=_FILE, help="A PEM client certificate, with its key.")
    @click.option("--json", "as_json", is_flag=True, help="Print JSON, as the API gives it.")
    @functools.wraps(function)
    def command(
        url: str, user: str | None, ca_file: str | None, certificate: str | None, **rest: Any
    ) -> None:
        function(api=Api(url, user, ca_file, certificate), **rest)

    return command


yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
mqtt_option = click.option(
    "--mqtt",
    "is_mqtt",
    is_flag=True,
    help="It is an MQTT session, named by its client ID alone, or with --shared, GROUP/FILTER.",
)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise click.UsageError(f"{escape(question)} There is no terminal to ask on: add --yes.")
    click.confirm(escape(question), abort=True, err=True)


def existing_name(api: Api, text: str, kind: Kind) -> str:
    with naming():
        return names.existing(
            text, kind, lambda exact: api.has(f"{kind.scheme}s", exact.name), only=True
        ).name


def path_of(key: SubscriptionKey) -> tuple[str, ...]:
    if key.namespace is Namespace.MQTT_SESSION:
        return "mqtt-sessions", key.client_id
    if key.is_shared:
        return f"{key.namespace.label}-subscriptions", key.name
    return "subscriptions", key.client_id, key.name


def mqtt_key(name: str, *, is_shared: bool) -> SubscriptionKey:
    """Of a session by its client ID, or of a group by GROUP/FILTER, with or without `$share/`."""
    if is_shared:
        return mqtt_shared(name.removeprefix("$share/"))
    return mqtt_session(name)


def existing_subscription(api: Api, typed: SubscriptionKey) -> SubscriptionKey:
    return names.subscription(typed, lambda key: api.has(*path_of(key)))


def _password(user: str) -> str:
    password = os.environ.get("MANTOU_PASSWORD")
    if password is not None:
        return password
    if not sys.stdin.isatty():
        raise click.UsageError(
            "There is no terminal to ask for a password on: set MANTOU_PASSWORD."
        )
    return str(click.prompt(f"Password for {escape(user)}", hide_input=True, err=True))


def _tls_context(ca_file: str | None, certificate: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if certificate:
            context.load_cert_chain(certificate)
    except OSError as error:
        raise click.UsageError(f"--ca-file and --certificate take PEM files: {error}") from None
    return context
