"""`mantou send`: send arguments, or standard input."""

import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from io import BufferedIOBase
from typing import Any, cast

import click

import mantou
from mantou.admin import names
from mantou.cli import messaging, text_input
from mantou.cli.failures import EXIT_CODES, Failure
from mantou.cli.messaging import DestinationName, Login, Seconds, counted
from mantou.cli.records import from_record
from mantou.cli.terminal import escape
from mantou.core.model import cron
from mantou.core.model.address import Address
from mantou.core.model.errors import MalformedMessage


def _read_properties(_: object, __: object, pairs: tuple[str, ...]) -> dict[str, Any]:
    properties = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or not name.removesuffix(":"):
            raise click.BadParameter(f"{pair!r} is not NAME=TEXT or NAME:=JSON.")
        try:
            properties[name.removesuffix(":")] = json.loads(value) if name[-1] == ":" else value
        except json.JSONDecodeError:
            raise click.BadParameter(f"{value!r} is not JSON. For text, write NAME=TEXT.") from None
    return properties


@click.command("send", epilog=EXIT_CODES)
@click.argument("destination", type=DestinationName())
@click.argument("bodies", metavar="[BODY]...", nargs=-1)
@click.option("--whole", is_flag=True, help="Send all of standard input as one message.")
@click.option("--bytes", "as_bytes", is_flag=True, help="Send bytes messages instead of text.")
@click.option("--json", "as_json", is_flag=True, help="Read records as `receive --json` writes.")
@click.option(
    "--count", type=click.IntRange(min=1), default=1, metavar="N", help="Send each so many times."
)
@click.option(
    "-p",
    "--property",
    "properties",
    metavar="NAME=TEXT",
    multiple=True,
    callback=_read_properties,
    help="Set a property. NAME:=JSON gives a number or a boolean.",
)
@click.option("--non-persistent", is_flag=True, help="Do not keep them across a restart.")
@click.option("--ttl", type=Seconds(), help="Expire after this long: 90, 5m or 1h30m.")
@click.option("--delay", type=Seconds(), help="Deliver after this long.")
@click.option(
    "--repeat", type=click.IntRange(0, 2**31 - 1), metavar="N", help="Deliver N more times."
)
@click.option("--period", type=Seconds(), help="The time between those deliveries.")
@click.option("--cron", metavar="EXPRESSION", help='Deliver at these times: "0 9 * * 1-5".')
@click.option(
    "--priority", type=click.IntRange(0, 9), metavar="N", help="9 is the most urgent.  [default: 4]"
)
@click.option("--correlation-id", help="The JMSCorrelationID header.")
@click.option("--reply-to", type=DestinationName(), help="Where answers should go.")
@click.option("--type", help="The JMSType header.")
@click.option("--group", help="A group's messages all go to one consumer.")
@click.option("--timeout", type=Seconds(), help="Give up if the broker takes longer to answer.")
@messaging.with_login
def command(
    login: Login,
    destination: Address,
    bodies: tuple[str, ...],
    whole: bool,
    as_bytes: bool,
    as_json: bool,
    count: int,
    non_persistent: bool,
    timeout: float | None,
    **options: Any,
) -> None:
    """Send each BODY, or each line of standard input, to queue://NAME or topic://NAME.

    Empty lines are skipped. It reads nothing until the broker has accepted the credentials, the
    destination and the options, and succeeds only once the broker has confirmed every message.

    \b
    Examples:
      mantou send topic://users '{"id": 7}'
      mantou send queue://orders --ttl 5m -p region=eu -p total:=12.5 < orders.txt
      mantou send queue://reports daily --cron "0 9 * * 1-5"
      mantou send queue://scans --whole --bytes < page.png
    """
    if whole and bodies:
        raise click.UsageError("--whole reads standard input, so it takes no BODY.")
    if not bodies and sys.stdin is None:
        raise click.UsageError("Standard input is closed. Give a BODY.")
    if as_bytes and as_json:
        raise click.UsageError("--json and --bytes do not go together: a record says what it is.")
    if (options["period"] is None) != (options["repeat"] is None) and options["repeat"] != 0:
        raise click.UsageError("--repeat and --period go together. For no end, use --cron.")
    # What is not given is left to a property such as JMSPriority.
    if non_persistent:
        options["persistent"] = False
    if options["priority"] is None:
        del options["priority"]
    source = _Source(bodies, whole=whole, as_bytes=as_bytes, as_json=as_json)
    typed = not bodies and sys.stdin.isatty()
    total = len(bodies) * count or None
    with (
        login.connect(timeout) as connection,
        messaging.progress("Sending to", destination, total, shown=not typed) as advance,
    ):
        target = connection.destination(str(destination))
        if not bodies:
            _rehearse(connection, target, options)
        if typed:
            messaging.tell("Type the message." if whole else "Type a message on each line.")
            messaging.tell("End with Ctrl-D.")
        sent = given = 0
        warn_once = lru_cache(_warn_of_cron)

        def copies(drafts: Iterator["mantou.Draft"]) -> Iterator["mantou.Draft"]:
            nonlocal given
            for draft in drafts:
                properties = options["properties"] | (draft.options.get("properties") or {})
                if expression := options["cron"] or properties.get(cron.CRON):
                    warn_once(str(expression))
                for _ in range(count):
                    yield draft
                    given += 1
                    advance()

        try:
            # What a pipe has given up is lost if it is refused, so each read waits for the last.
            for drafts in source:
                sent += target.send_many(copies(drafts), **options)
        except mantou.MantouError as error:
            confirmed = counted(sent + error.confirmed)
            raise messaging.failure(error, f"Confirmed: {confirmed}.") from None
        except ValueError as error:
            problem = str(error).rstrip(".")
            raise Failure(f"{source.place}: {problem}. Confirmed: {counted(given)}.") from None
    if any(options[name] for name in ("delay", "period", "cron")):
        messaging.tell(f"Scheduled {counted(sent)} for {names.in_full(destination)}.")
    else:
        messaging.tell(f"Sent {counted(sent)} to {names.in_full(destination)}.")


