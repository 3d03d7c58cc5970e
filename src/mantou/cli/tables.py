"""Print what the API lists, and the commands that queues and topics have in common."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click
from rich.cells import cell_len

from mantou.admin import consequences, formats, names
from mantou.cli.api import Api, confirm, existing_name, with_api, yes_option
from mantou.cli.failures import Failure
from mantou.cli.terminal import escape, to_json
from mantou.core.model.address import Address, Kind

Row = dict[str, Any]


class Column(NamedTuple):
    heading: str
    text: Callable[[Row], str]
    is_figure: bool = True


def count(heading: str, field: str) -> Column:
    return Column(heading, lambda row: f"{row[field]:,}")


def size(heading: str, field: str) -> Column:
    return Column(heading, lambda row: formats.size(row[field]))


def age(heading: str, field: str) -> Column:
    now_ms = time.time_ns() // 1_000_000
    return Column(heading, lambda row: formats.span(now_ms - row[field]) if row[field] else "-")


def words(heading: str, field: str) -> Column:
    return Column(heading, lambda row: row[field] or "", is_figure=False)


def name(heading: str, field: str) -> Column:
    return Column(heading, lambda row: names.quoted(row[field]), is_figure=False)


def _client_id(row: Row) -> str:
    is_shared = row["namespace"] not in (None, "unshared", "mqtt-session")
    return f"({row['namespace']})" if is_shared else names.quoted(row["client_id"] or "")


# Of a subscription. A shared one has none, and is marked there.
CLIENT_ID = Column("CLIENT ID", _client_id, is_figure=False)


def show(as_json: bool, value: object, text: str) -> None:
    click.echo(to_json(value, indent=2) if as_json else escape(text))


def show_table(as_json: bool, rows: list[Row], columns: Sequence[Column], if_empty: str) -> None:
    if as_json or not rows:
        show(as_json, rows, if_empty)
        return
    cells = [[column.heading for column in columns]]
    cells += ([escape(column.text(row)) for column in columns] for row in rows)
    widths = [max(map(cell_len, texts)) for texts in zip(*cells, strict=True)]
    lines = []
    for texts in cells:
        padded = []
        for column, width, text in zip(columns, widths, texts, strict=True):
            padding = " " * (width - cell_len(text))
            padded.append(padding + text if column.is_figure else text + padding)
        lines.append("  ".join(padded).rstrip())
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))


class ListingGroup(click.Group):
    """A group whose `list` command need not be named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


def list_options(function: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option("--limit", type=click.IntRange(min=1), help="Show no more than this many."),
        click.option("--sort", metavar="FIELD", help="A JSON field; -FIELD for largest first."),
        click.option("--search", metavar="TEXT", help="Only names that contain this."),
    )
    for option in options:
        function = option(function)
    return function


def add_destination_commands(group: click.Group, kind: Kind, columns: Sequence[Column]) -> None:
    noun = kind.scheme
    collection = f"{noun}s"

    @group.command("list", help=f"List {collection}. This is the default.")
    @list_options
    @with_api
    def list_(
        api: Api, as_json: bool, limit: int | None, sort: str | None, search: str | None
    ) -> None:
        rows = api.items(
            collection, limit=limit, sort=sort, search=names.sought(search or "", kind)
        )
        show_table(as_json, rows, columns, f"No {collection}{' match' * bool(search)}.")

    @group.command(help=f"Create a {noun}, unless it exists.")
    @click.argument("name")
    @with_api
    def create(api: Api, as_json: bool, name: str) -> None:
        name = existing_name(api, name, kind)
        existed = api.has(collection, name)
        made = api.call("PUT", collection, name)
        address = names.in_full(Address(kind, made["name"]))
        show(as_json, made, f"{address} exists already." if existed else f"Created {address}.")

    @group.command(help=f"Delete a {noun} and its messages.")
    @click.argument("name")
    @yes_option
    @with_api
    def delete(api: Api, as_json: bool, name: str, yes: bool) -> None:
        found = api.call("GET", collection, existing_name(api, name, kind))
        address = names.in_full(Address(kind, found["name"]))
        if obstacle := api.call("GET", collection, found["name"], "obstacle")["reason"]:
            raise Failure(obstacle)
        count = api.count(collection, found["name"])
        question = f"Delete {address} and {consequences.with_held(count)}?"
        is_empty = not (count.messages or count.held or count.scheduled)
        confirm(" ".join([question, *consequences.of_deletion(count)]), yes or is_empty)
        query = {} if yes else {"through": str(count.through)}
        api.call("DELETE", collection, found["name"], query=query)
        show(as_json, found, consequences.gone(address, count))
