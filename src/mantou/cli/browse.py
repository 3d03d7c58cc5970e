"""`mantou browse`: write a queue's messages out, and leave them there."""

from itertools import islice

import click

import mantou
from mantou.cli import messaging
from mantou.cli.failures import EXIT_CODES, Failure
from mantou.cli.messaging import DestinationName, Login, Seconds, counted
from mantou.cli.output import Output, format_options
from mantou.core.model.address import Address
from mantou.core.model.settings import DeadLetterPolicy
from mantou.core.model.subscription_key import is_reserved


@click.command("browse", epilog=EXIT_CODES)
@click.argument("queue", type=DestinationName())
@click.option("--selector", metavar="SQL", help="Show only the messages that match.")
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Stop after N messages.")
@click.option("--timeout", type=Seconds(), help="Give up if the broker takes longer to answer.")
@format_options
@messaging.with_login
def command(
    login: Login,
    queue: Address,
    selector: str | None,
    count: int | None,
    timeout: float | None,
    as_json: bool,
    raw: bool,
) -> None:
    """Write the messages that wait in queue://NAME to standard output, without consuming them.

    queue://Mantou.Shared.NAME stands for the backlog of that shared subscription.

    \b
    Examples:
      mantou browse queue://orders --count 10
      mantou browse queue://ActiveMQ.DLQ --json --selector "region = 'eu'"
      mantou browse queue://Mantou.Shared.billing
    """
    if not queue.is_queue:
        raise click.UsageError(
            "Only a queue:// can be browsed. The console shows a durable subscription's backlog."
        )
    output = Output(as_json=as_json, raw=raw)
    with (
        login.connect(timeout) as connection,
        messaging.progress("Browsing", queue, count, shown=not output.is_terminal) as advance,
    ):
        # The parts of a shared subscription's name are its topics, which count only together.
        is_shared = all(map(is_reserved, queue.parts()))
        for part in [queue] if is_shared else queue.parts():
            # That one is made by the first dead letter, and monitors ask for it before.
            is_known = part.is_pattern or part == DeadLetterPolicy().shared
            if not is_known and _is_missing(connection.queue(str(part))):
                kind = "shared subscription or queue" if is_shared else "queue"
                raise Failure(
                    f"There is no {kind} named {part.name!r}. Check its spelling and case."
                )
        with output.failures():
            for message in islice(connection.queue(str(queue)).browse(selector=selector), count):
                output.write(message)
                advance()
    output.check()
    messaging.tell(f"Browsed {counted(output.written)}.")


def _is_missing(queue: "mantou.Queue") -> bool:
    try:
        return not queue.exists()
    except mantou.Refused:  # ActiveMQ may not say. The browse is refused too, if it should be.
        return False
