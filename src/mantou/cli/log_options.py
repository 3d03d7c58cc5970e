"""The logging flags of the commands that run until they are stopped."""

from collections.abc import Callable
from typing import TypeVar

import click

F = TypeVar("F", bound=Callable[..., object])


def log_options(log_format: str | None = None, log_level: str | None = None) -> Callable[[F], F]:
    """The arguments are the values of flags that are left out."""
    format_option = click.option(
        "--log-format",
        type=click.Choice(["text", "json"]),
        default=log_format,
        envvar="MANTOU_LOG_FORMAT",
        help="json writes one object for each event.",
    )
    level_option = click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        default=log_level,
        envvar="MANTOU_LOG_LEVEL",
        help="The least that is logged.  [default: info]",
    )
    return lambda command: format_option(level_option(command))
