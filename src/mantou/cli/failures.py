"""Failures, each with its exit code. Their text may quote other people's, so it is escaped."""

import click

from mantou.cli.terminal import escape

EXIT_CODES = "Exit codes: 0 done, 1 refused, 2 usage, 3 unreachable, 4 timeout."


class Failure(click.ClickException):
    def __init__(self, text: str) -> None:
        super().__init__(escape(text))


class Unreachable(Failure):
    exit_code = 3


class TimedOut(Failure):
    exit_code = 4
