"""`mantou purge`: delete a queue's messages."""

import click

from mantou.admin import consequences, names
from mantou.admin.views import Affected
from mantou.cli.api import Api, confirm, existing_name, with_api, yes_option
from mantou.cli.failures import EXIT_CODES
from mantou.cli.tables import show
from mantou.core.model.address import Address, Kind


@click.command("purge", epilog=EXIT_CODES)
@click.argument("queue")
@click.option("--selector", help="Delete only the messages that match.")
@yes_option
@with_api
def command(api: Api, as_json: bool, queue: str, selector: str | None, yes: bool) -> None:
    """Delete every message in a queue, or those that match a selector.

    \b
    Example:
      mantou purge orders --selector "region = 'test'"
    """
    if selector is not None and not selector.strip():  # as from a shell variable that is not set
        raise click.UsageError("--selector is empty. Leave it out to delete every message.")
    name = existing_name(api, queue, Kind.QUEUE)
    count = api.count("queues", name, selector=selector)
    taken = consequences.waiting(count) if selector else count
    question = (
        f"Delete {consequences.with_held(taken)} from {names.in_full(Address(Kind.QUEUE, name))}?"
    )
    notes = consequences.of_purge(count, is_whole=not selector)
    confirm(" ".join([question, *notes]), yes or not (count.messages or count.held))
    through = None if yes else count.through
    result = api.call("POST", "queues", name, "purge", selector=selector, through=through)
    show(
        as_json,
        result,
        " ".join([consequences.deleted(Affected(**result)), *consequences.still_to_come(count)]),
    )
