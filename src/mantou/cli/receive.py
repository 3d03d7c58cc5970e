"""`mantou receive`: write messages out, and only then acknowledge them."""

from contextlib import suppress
from dataclasses import replace

import click

import mantou
from mantou.admin import names
from mantou.cli import messaging
from mantou.cli.draining import Drain
from mantou.cli.failures import EXIT_CODES, Failure, naming
from mantou.cli.messaging import Login, Seconds, counted
from mantou.cli.output import Output, format_options
from mantou.client.inquiries import Durable
from mantou.client.subscribing import SubscribeOptions, key_in
from mantou.core.model.address import Address
from mantou.core.model.subscription_key import WOULD_START_AFRESH, check_shared_name

_MAX_PREFETCH = 100
# A short wait for messages is no reason to give up on a broker that is slow to let us in.
_LEAST_PATIENCE_S = 5


@click.command("receive", epilog=EXIT_CODES)
@click.argument("text", metavar="DESTINATION")
@click.option("--durable", metavar="NAME", help="Start or resume this durable subscription.")
@click.option("--shared", is_flag=True, help="It is a shared one, which needs no client ID.")
@click.option(
    "--shared-name",
    metavar="NAME",
    help="Join this non-durable shared subscription, which ends with its last member.",
)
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
    shared: bool,
    shared_name: str | None,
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
      mantou receive topic://orders --durable billing --shared
      mantou receive queue://orders --selector "total > 100" --count 1 --timeout 5
      mantou receive queue://orders --json --timeout 1 > orders.jsonl
    """
    with naming("DESTINATION"):
        destination = names.unambiguous(text, durable=durable is not None)
    if shared_name is not None:
        if durable is not None:
            raise click.UsageError("--durable and --shared-name are two names. Give one of them.")
        shared_name = _name("--shared-name", shared_name, destination, is_shared=True)
    elif durable is not None:
        durable = _name("--durable", durable, destination, is_shared=shared)
        with naming("--client-id"):
            login = replace(login, client_id=names.unambiguous_name(login.client_id or "") or None)
        if not shared:
            login.require_client_id()
    elif shared:
        raise click.UsageError(
            "--shared needs --durable NAME. For a subscription that ends with its last member, "
            "write --shared-name NAME."
        )
    if replacing and durable is None:
        raise click.UsageError("--replace is for a subscription, so it needs --durable.")
    if selector is not None and not selector.strip():  # as from a shell variable that is not set
        raise click.UsageError("--selector is empty. Leave it out to take every message.")
    output = Output(as_json=as_json, raw=raw)
    # How often a message was delivered to others is no reason to reject it here.
    options: SubscribeOptions = {"selector": selector, "max_redeliveries": None}
    is_kept = bool(durable or shared_name or destination.is_queue)
    if count is not None and is_kept:
        options["prefetch"] = min(count, _MAX_PREFETCH)
    with (
        login.connect(timeout and max(timeout, _LEAST_PATIENCE_S)) as connection,
        messaging.progress(
            "Receiving from", destination, count, shown=not output.is_terminal
        ) as advance,
    ):
        if destination.is_queue:
            subscription = _consume(connection, destination, options)
        elif durable is None or replacing:
            topic = connection.topic(str(destination))
            subscription = topic.subscribe(durable=durable, shared=shared_name or shared, **options)
        else:
            subscription = _resume(connection, destination, durable, options, shared=shared)
        if output.is_terminal and count != 0:
            messaging.tell(f"Waiting for messages on {destination}. Stop with Ctrl-C.")
        with output.failures():
            drain = Drain(subscription, output, is_kept=is_kept)
            drain.run(count, timeout, advance)
        if output.written != count:
            so_far = f"Received {counted(output.written)}"
            if not connection.connected:
                raise mantou.ConnectionLost(f"{so_far}, and then lost the broker.")
            if count is not None:
                raise mantou.Timeout(f"{so_far} of {count:,}, and then none for {timeout:g} s.")
    output.check()
    messaging.tell(f"Received {counted(output.written)}.")


def _name(option: str, text: str, destination: Address, *, is_shared: bool) -> str:
    with naming(option):
        name = names.unambiguous_name(text)
        if destination.is_queue or not name:
            raise click.UsageError(f"{option} takes a name, and a topic://. A queue keeps its own.")
        if is_shared:
            check_shared_name(name)
    return name


def _consume(
    connection: "mantou.Connection", address: Address, options: SubscribeOptions
) -> "mantou.Subscription":
    """A shared subscription that the name stands for is joined as it is, and never replaced."""
    queue, stored = connection.queue(str(address)), None
    if (key := key_in(address)) is not None:
        # The broker may have none, or the name may be wrong. Subscribing tells.
        with suppress(mantou.Refused, ValueError):
            stored = connection.describe(key.name, shared=True)
    if stored is not None and not queue.exists():
        raise Failure(
            f"The {key} is on {stored}. To join it, give that topic. To start afresh, give a "
            "topic:// with --durable, --shared and --replace."
        )
    return queue.subscribe(**_with_selector_of(stored, options))


def _resume(
    connection: "mantou.Connection",
    topic: Address,
    name: str,
    options: SubscribeOptions,
    *,
    shared: bool,
) -> "mantou.Subscription":
    """What the command line leaves out is as the broker has it."""
    stored = None
    try:
        stored = connection.describe(name, shared=shared)
        options, no_local = _with_selector_of(stored, options), bool(stored and stored.no_local)
        return connection.topic(str(topic)).subscribe(
            durable=name, shared=shared, no_local=no_local, replace=False, **options
        )
    except mantou.Refused as error:
        if type(error) is mantou.Refused and not shared:
            raise Failure(f"{error} To take that risk, add --replace.") from None
        # While a shared one has members or a backlog, --replace would be refused too.
        may_replace = not shared or WOULD_START_AFRESH in str(error)
        if isinstance(error, mantou.IllegalState) and stored is not None and may_replace:
            raise Failure(
                f"{error} To resume it, give its topic and no --selector. To start afresh, add "
                "--replace."
            ) from None
        raise


def _with_selector_of(stored: Durable | None, options: SubscribeOptions) -> SubscribeOptions:
    if stored is None or not stored.selector or options["selector"] is not None:
        return options
    messaging.tell(f"Resuming with the selector {stored.selector}")
    return options | {"selector": stored.selector}
