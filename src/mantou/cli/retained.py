"""`mantou retained`: list, show and clear the retained messages of a running broker."""

import base64
import sys
from collections.abc import Iterator
from itertools import islice

import click

from mantou.admin import consequences, formats, names
from mantou.cli import tables
from mantou.cli.api import Api, confirm, with_api, yes_option
from mantou.cli.failures import EXIT_CODES, naming
from mantou.cli.terminal import escape, to_json
from mantou.core.model.address import Kind
from mantou.core.model.mqtt_names import core_name

_PAGE = 1_000
_PREVIEW_LENGTH = 60

_mqtt_option = click.option(
    "--mqtt", "is_mqtt", is_flag=True, help="Names are MQTT's, as in sensors/+/temp."
)


@click.group("retained", cls=tables.ListingGroup, epilog=EXIT_CODES)
def command() -> None:
    """List, show and clear retained messages.

    \b
    Examples:
      mantou retained --topic 'sensors.>'
      mantou retained show --mqtt sensors/1/temp
      mantou retained clear --mqtt 'sensors/#'
    """


@command.command("list")
@click.option("--topic", help="Only those of this topic or wildcard.")
@click.option("--after", metavar="TOPIC", help="Go on after this topic.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=_PAGE,
    show_default=True,
    help="Show no more.",
)
@_mqtt_option
@with_api
def list_(
    api: Api, as_json: bool, topic: str | None, after: str | None, limit: int, is_mqtt: bool
) -> None:
    """List retained messages by their topics' names. This is the default."""
    topic, after = (text and _name(text, is_mqtt) for text in (topic, after))
    rows = list(islice(_rows(api, topic, after, min(limit + 1, _PAGE)), limit + 1))
    columns = (
        tables.name("TOPIC", "mqtt_topic" if is_mqtt else "topic"),
        tables.size("SIZE", "size_bytes"),
        tables.Column("AGE", _age),
        tables.Column("BODY", _preview, is_figure=False),
    )
    tables.show_table(as_json, rows[:limit], columns, "No retained messages found.")
    if rows[limit:]:
        click.echo("There are more. Go on with --after, or raise --limit.", err=True)


@command.command()
@click.argument("topic")
@_mqtt_option
@with_api
def show(api: Api, as_json: bool, topic: str, is_mqtt: bool) -> None:
    """Write the body of a topic's retained message. With --json, its headers too."""
    message = api.call("GET", "topics", _name(topic, is_mqtt), "retained")
    body, kind = message["body"], message["body_kind"]
    if as_json or kind in ("map", "stream"):
        click.echo(to_json(message if as_json else body, indent=2))
        return
    raw = (body or "").encode(errors="replace") if kind == "text" else base64.b64decode(body or "")
    if sys.stdout.isatty():
        click.echo(escape(raw.decode(errors="backslashreplace"), keep="\n\t"))
    else:
        click.echo(raw, nl=False)


@command.command()
@click.argument("topic")
@_mqtt_option
@yes_option
@with_api
def clear(api: Api, as_json: bool, topic: str, is_mqtt: bool, yes: bool) -> None:
    """Delete the retained messages of a topic or a wildcard. No subscriber is told."""
    name, through = _name(topic, is_mqtt), None
    if not yes:
        count = api.count("retained", topic=name)
        confirm(f"Clear {consequences.amount(count, 'retained message')}?", not count.messages)
        through = count.through
    result = api.call("POST", "retained", "clear", topic=name, through=through)
    text = f"Cleared {formats.counted(result['messages'], 'retained message')}."
    tables.show(as_json, result, text)


def _name(text: str, is_mqtt: bool) -> str:
    if not text:  # as from a shell variable that is not set
        raise click.UsageError("A topic needs a name.")
    if not is_mqtt and "/" in text.removeprefix("topic://").removeprefix("/topic/"):
        click.echo("A / separates levels only with --mqtt.", err=True)
    with naming():
        return core_name(text) if is_mqtt else names.destination(text, Kind.TOPIC, only=True).name


def _rows(api: Api, topic: str | None, after: str | None, size: int) -> Iterator[tables.Row]:
    while True:
        page = api.call("GET", "retained", query={"topic": topic, "after": after, "limit": size})
        yield from page["items"]
        if (after := page["next"]) is None:
            return


def _age(row: tables.Row) -> str:
    return tables.age("", "stored_ms").text(row["message"]) if row["message"] else "-"


def _preview(row: tables.Row) -> str:
    text: str = (row["message"] and row["message"]["preview"]) or ""
    return text[:_PREVIEW_LENGTH] + "…" * (len(text) > _PREVIEW_LENGTH)
