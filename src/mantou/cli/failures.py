"""Failures, each with its exit code. Their text may quote other people's, so it is escaped."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from mantou.cli.terminal import escape
from mantou.core.model.errors import InvalidDestination

EXIT_CODES = "Exit codes: 0 done, 1 refused, 2 usage, 3 unreachable, 4 timeout."


class Failure(click.ClickException):
    def __init__(self, text: str) -> None:
        super().__init__(escape(text))


class Unreachable(Failure):
    exit_code = 3


class TimedOut(Failure):
    exit_code = 4


@contextmanager
def naming(parameter: str | None = None) -> Iterator[None]:
    """Inside, a name that cannot be read is a usage error."""
    try:
        yield
    except InvalidDestination as error:
        raise click.BadParameter(escape(str(error)), param_hint=parameter) from None
