"""`mantou losses`: list and dismiss what damage has taken from a running broker."""

import click

from mantou.admin.formats import dismissed, lost
from mantou.cli import tables
from mantou.cli.api import Api, confirm, with_api, yes_option
from mantou.cli.failures import EXIT_CODES

_NONE = "No loss is reported."
_COLUMNS = (
    tables.age("FOUND", "found_ms"),
    tables.Column(
        "MESSAGES", lambda row: "unknown" if row["messages"] is None else f"{row['messages']:,}"
    ),
    tables.words("WHERE", "where"),
    tables.words("CAUSE", "cause"),
)


@click.command("losses", epilog=EXIT_CODES)
@click.option("--dismiss", is_flag=True, help="Delete the reports that are listed.")
@yes_option
@with_api
def command(api: Api, as_json: bool, dismiss: bool, yes: bool) -> None:
    """List the messages that damage to the store has kept from their consumers.

    \b
    Examples:
      mantou losses
      mantou browse queue://Mantou.Quarantine
      mantou losses --dismiss
    """
    losses = api.call("GET", "losses")
    what = lost(losses["messages"], losses["uncounted"])
    if as_json and not dismiss:
        tables.show(as_json, losses, "")
    elif not as_json:
        hidden = f"Damage has cost {what}. The list needs a permission on every queue and topic."
        tables.show_table(as_json, losses["items"], _COLUMNS, hidden if losses["count"] else _NONE)
    if dismiss and (losses["count"] or as_json):
        confirm(f"Dismiss the loss of {what}?", yes or not losses["count"])
        outcome = api.call("POST", "losses", "dismiss", through=losses["through"])
        tables.show(as_json, outcome, dismissed(**outcome))
