"""`mantou unsubscribe`: delete a durable subscription, as its own client would."""

from dataclasses import replace

import click

from mantou.admin import names
from mantou.cli import messaging
from mantou.cli.failures import EXIT_CODES, naming
from mantou.cli.messaging import Login, Seconds


@click.command("unsubscribe", epilog=EXIT_CODES)
@click.argument("topic", required=False)
@click.option("--durable", metavar="NAME", required=True, help="The subscription's name.")
@click.option("--shared", is_flag=True, help="It is a shared one, which needs no client ID.")
@click.option("--timeout", type=Seconds(), help="Give up if the broker takes longer to answer.")
@messaging.with_login
def command(
    login: Login, topic: str | None, durable: str, shared: bool, timeout: float | None
) -> None:
    """Delete a durable subscription, and every message that waits for it.

    Its client must not be connected. The client ID and the name alone say which one it is: TOPIC
    may be given, as for `receive`, but the broker does not compare it.

    \b
    Examples:
      mantou unsubscribe topic://users --client-id crm --durable sync
      mantou unsubscribe --durable billing --shared
    """
    with naming("TOPIC"):
        is_queue = topic is not None and names.destination(topic).is_queue
    if is_queue:
        raise click.UsageError("A queue has no subscriptions. To empty it, use `mantou purge`.")
    if not shared:
        login.require_client_id()
    durable = names.unquoted(durable)
    login = replace(login, client_id=login.client_id and names.unquoted(login.client_id))
    with login.connect(timeout) as connection:
        connection.unsubscribe(durable, shared=shared)
    messaging.tell(f"Deleted the {'shared ' * shared}subscription {durable!r}.")
