"""`mantou receive`: write messages out, and only then acknowledge them."""

from dataclasses import replace

import click

import mantou
from mantou.admin import names
from mantou.cli import messaging
from mantou.cli.draining import Drain
from mantou.cli.failures import EXIT_CODES, Failure, naming
from mantou.cli.messaging import Login, Seconds, counted
from mantou.cli.output import Output, format_options
from mantou.client.subscribing import SubscribeOptions
from mantou.core.model.address import Address

_MAX_PREFETCH = 100
# A short wait for messages is no reason to give up on a broker that is slow to let us in.
_LEAST_PATIENCE_S = 5


@click.command("receive", epilog=EXIT_CODES)
@click.argument("text", metavar="DESTINATION")
@click.option("--durable", metavar="NAME", help="Start or resume this durable subscription.")
@click.option("--selector", metavar="SQL", help="Take only the messages that match.")
@click.option(
    "--replace",
    "replacing",
    is_flag=True,
    help="If the subscription has another topic or selector, delete its backlog and start afresh.",
)
@click.option("--count", type=click.IntRange(min=0), metavar="N", help="Stop after N messages.")
@click.option("--timeout", type=Seconds(), help="Stop when no message has come for this long.")
@format_options
@messaging.with_login
def command(
    login: Login,
    text: str,
    durable: str | None,
    selector: str | None,
    replacing: bool,
    count: int | None,
    timeout: float | None,
    as_json: bool,
    raw: bool,
) -> None:
    """Write the messages of queue://NAME or topic://NAME to standard output, each on a line.

    A message is acknowledged once a file has it on disk, or a pipe's reader has read it. A timeout
    is a failure only if it comes before --count is reached. A durable subscription is resumed with
    the selector that it has.

    \b
    Examples:
      mantou receive topic://users --client-id crm --durable sync
      mantou receive queue://orders --selector "total > 100" --count 1 --timeout 5
      mantou receive queue://orders --json --timeout 1 > orders.jsonl
    """
    with naming("DESTINATION"):
        destination = names.unambiguous(text, durable=durable is not None)
    if durable is not None:
        with naming("--durable"):
            durable = names.unambiguous_name(durable)
        with naming("--client-id"):
            login = replace(login, client_id=names.unambiguous_name(login.client_id or "") or None)
        if destination.is_queue or not durable:
            raise click.UsageError("--durable takes a name, and a topic://. A queue keeps its own.")
        login.require_client_id()
    elif replacing:
        raise click.UsageError("--replace is for a subscription, so it needs --durable.")
    if selector is not None and not selector.strip():  # as from a shell variable that is not set
        raise click.UsageError("--selector is empty. Leave it out to take every message.")
    output = Output(as_json=as_json, raw=raw)
    # How often a message was delivered to others is no reason to reject it here.
    options: SubscribeOptions = {"selector": selector, "max_redeliveries": None}
    if count is not None and (durable or destination.is_queue):
        options["prefetch"] = min(count, _MAX_PREFETCH)
    with (
        login.connect(timeout and max(timeout, _LEAST_PATIENCE_S)) as connection,
        messaging.progress(
            "Receiving from", destination, count, shown=not output.is_terminal
        ) as advance,
    ):
        if destination.is_queue:
            subscription = connection.queue(str(destination)).subscribe(**options)
        elif durable is None or replacing:
            subscription = connection.topic(str(destination)).subscribe(durable=durable, **options)
        else:
            subscription = _resume(connection, destination, durable, options)
        if output.is_terminal and count != 0:
            messaging.tell(f"Waiting for messages on {destination}. Stop with Ctrl-C.")
        with output.failures():
            drain = Drain(subscription, output, is_kept=bool(durable or destination.is_queue))
            drain.run(count, timeout, advance)
        if output.written != count:
            so_far = f"Received {counted(output.written)}"
            if not connection.connected:
                raise mantou.ConnectionLost(f"{so_far}, and then lost the broker.")
            if count is not None:
                raise mantou.Timeout(f"{so_far} of {count:,}, and then none for {timeout:g} s.")
    output.check()
    messaging.tell(f"Received {counted(output.written)}.")


def _resume(
    connection: "mantou.Connection", topic: Address, name: str, options: SubscribeOptions
) -> "mantou.Subscription":
    """What the command line leaves out is as the broker has it."""
    stored = None
    try:
        stored = connection.describe(name)
        if stored is not None and stored.selector and options["selector"] is None:
            options = options | {"selector": stored.selector}
            messaging.tell(f"Resuming with the selector {stored.selector}")
        return connection.topic(str(topic)).subscribe(
            durable=name, no_local=bool(stored and stored.no_local), replace=False, **options
        )
    except mantou.Refused as error:
        if type(error) is mantou.Refused:
            raise Failure(f"{error} To take that risk, add --replace.") from None
        if isinstance(error, mantou.IllegalState) and stored is not None:
            raise Failure(
                f"{error} To resume it, give its topic and no --selector. To start afresh, add "
                "--replace."
            ) from None
        raise
