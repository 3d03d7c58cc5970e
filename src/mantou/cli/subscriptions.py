"""`mantou subscriptions`: list, show, create, share, delete and rewind subscriptions."""

import functools
from collections.abc import Callable
from typing import Any

import click

from mantou.admin import consequences, names, views
from mantou.admin.formats import counted
from mantou.cli import tables
from mantou.cli.api import (
    Api,
    confirm,
    existing_name,
    existing_subscription,
    mqtt_key,
    mqtt_option,
    path_of,
    with_api,
    yes_option,
)
from mantou.cli.failures import EXIT_CODES
from mantou.core.model.address import Address, Kind
from mantou.core.model.subscription_key import Namespace, SubscriptionKey

Command = Callable[..., None]

_COLUMNS = (
    tables.CLIENT_ID,
    tables.name("NAME", "name"),
    tables.Column("TOPIC", lambda row: _topic(row), is_figure=False),
    tables.Column("STATE", lambda row: "active" if row["active"] else "offline", is_figure=False),
    tables.Column("PENDING", lambda row: f"{'<=' * _is_bound(row)}{row['pending']:,}"),
    tables.size("SIZE", "pending_bytes"),
    tables.age("OLDEST", "oldest_ms"),
    tables.age("AWAY", "last_seen_ms"),
    tables.words("SELECTOR", "selector"),
)
# Shown only if one is shared.
_SHARED_COLUMNS = (tables.count("MEMBERS", "members"), tables.words("QUEUE", "queue"))
_MEMBER_COLUMNS = (
    tables.Column("CLIENT", lambda row: row["client_id"] or row["connection_id"], is_figure=False),
    tables.words("USER", "user"),
    tables.words("FROM", "peer"),
    tables.Column(
        "PREFETCH",
        lambda row: (
            f"{row['prefetch']:,}" if row.get("credit") is None else f"credit {row['credit']:,}"
        ),
    ),
    tables.count("IN FLIGHT", "in_flight"),
    tables.count("ACKNOWLEDGED", "dequeued"),
)


def _naming_one(
    *then: str, non_durable: bool = False, mqtt: bool = True
) -> Callable[[Command], Command]:
    """Read `CLIENT_ID NAME` or `--shared NAME` as the command's `key`, and `then` what follows."""
    rest = [each.upper() for each in then]

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def command(
            api: Api,
            words: tuple[str, ...],
            shared: bool,
            passing: bool = False,
            is_mqtt: bool = False,
            **options: Any,
        ) -> None:
            namespace = Namespace.SHARED if shared else Namespace.UNSHARED
            namespace = Namespace.SHARED_NON_DURABLE if passing else namespace
            given = words if namespace is Namespace.UNSHARED else ("", *words)
            if is_mqtt:
                if passing or len(words) != 1 + len(then):
                    wanted = " ".join(["--mqtt CLIENT_ID", *rest])
                    raise click.UsageError(f"Give {wanted}, or with --shared, GROUP/FILTER.")
                key = mqtt_key(words[0], is_shared=shared)
                given, namespace = (key.client_id, key.name, *words[1:]), key.namespace
            if len(given) != 2 + len(then):
                wanted = " ".join(["NAME", *rest])
                raise click.UsageError(
                    f"Give CLIENT_ID {wanted}, or --shared {wanted}. An MQTT session takes --mqtt."
                )
            key = existing_subscription(api, SubscriptionKey(given[0], given[1], namespace))
            function(api=api, key=key, **dict(zip(then, given[2:], strict=True)), **options)

        if mqtt:
            mqtt_option(command)
        if non_durable:
            text = "It is shared, and ends with its last member."
            click.option("--non-durable", "passing", is_flag=True, help=text)(command)
        click.option("--shared", is_flag=True, help="It is shared, and has no CLIENT_ID.")(command)
        metavar = " ".join(["[CLIENT_ID] NAME", *rest])
        return click.argument("words", nargs=-1, metavar=metavar)(with_api(command))

    return decorate


@click.group("subscriptions", cls=tables.ListingGroup, epilog=EXIT_CODES)
def command() -> None:
    """List, show, create, share, delete and rewind durable and shared subscriptions.

    \b
    Examples:
      mantou subscriptions --sort -pending_bytes
      mantou subscriptions create crm sync users
      mantou subscriptions seek crm sync 24h
      mantou subscriptions share crm sync
      mantou subscriptions show --shared sync
      mantou subscriptions show --mqtt meter-7
    """


@command.command("list")
@click.option("--topic", help="Only those of this topic.")
@click.option("--state", type=click.Choice(["active", "offline"]), help="Only those in this state.")
@tables.list_options
@with_api
def list_(
    api: Api, as_json: bool, limit: int | None, topic: str | None, **query: str | None
) -> None:
    """List durable and shared subscriptions. This is the default."""
    query["topic"] = topic and existing_name(api, topic, Kind.TOPIC)
    query["search"] = names.sought(query["search"] or "", Kind.TOPIC)
    _show_rows(as_json, api.items("subscriptions", limit=limit, **query))


