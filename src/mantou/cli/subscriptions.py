"""`mantou subscriptions`: list, create, delete and rewind durable subscriptions."""

from typing import Any

import click

from mantou.admin import consequences, names
from mantou.admin.formats import counted
from mantou.cli import tables
from mantou.cli.api import Api, confirm, existing_name, with_api, yes_option
from mantou.cli.failures import EXIT_CODES
from mantou.core.model.address import Address, Kind

_COLUMNS = (
    tables.name("CLIENT ID", "client_id"),
    tables.name("NAME", "name"),
    tables.name("TOPIC", "topic"),
    tables.Column("STATE", lambda row: "active" if row["active"] else "offline", is_figure=False),
    tables.Column("PENDING", lambda row: f"{'<=' * _is_bound(row)}{row['pending']:,}"),
    tables.size("SIZE", "pending_bytes"),
    tables.age("OLDEST", "oldest_ms"),
    tables.age("AWAY", "last_seen_ms"),
    tables.words("SELECTOR", "selector"),
)


@click.group("subscriptions", cls=tables.ListingGroup, epilog=EXIT_CODES)
def command() -> None:
    """List, create, delete and rewind durable subscriptions.

    \b
    Examples:
      mantou subscriptions --sort -pending_bytes
      mantou subscriptions create crm sync users
      mantou subscriptions seek crm sync 24h
    """


@command.command("list")
@click.option("--topic", help="Only those of this topic.")
@click.option("--state", type=click.Choice(["active", "offline"]), help="Only those in this state.")
@tables.list_options
@with_api
def list_(
    api: Api, as_json: bool, limit: int | None, topic: str | None, **query: str | None
) -> None:
    """List durable subscriptions. This is the default."""
    query["topic"] = topic and existing_name(api, topic, Kind.TOPIC)
    query["search"] = names.sought(query["search"] or "", Kind.TOPIC)
    rows = api.items("subscriptions", limit, **query)
    tables.show_table(as_json, rows, _COLUMNS, "No durable subscriptions found.")


@command.command()
@click.argument("client_id")
@click.argument("name")
@click.argument("topic")
@click.option("--selector", help="Keep only the messages that match.")
@click.option("--owner", help="The only user who may resume it. Hands over one that exists.")
@with_api
def create(api: Api, as_json: bool, client_id: str, name: str, topic: str, **options: Any) -> None:
    """Start keeping a topic's messages for a program that has yet to connect."""
    client_id, name = _existing(api, client_id, name)
    address = Address(Kind.TOPIC, existing_name(api, topic, Kind.TOPIC))
    existed = api.has("subscriptions", client_id, name)
    made = api.call("PUT", "subscriptions", client_id, name, topic=str(address), **options)
    what = f"{_shown(client_id, name)} on {names.in_full(address)}"
    owner = f" Its owner is {made['owner']}." if made["owner"] else ""
    tables.show(as_json, made, f"{what} exists already.{owner}" if existed else f"Created {what}.")


@command.command()
@click.argument("client_id")
@click.argument("name")
@yes_option
@with_api
def delete(api: Api, as_json: bool, client_id: str, name: str, yes: bool) -> None:
    """Delete an offline subscription and its backlog."""
    client_id, name = _existing(api, client_id, name)
    found = api.call("GET", "subscriptions", client_id, name)
    count = api.count("subscriptions", client_id, name)
    question = (
        f"Delete {_shown(client_id, name)} and {consequences.with_held(count, 'pending message')}?"
    )
    confirm(question, yes or not (count.messages or count.held))
    query = {} if yes else {"through": str(count.through)}
    api.call("DELETE", "subscriptions", client_id, name, query=query)
    tables.show(as_json, found, f"Deleted {_shown(client_id, name)}.")


@command.command()
@click.argument("client_id")
@click.argument("name")
@click.argument("to")
@yes_option
@with_api
def seek(api: Api, as_json: bool, client_id: str, name: str, to: str, yes: bool) -> None:
    """Rewind a subscription, or skip its backlog. It may be connected.

    TO is start, end, an age such as 90m or 24h, or a time such as 2025-03-01T09:00, which is in
    UTC unless it names a zone. A rewind reaches as far back as the topic's retention.
    """
    client_id, name = _existing(api, client_id, name)
    count = api.count("subscriptions", client_id, name, to=to)
    question = f"Skip {consequences.with_held(count, 'pending message')}?"
    notes = consequences.in_flight(count.in_flight)
    confirm(" ".join([question, *notes]), yes or not (count.messages or count.held))
    through = None if yes else count.through
    moved = api.call("POST", "subscriptions", client_id, name, "seek", to=to, through=through)
    tables.show(as_json, moved, f"Moved {_shown(client_id, name)}: it has {_pending(moved)}.")


def _existing(api: Api, client_id: str, name: str) -> tuple[str, str]:
    return names.subscription(client_id, name, lambda *key: api.has("subscriptions", *key))


def _shown(client_id: str, name: str) -> str:
    return f"{names.quoted(client_id)} / {names.quoted(name)}"


def _is_bound(row: tables.Row) -> bool:
    return bool(row["upper_bound"] and row["pending"])


def _pending(row: tables.Row) -> str:
    return "up to " * _is_bound(row) + counted(row["pending"], "pending message")
