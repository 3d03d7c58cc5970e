"""`mantou retry`: send dead letters back to where they came from."""

import click

from mantou.admin.formats import outcome
from mantou.cli.api import Api, existing_name, with_api
from mantou.cli.failures import EXIT_CODES
from mantou.cli.tables import show
from mantou.core.address import Kind


@click.command("retry", epilog=EXIT_CODES)
@click.argument("queue", default="ActiveMQ.DLQ")
@click.option("--selector", help="Retry only the messages that match.")
@with_api
def command(api: Api, as_json: bool, queue: str, selector: str | None) -> None:
    """Send the dead letters in QUEUE (ActiveMQ.DLQ by default) back to where they came from.

    One that a durable subscriber rejected goes to that subscriber alone. The exit code is 1 if
    some had to be left.

    \b
    Example:
      mantou retry --selector "mantouClientId = 'crm'"
    """
    name = existing_name(api, queue, Kind.QUEUE)
    result = api.call("POST", "queues", name, "retry", selector=selector)
    show(as_json, result, outcome("Retried", result["messages"], result["skipped"]))
    if result["skipped"]:
        raise SystemExit(1)
