"""`mantou receive`: write messages out, and only then acknowledge them."""

from dataclasses import replace

import click

import mantou
from mantou.admin import names
from mantou.cli import messaging
from mantou.cli.failures import EXIT_CODES, naming
from mantou.cli.messaging import Login, Seconds, counted
from mantou.cli.output import Output, json_option
from mantou.client.subscribing import SubscribeOptions

_MAX_PREFETCH = 100
# A short wait for messages is no reason to give up on a broker that is slow to let us in.
_LEAST_PATIENCE_S = 5


@click.command("receive", epilog=EXIT_CODES)
@click.argument("text", metavar="DESTINATION")
@click.option("--durable", metavar="NAME", help="Start or resume this durable subscription.")
@click.option("--selector", metavar="SQL", help="Take only the messages that match.")
@click.option("--count", type=click.IntRange(min=0), metavar="N", help="Stop after N messages.")
@click.option("--timeout", type=Seconds(), help="Stop when no message has come for this long.")
@json_option
@messaging.with_login
def command(
    login: Login,
    text: str,
    durable: str | None,
    selector: str | None,
    count: int | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Write the messages of queue://NAME or topic://NAME to standard output, each on a line.

    A message is acknowledged only after it has been written. A timeout is a failure only if it
    comes before --count is reached. Resume a durable subscription with the topic and selector
    that it had: others start it afresh, without its backlog.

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
    output = Output(as_json=as_json)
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
        else:
            subscription = connection.topic(str(destination)).subscribe(durable=durable, **options)
        if output.is_terminal and count != 0:
            messaging.tell(f"Waiting for messages on {destination}. Stop with Ctrl-C.")
        while output.written != count and (message := subscription.receive(timeout)):
            if output.write(message):
                message.ack()
                advance()
        if output.written != count:
            so_far = f"Received {counted(output.written)}"
            if not connection.connected:
                raise mantou.ConnectionLost(f"{so_far}, and then lost the broker.")
            if count is not None:
                raise mantou.Timeout(f"{so_far} of {count:,}, and then none for {timeout:g} s.")
    output.check()
    messaging.tell(f"Received {counted(output.written)}.")
