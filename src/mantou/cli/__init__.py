"""The `mantou` command. A subcommand is imported only when it runs, so that each starts quickly."""

import gc
from importlib import import_module

import click

# Each is the `command` of the module with its name.
_COMMANDS = {
    "serve": "Run the broker.",
    "demo": "Watch a durable subscriber catch up, on a temporary broker.",
    "send": "Send messages to a queue or topic.",
    "receive": "Receive messages and write them to standard output.",
    "browse": "Show a queue's messages without consuming them.",
    "unsubscribe": "Delete a durable subscription and its backlog.",
    "worker": "Run a Python module's message handlers as a service.",
    "status": "Show a running broker's health and totals.",
    "queues": "List, create and delete queues.",
    "topics": "List, create and delete topics.",
    "subscriptions": "List, create, share, delete and rewind subscriptions.",
    "retained": "List, show and clear retained messages.",
    "purge": "Delete every message in a queue.",
    "move": "Move a queue's or a subscription's messages to another queue.",
    "copy": "Copy a queue's or a subscription's messages to another queue.",
    "retry": "Send dead letters back to where they came from.",
    "losses": "List and dismiss the messages that damage has taken.",
    "config": "Check an activemq.xml, or write a new one.",
    "passwd": "Hash a password for a users file.",
    "migrate": "Move queues and subscriptions out of a running ActiveMQ.",
    "backup": "Copy an embedded store, even while it is in use.",
    "export": "Write everything in a store to one file.",
    "import": "Fill an empty store from an export.",
    "store": "Check a store for damage.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        gc.disable()  # Imports make no garbage, and looking for some would add a tenth to them.
        try:
            command: click.Command = import_module(f"mantou.cli.{module}").command
        finally:
            gc.enable()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group("mantou", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mantou", prog_name="mantou")
def main() -> None:
    """A message broker that stands in for ActiveMQ Classic.

    \b
    Examples:
      mantou serve
      mantou send topic://users '{"id": 7}'
      mantou receive topic://users --client-id crm --durable sync
    """
