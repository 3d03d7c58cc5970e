"""`mantou copy`: copy a backlog within the broker."""

from typing import Any

import click

from mantou.cli import moving
from mantou.cli.failures import EXIT_CODES


@click.command("copy", epilog=EXIT_CODES)
@moving.with_arguments
def command(**arguments: Any) -> None:
    """Copy the messages of the queue SOURCE, or of a subscription to the topic SOURCE, to TARGET.

    SOURCE does not change. A copy that is cut short leaves the first messages in TARGET, and
    another run starts from the beginning. The exit code is 1 if some had to be left out.

    \b
    Examples:
      mantou copy orders orders.test --selector "total > 100"
      mantou copy topic://users queue://users.test --client-id crm --durable sync
    """
    moving.run("copy", "Copied", **arguments)
