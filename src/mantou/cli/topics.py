"""`mantou topics`: list, create and delete the topics of a running broker."""

import click

from mantou.admin import formats
from mantou.cli import tables
from mantou.cli.failures import EXIT_CODES
from mantou.core.model.address import Kind

_COLUMNS = (
    tables.name("NAME", "name"),
    tables.count("STORED", "stored"),
    tables.size("SIZE", "stored_bytes"),
    tables.count("DURABLE", "subscriptions"),
    tables.count("CONSUMERS", "consumers"),
    tables.count("ENQUEUED", "enqueued"),
    tables.count("DEQUEUED", "dequeued"),
    tables.Column(
        "RETENTION",
        lambda row: formats.retention(row["retention_ms"], row["retention_bytes"]) or "off",
        is_figure=False,
    ),
)


@click.group("topics", cls=tables.ListingGroup, epilog=EXIT_CODES)
def command() -> None:
    """List, create and delete topics.

    \b
    Examples:
      mantou topics --sort -stored_bytes
      mantou topics create users
    """


tables.add_destination_commands(command, Kind.TOPIC, _COLUMNS)
