"""`mantou queues`: list, create, pause and delete the queues of a running broker."""

import click

from mantou.admin import consequences, names
from mantou.cli import tables
from mantou.cli.api import Api, existing_name, with_api
from mantou.cli.failures import EXIT_CODES
from mantou.core.model.address import Kind, queue

_COLUMNS = (
    tables.name("NAME", "name"),
    tables.count("PENDING", "pending"),
    tables.size("SIZE", "pending_bytes"),
    tables.age("OLDEST", "oldest_ms"),
    tables.count("CONSUMERS", "consumers"),
    tables.count("ENQUEUED", "enqueued"),
    tables.count("DEQUEUED", "dequeued"),
    tables.Column("", lambda row: "paused" if row["paused"] else "", is_figure=False),
)
_CAUSE_COLUMNS = (
    tables.words("GROUP", "group"),
    tables.count("LETTERS", "messages"),
    tables.words("FROM", "origin"),
    tables.CLIENT_ID,
    tables.words("SUBSCRIPTION", "subscription"),
    tables.words("CAUSE", "cause"),
)


@click.group("queues", cls=tables.ListingGroup, epilog=EXIT_CODES)
def command() -> None:
    """List, create, pause and delete queues.

    \b
    Examples:
      mantou queues --sort -pending --limit 10
      mantou queues create orders
    """


tables.add_destination_commands(command, Kind.QUEUE, _COLUMNS)


@command.command()
@click.argument("name")
@with_api
def pause(api: Api, as_json: bool, name: str) -> None:
    """Stop delivering a queue's messages. Sends still succeed."""
    _switch(api, as_json, existing_name(api, name, Kind.QUEUE), "pause")


@command.command()
@click.argument("name")
@with_api
def resume(api: Api, as_json: bool, name: str) -> None:
    """Deliver a paused queue's messages again."""
    _switch(api, as_json, existing_name(api, name, Kind.QUEUE), "resume")


@command.command()
@click.argument("name", default="ActiveMQ.DLQ")
@with_api
def causes(api: Api, as_json: bool, name: str) -> None:
    """Group a queue's dead letters by cause and origin, for `mantou retry --group`."""
    found = api.call("GET", "queues", existing_name(api, name, Kind.QUEUE), "causes")
    tables.show_table(as_json, found["items"], _CAUSE_COLUMNS, "No dead letters.")
    if not found["complete"]:
        click.echo(f"Only the oldest {found['examined']:,} were examined.", err=True)


def _switch(api: Api, as_json: bool, name: str, verb: str) -> None:
    api.call("POST", "queues", name, verb)
    spelled = names.in_full(queue(name))
    found = api.call("GET", "queues", name)
    notes = consequences.in_flight(found["in_flight"]) if found["paused"] else []
    tables.show(as_json, found, " ".join([f"{verb.title()}d {spelled}.", *notes]))
