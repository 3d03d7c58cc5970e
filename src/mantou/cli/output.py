"""Write messages to standard output, each whole before the next is looked at."""

import os
import sys

import click

import mantou
from mantou.cli.failures import Failure
from mantou.cli.messaging import counted
from mantou.cli.records import to_plain, to_record
from mantou.cli.terminal import escape, to_json

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Write a line of JSON with headers for each message."
)


class Output:
    def __init__(self, *, as_json: bool) -> None:
        if sys.stdout is None:
            raise Failure("Standard output is closed, so messages would be lost.")
        self.is_terminal = sys.stdout.isatty()
        self.written = 0
        self._as_json = as_json
        self._unreadable = 0

    def write(self, message: "mantou.Message") -> bool:
        """True once the operating system has it all. False if its body cannot be decoded."""
        try:
            rest = memoryview(self._render(message) + b"\n")
        except mantou.InvalidMessage as error:
            click.echo(escape(f"Skipped {message.id}: {error}"), err=True)
            self._unreadable += 1
            return False
        try:
            while rest:
                rest = rest[os.write(sys.stdout.fileno(), rest) :]
        except BrokenPipeError:
            sys.exit(1)  # the reader has seen enough, and wants no complaint
        except OSError as error:
            raise Failure(
                f"Cannot write to standard output: {error.strerror}. The message is still waiting."
            ) from None
        self.written += 1
        return True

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