@command.command()
@_naming_one(non_durable=True)
def show(api: Api, as_json: bool, key: SubscriptionKey) -> None:
    """Show a subscription and its members."""
    found, members = api.call("GET", *path_of(key)), api.items(*path_of(key), "members")
    if as_json:
        tables.show(as_json, found | {"consumers": members}, "")
        return
    _show_rows(as_json, [found])
    click.echo()
    unseen = "Its members are other users' connections."
    tables.show_table(
        as_json, members, _MEMBER_COLUMNS, unseen if found["active"] else "No members."
    )


@command.command()
@click.option("--selector", help="Keep only the messages that match.")
@click.option("--owner", help="The only user who may resume it. Hands over one that exists.")
@_naming_one("topic", mqtt=False)
def create(api: Api, as_json: bool, key: SubscriptionKey, topic: str, **options: Any) -> None:
    """Start keeping a topic's messages for a program that has yet to connect."""
    address = Address(Kind.TOPIC, existing_name(api, topic, Kind.TOPIC))
    existed = api.has(*path_of(key))
    made = api.call("PUT", *path_of(key), topic=str(address), **options)
    what = f"{names.label(key)} on {names.in_full(address)}"
    owner = f" Its owner is {made['owner']}." if made["owner"] else ""
    text = f"{what} exists already.{owner}" if existed else f"Created {what}."
    tables.show(as_json, made, text + _joining(made))


@command.command()
@click.argument("client_id")
@click.argument("name")
@click.option("--as", "new", metavar="NEW", help="Its name from now on. By default it keeps NAME.")
@with_api
def share(api: Api, as_json: bool, client_id: str, name: str, new: str | None) -> None:
    """Turn an offline subscription into a shared one, with its backlog.

    A shared one's name has no dot, comma, * or >. The program that had it joins as a member if it
    subscribes as before. This cannot be undone.
    """
    key = existing_subscription(api, SubscriptionKey(client_id, name))
    made = api.call("POST", *path_of(key), "share", name=new)
    now = names.label(views.key_of("", made["name"], made["namespace"]))
    text = f"{names.label(key)} is now {now}, with {_pending(made)}."
    tables.show(as_json, made, text + _joining(made))


@command.command()
@yes_option
@_naming_one()
def delete(api: Api, as_json: bool, key: SubscriptionKey, yes: bool) -> None:
    """Delete an offline subscription and its backlog."""
    found = api.call("GET", *path_of(key))
    count = api.count(*path_of(key))
    question = f"Delete {names.label(key)} and {consequences.with_held(count, 'pending message')}?"
    question = " ".join([question, *consequences.of_deleting(key)])
    confirm(question, yes or not (count.messages or count.held))
    query = {} if yes else {"through": str(count.through)}
    api.call("DELETE", *path_of(key), query=query)
    tables.show(as_json, found, f"Deleted {names.label(key)}.")


@command.command()
@yes_option
@_naming_one("to", non_durable=True)
def seek(api: Api, as_json: bool, key: SubscriptionKey, to: str, yes: bool) -> None:
    """Rewind a subscription, or skip its backlog. It may be connected.

    TO is start, end, an age such as 90m or 24h, or a time such as 2025-03-01T09:00, which is in
    UTC unless it names a zone. A rewind reaches as far back as the topic's retention.
    """
    count = api.count(*path_of(key), to=to)
    question = f"Skip {consequences.with_held(count, 'pending message')}?"
    notes = consequences.in_flight(count.in_flight)
    confirm(" ".join([question, *notes]), yes or not (count.messages or count.held))
    through = None if yes else count.through
    moved = api.call("POST", *path_of(key), "seek", to=to, through=through)
    tables.show(as_json, moved, f"Moved {names.label(key)}: it has {_pending(moved)}.")


def _show_rows(as_json: bool, rows: list[tables.Row]) -> None:
    more = _SHARED_COLUMNS * any("shared" in row["namespace"].split("-") for row in rows)
    tables.show_table(as_json, rows, (*_COLUMNS, *more), "No durable subscriptions found.")


def _topic(row: tables.Row) -> str:
    return ", ".join(each["text"] for each in row["filters"]) or names.quoted(row["topic"])


def _joining(row: tables.Row) -> str:
    return f" {consequences.how_to_join(row['queue'], row['selector'])}" if row["queue"] else ""


def _is_bound(row: tables.Row) -> bool:
    return bool(row["upper_bound"] and row["pending"])


def _pending(row: tables.Row) -> str:
    return "up to " * _is_bound(row) + counted(row["pending"], "pending message")
