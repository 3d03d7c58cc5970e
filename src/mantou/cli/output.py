"""Write messages to standard output, each whole before the next is looked at."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import click

import mantou
from mantou.cli.failures import Failure
from mantou.cli.messaging import counted
from mantou.cli.outlets import Outlet, outlet_for
from mantou.cli.records import to_plain, to_record
from mantou.cli.terminal import escape, to_json


def format_options(function: Callable[..., None]) -> Callable[..., None]:
    raw = click.option("--raw", is_flag=True, help="Add no newline to a body.")
    as_json = click.option(
        "--json",
        "as_json",
        is_flag=True,
        help="Write a line of JSON with headers for each message.",
    )
    return as_json(raw(function))


class Output:
    """Inside `failures`, the OSError of its methods and its outlet's ends the command."""

    def __init__(self, *, as_json: bool, raw: bool) -> None:
        if as_json and raw:
            raise click.UsageError("--json and --raw do not go together: a record is a line.")
        if sys.stdout is None:
            raise Failure("Standard output is closed, so messages would be lost.")
        self.is_terminal = sys.stdout.isatty()
        self.written = 0
        self._as_json = as_json
        self._end = b"" if raw else b"\n"
        self._unreadable = 0

    @cached_property
    def outlet(self) -> Outlet:
        return outlet_for(sys.stdout.fileno())

    def write(self, message: "mantou.Message") -> bool:
        """True once the operating system has it all. False if its body cannot be decoded."""
        try:
            data = self._render(message) + self._end
        except mantou.InvalidMessage as error:
            click.echo(escape(f"Skipped {message.id}: {error}"), err=True)
            self._unreadable += 1
            return False
        self.outlet.write(data)
        self.written += 1
        return True

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except mantou.MantouError:  # Some of these are OSErrors too.
            raise
        except (BrokenPipeError, ConnectionResetError):
            sys.exit(1)  # the reader has seen enough, and wants no complaint
        except OSError as error:
            raise Failure(
                f"Cannot write to standard output: {error.strerror}. The message is still waiting."
            ) from None

    def check(self) -> None:
        if self._unreadable:
            raise Failure(f"{counted(self._unreadable)} could not be decoded, and stayed behind.")

    def _render(self, message: "mantou.Message") -> bytes:
        if self._as_json:
            return to_json(to_record(message)).encode()
        body = message.body
        if isinstance(body, dict | list):
            return to_json(to_plain(body)).encode()
        if isinstance(body, bytes):
            if not self.is_terminal:
                return body
            body = body.decode(errors="backslashreplace")
        text = body or ""
        if self.is_terminal:
            return escape(text).encode(sys.stdout.encoding, "backslashreplace")
        return text.encode(errors="backslashreplace")
