"""`mantou migrate`: move queues and durable subscriptions out of a running ActiveMQ."""

import asyncio
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from mantou.cli.failures import Failure
from mantou.cli.messaging import CREDENTIAL_OPTIONS, Login
from mantou.cli.store import config_option, data_option, locate, name_of, store_option
from mantou.cli.terminal import escape
from mantou.cli.transferring import Bar, refusals
from mantou.client.errors import InvalidUrl
from mantou.client.url import parse
from mantou.transfer.discovery import BROWSE_LIMIT, Durable
from mantou.transfer.errors import RUN_AGAIN
from mantou.transfer.migration import Outcome, migrate, rehearse
from mantou.transfer.source import Origin
from mantou.transfer.words import counted


def _with_credentials(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(CREDENTIAL_OPTIONS):
        function = option(function)
    return function


@click.command("migrate")
@click.option("--from", "url", required=True, metavar="URL", help="ActiveMQ's OpenWire address.")
@_with_credentials
@data_option
@config_option
@store_option
@click.option("--dry-run", is_flag=True, help="List what would move, and move nothing.")
def command(
    url: str,
    user: str | None,
    ca_file: Path | None,
    certificate: Path | None,
    key_file: Path | None,
    data: Path | None,
    config: Path | None,
    store: str | None,
    dry_run: bool,
) -> None:
    """Move queues, durable subscriptions and their messages from a running ActiveMQ into the
    store that mantou serve would use. Stop ActiveMQ's clients, and Mantou, first. The user is
    one of ActiveMQ's, and must be allowed to read everything.

    A message leaves ActiveMQ only once it is stored here, so an interrupted run is simply run
    again. The exit code is 1 if anything had to stay behind.

    \b
    Example:
      mantou migrate --from tcp://old:61616 --config conf/activemq.xml
    """
    origin = _origin(Login(url, None, user, ca_file, certificate, key_file))
    settings = locate(config, data, store)
    with refusals(), Bar() as bar:
        work = rehearse(origin, settings) if dry_run else migrate(origin, settings, bar.show)
        try:
            outcome = asyncio.run(work)
        except KeyboardInterrupt:
            raise Failure(f"Interrupted. {RUN_AGAIN}") from None
    for line in _report(outcome, name_of(settings), dry_run):
        click.echo(escape(line))
    if outcome.left:
        raise SystemExit(1)


def _origin(login: Login) -> Origin:
    try:
        url = parse(login.url)
    except InvalidUrl as error:
        raise click.BadParameter(escape(str(error)), param_hint="--from") from None
    if len(url.endpoints) > 1 or url.client_id:
        raise click.BadParameter(
            "Name the one broker that has the messages, with no client ID: tcp://HOST:PORT.",
            param_hint="--from",
        )
    endpoint = url.endpoints[0]
    if (login.ca_file or login.certificate) and not endpoint.tls:
        raise click.UsageError("--ca-file and --certificate need --from ssl://HOST:PORT.")
    if (tls := login.ssl_context()) is not None:
        tls.check_hostname = endpoint.verify_host_name
    return Origin(endpoint, login.user or url.user, url.password or login.password(), tls)


def _report(outcome: Outcome, store: str, dry_run: bool) -> Iterator[str]:
    for holder, count in outcome.messages.items():
        if count is None:
            yield f"{'?':>11}  {holder}"
        elif dry_run or count:
            more = "+" if dry_run and count >= BROWSE_LIMIT else ""
            yield f"{f'{count:,}{more}':>11}  {holder}"
    subscriptions = sum(isinstance(holder, Durable) for holder in outcome.messages)
    holders = (
        f"{counted(len(outcome.messages) - subscriptions, 'queue')} and "
        f"{counted(subscriptions, 'durable subscription')}"
    )
    if dry_run:
        yield f"Would move {holders} into {store}. Nothing was moved."
    else:
        total = sum(filter(None, outcome.messages.values()))
        yield f"Moved {counted(total, 'message')} of {holders} into {outcome.store}."
    if outcome.already_here:
        yield f"An earlier run had stored {outcome.already_here:,} more; none is stored twice."
    yield from outcome.notices
    if outcome.left:
        yield "These would stay in ActiveMQ:" if dry_run else "These are still in ActiveMQ:"
        for what, why in outcome.left.items():
            yield f"  {what}: {why}"
        yield "Deal with them, and run this again."
    elif outcome.saw_everything and not dry_run:
        yield "Nothing is left in ActiveMQ. Stop it, and start mantou serve."
    elif not dry_run:
        yield "Nothing is left in ActiveMQ. That goes only for what it lists, so read the above."
