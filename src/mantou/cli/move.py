"""`mantou move`: move a backlog within the broker, where no message can be lost on the way."""

from typing import Any

import click

from mantou.cli import moving
from mantou.cli.failures import EXIT_CODES


@click.command("move", epilog=EXIT_CODES)
@moving.with_arguments
def command(**arguments: Any) -> None:
    """Move the messages of the queue SOURCE, or of a subscription to the topic SOURCE, to TARGET.

    Each message leaves the one and joins the other in a single commit, so after a crash it is in
    exactly one of them. Run it again to move the rest. The exit code is 1 if some had to be left.

    \b
    Examples:
      mantou move orders orders.eu --selector "region = 'eu'"
      mantou move topic://users queue://users.crm --client-id crm --durable sync
      mantou move topic://orders queue://unbilled --durable billing --shared
    """
    moving.run("move", "Moved", **arguments)
