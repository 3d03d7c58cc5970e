"""`mantou retry`: send dead letters back to where they came from."""

from typing import Any

import click

from mantou.cli import moving
from mantou.cli.api import Api, existing_name, mqtt_option, with_api
from mantou.cli.failures import EXIT_CODES
from mantou.core.model.address import Kind


@click.command("retry", epilog=EXIT_CODES)
@click.argument("queue", default="ActiveMQ.DLQ")
@click.option("--selector", help="Retry only the messages that match.")
@click.option("--group", metavar="ID", help="Retry only this group of `mantou queues causes`.")
@click.option("--durable", metavar="NAME", help="The subscription for dead letters that name none.")
@moving.client_id_option
@moving.shared_option
@mqtt_option
@with_api
def command(
    api: Api,
    as_json: bool,
    queue: str,
    selector: str | None,
    group: str | None,
    durable: str | None,
    client_id: str | None,
    is_shared: bool,
    is_mqtt: bool,
) -> None:
    """Send the dead letters in QUEUE (ActiveMQ.DLQ by default) back to where they came from.

    One that a durable subscriber rejected goes to that subscriber alone. Dead letters from
    ActiveMQ may not say which that was, and stay unless you name it. The exit code is 1 if some had
    to be left.

    \b
    Examples:
      mantou retry --selector "mantouClientId = 'crm'"
      mantou retry --client-id crm --durable sync
    """
    name = existing_name(api, queue, Kind.QUEUE)
    key = moving.subscription(api, client_id, durable, is_shared, is_mqtt)
    whom: dict[str, Any] = {"shared": is_shared, "mqtt": is_mqtt}
    if key is not None:
        whom |= {"client_id": key.client_id, "subscription": durable and key.name}
    result = api.call(
        "POST", "queues", name, "retry", query=None, selector=selector, group=group, **whom
    )
    moving.report(as_json, result, "Retried")
