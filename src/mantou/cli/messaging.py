"""What `send`, `receive`, `browse` and `unsubscribe` share: options, exit codes and progress."""

import os
import signal
import ssl
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

import mantou
from mantou.admin import names
from mantou.cli.failures import Failure, TimedOut, Unreachable
from mantou.cli.terminal import escape
from mantou.client.url import DEFAULT_URL, parse
from mantou.config import units
from mantou.core.model.address import Address
from mantou.core.model.errors import InvalidDestination

_MAX_SECONDS = 1e9
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class Seconds(click.ParamType):  # type: ignore[type-arg] # not generic in older clicks
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            seconds = float(value)
        except ValueError:
            try:
                seconds = units.duration_ms(value) / 1000
            except ValueError as wanted:
                self.fail(f"{value!r} must be a number of seconds, or {wanted}.", param, ctx)
        if not 0 < seconds <= _MAX_SECONDS:
            self.fail(f"{value!r} must be above 0 seconds, and 31 years at most.", param, ctx)
        return seconds


class DestinationName(click.ParamType):  # type: ignore[type-arg] # not generic in older clicks
    name = "destination"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return names.unambiguous(str(value))
        except InvalidDestination as error:
            self.fail(escape(str(error)), param, ctx)


@dataclass(frozen=True, slots=True, repr=False)
class Login:
    url: str
    client_id: str | None
    user: str | None
    ca_file: Path | None
    certificate: Path | None
    key_file: Path | None

    @contextmanager
    def connect(self, timeout: float | None) -> Iterator["mantou.Connection"]:
        """Inside, the client's errors become exit codes, and a signal closes cleanly."""
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with mantou.connect(
                self.url,
                client_id=self.client_id,
                user=self.user,
                password=self.password(),
                ssl_context=self.ssl_context(),
                timeout=timeout or ...,
            ) as connection:
                yield connection
        except mantou.InvalidUrl as error:
            raise click.BadParameter(escape(str(error)), param_hint="--url") from None
        except mantou.MantouError as error:
            raise failure(error) from None
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        finally:
            signal.signal(signal.SIGTERM, previous)

    def require_client_id(self) -> None:
        if not self.client_id and "jms.clientID=" not in self.url:
            raise click.UsageError(
                "A durable subscription belongs to a client: add --client-id. For a shared one, "
                "add --shared instead."
            )

    def password(self) -> str | None:
        """Never an argument, which other users could see."""
        if self.user is None:
            return None
        password: str | None = os.environ.get("MANTOU_PASSWORD")
        if password is None and sys.stderr.isatty():
            password = click.prompt("Password", hide_input=True, err=True)
        return password

    def ssl_context(self) -> ssl.SSLContext | None:
        if self.key_file and not self.certificate:
            raise click.UsageError("--key-file needs --certificate.")
        if not (self.ca_file or self.certificate):
            return None
        option = "--ca-file"
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            option = "--certificate"
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key_file)
        except OSError as error:
            raise click.BadParameter(f"It is not usable PEM: {error}", param_hint=option) from None
        endpoints = parse(self.url).endpoints
        context.check_hostname = any(each.verify_host_name for each in endpoints if each.tls)
        return context


CREDENTIAL_OPTIONS = (
    click.option(
        "--user",
        metavar="NAME",
        envvar="MANTOU_USER",
        show_envvar=True,
        help="Log in. The password is MANTOU_PASSWORD, or is asked for.",
    ),
    click.option("--ca-file", type=_FILE, help="For ssl://: the certificates to trust, as PEM."),
    click.option("--certificate", type=_FILE, help="For ssl://: a certificate to present, as PEM."),
    click.option("--key-file", type=_FILE, help="Its key, if that is in a file of its own."),
)
_LOGIN_OPTIONS = (
    click.option(
        "--url",
        metavar="URL",
        default=DEFAULT_URL,
        show_default=True,
        envvar="MANTOU_URL",
        show_envvar=True,
        help="As in a Java program: tcp://, ssl:// or failover:(...).",
    ),
    click.option("--client-id", metavar="ID", help="This program's name on the broker."),
    *CREDENTIAL_OPTIONS,
)


def with_login(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say how to connect, and pass them on as `login`."""

    @wraps(function)
    def gather(**options: Any) -> None:
        login = Login(**{field.name: options.pop(field.name) for field in fields(Login)})
        function(login=login, **options)

    decorated: Callable[..., None] = gather
    for option in reversed(_LOGIN_OPTIONS):
        decorated = option(decorated)
    return decorated


def failure(error: "mantou.MantouError", more: str = "") -> Failure:
    text = f"{error} {more}".strip()
    if isinstance(error, mantou.ConnectionFailed):
        return Unreachable(text)
    return TimedOut(text) if isinstance(error, mantou.Timeout) else Failure(text)


def counted(number: int) -> str:
    return f"{number:,} message{'' if number == 1 else 's'}"


def tell(text: str) -> None:
    """A word for the person at the terminal, if there is one."""
    if sys.stderr.isatty():
        click.echo(escape(text), err=True)


@contextmanager
def progress(
    verb: str, address: Address, total: int | None, *, shown: bool
) -> Iterator[Callable[[], None]]:
    """Yield a function to call for each message. A line on the terminal keeps count."""
    if not (shown and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich import progress as parts
    from rich.console import Console

    with parts.Progress(
        parts.TextColumn("{task.description}", markup=False),
        parts.BarColumn(),
        parts.MofNCompleteColumn(),
        parts.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(escape(f"{verb} {address}"), total=total)
        yield lambda: display.advance(task)
