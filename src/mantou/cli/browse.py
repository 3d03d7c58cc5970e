"""`mantou browse`: write a queue's messages out, and leave them there."""

from itertools import islice

import click

from mantou.cli import messaging
from mantou.cli.failures import EXIT_CODES
from mantou.cli.messaging import DestinationName, Login, Seconds, counted
from mantou.cli.output import Output, json_option
from mantou.core.address import Address


@click.command("browse", epilog=EXIT_CODES)
@click.argument("queue", type=DestinationName())
@click.option("--selector", metavar="SQL", help="Show only the messages that match.")
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Stop after N messages.")
@click.option("--timeout", type=Seconds(), help="Give up if the broker takes longer to answer.")
@json_option
@messaging.with_login
def command(
    login: Login,
    queue: Address,
    selector: str | None,
    count: int | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Write the messages that wait in queue://NAME to standard output, without consuming them.

    \b
    Examples:
      mantou browse queue://orders --count 10
      mantou browse queue://ActiveMQ.DLQ --json --selector "region = 'eu'"
    """
    if not queue.is_queue:
        raise click.UsageError(
            "Only a queue:// can be browsed. The console shows a durable subscription's backlog."
        )
    output = Output(as_json=as_json)
    with (
        login.connect(timeout) as connection,
        messaging.progress("Browsing", queue, count, shown=not output.is_terminal) as advance,
    ):
        for message in islice(connection.queue(str(queue)).browse(selector=selector), count):
            output.write(message)
            advance()
    output.check()
    messaging.tell(f"Browsed {counted(output.written)}.")