class _DryRunEnded(Exception):
    pass


def _rehearse(
    connection: "mantou.Connection", target: "mantou.Destination", options: dict[str, Any]
) -> None:
    """Have the broker judge a send, in a transaction that is rolled back, so nobody gets it."""
    try:
        with suppress(_DryRunEnded), connection.transaction():
            target.send("", **options)
            raise _DryRunEnded
    except mantou.MantouError as error:
        raise messaging.failure(error, "Nothing was read or sent.") from None
    except ValueError as error:
        raise click.UsageError(escape(str(error))) from None


def _warn_of_cron(expression: str) -> None:
    with suppress(MalformedMessage):  # That is for the broker to say, which may be ActiveMQ.
        if warning := cron.warning(expression):
            click.echo(escape(f"Warning: {warning}"), err=True)


def _argument(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8. Convert it, or send it with --bytes") from None


class _Source:
    """Raises ValueError for the input at `place`."""

    def __init__(
        self, bodies: tuple[str, ...], *, whole: bool, as_bytes: bool, as_json: bool
    ) -> None:
        self.place = "Standard input"
        self._numbers = itertools.count(1)
        self._bodies = bodies
        self._whole = whole
        self._as_bytes = as_bytes
        self._as_json = as_json

    def __iter__(self) -> Iterator[Iterator["mantou.Draft"]]:
        """The messages of each read."""
        if self._bodies:
            yield self._drafts("Argument", map(os.fsencode, self._bodies))
            return
        stream = cast(BufferedIOBase, sys.stdin.buffer)
        if self._whole:
            yield self._drafts(None, [stream.read()])
        elif self._as_bytes:
            for block in text_input.blocks(stream):
                yield self._drafts("Line", block.removesuffix(b"\n").split(b"\n"))
        else:
            yield from (self._drafts("Line", lines) for lines in text_input.lines(stream))

    def _drafts(self, noun: str | None, pieces: Iterable[bytes]) -> Iterator["mantou.Draft"]:
        keeps_empty = bool(self._bodies or self._whole)
        for data in pieces:
            if noun:
                self.place = f"{noun} {next(self._numbers)}"
            if self._as_bytes:
                if data or keeps_empty:
                    yield mantou.Draft(data)
                continue
            text = _argument(data) if self._bodies else text_input.as_text(data)
            if self._as_json:
                if text.strip():
                    yield from_record(text)
            elif text or keeps_empty:  # A line may hold nothing but the mark.
                yield mantou.Draft(text)
