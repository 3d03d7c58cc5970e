"""What `move` and `copy` share: the source, the target, and the report."""

import sys
from collections.abc import Callable
from typing import Any

import click

from mantou.admin import names
from mantou.admin.formats import outcome
from mantou.cli.api import (
    Api,
    confirm,
    existing_subscription,
    mqtt_key,
    mqtt_option,
    path_of,
    with_api,
    yes_option,
)
from mantou.cli.failures import Failure, naming
from mantou.cli.tables import show
from mantou.core.model.address import Address, Kind
from mantou.core.model.subscription_key import SubscriptionKey, shared

client_id_option = click.option("--client-id", metavar="ID", help="The subscription's client.")
shared_option = click.option(
    "--shared", "is_shared", is_flag=True, help="The subscription is a shared one."
)


def with_arguments(function: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        with_api,
        yes_option,
        mqtt_option,
        shared_option,
        client_id_option,
        click.option("--durable", metavar="NAME", help="Take this subscription's backlog."),
        click.option("--selector", metavar="SQL", help="Take only the messages that match."),
        click.argument("target"),
        click.argument("source"),
    ):
        function = decorate(function)
    return function


def subscription(
    api: Api, client_id: str | None, durable: str | None, is_shared: bool, is_mqtt: bool
) -> SubscriptionKey | None:
    if is_shared:
        if client_id or not durable:
            raise click.UsageError(
                "A shared subscription is named by --durable, with no --client-id."
            )
        key = mqtt_key(durable, is_shared=True) if is_mqtt else shared(durable)
        return existing_subscription(api, key)
    if is_mqtt:
        if durable or not client_id:
            raise click.UsageError("An MQTT session is named by --client-id, with no --durable.")
        return existing_subscription(api, mqtt_key(client_id, is_shared=False))
    if client_id is None and durable is None:
        return None
    if not (client_id and durable):
        raise click.UsageError(
            "A subscription is named by both --client-id and --durable, or by --durable with "
            "--shared."
        )
    return existing_subscription(api, SubscriptionKey(client_id, durable))


def run(
    action: str,
    verb: str,
    *,
    api: Api,
    as_json: bool,
    source: str,
    target: str,
    selector: str | None,
    durable: str | None,
    client_id: str | None,
    is_shared: bool,
    is_mqtt: bool,
    yes: bool,
) -> None:
    if selector is not None and not selector.strip():  # as from a shell variable that is not set
        raise click.UsageError(f"--selector is empty. Leave it out to {action} every message.")
    path = _path(api, source, subscription(api, client_id, durable, is_shared, is_mqtt))
    to = _address(api, target, Kind.QUEUE, "TARGET")
    api.call("GET", *path)  # A mistake in the source comes before a question on the target.
    new = [
        part
        for part in to.parts()
        if part.kind == Kind.QUEUE and api.call("GET", "queues", part.name, "missing")
    ]
    for part in new:
        # A script gets its queue, as from `send`: nothing is lost by that.
        confirm(f"There is no {names.in_full(part)}. Create it?", yes or not sys.stdin.isatty())
    result = api.call("POST", *path, action, to=str(to), selector=selector)
    report(as_json, result, verb, f" to {names.in_full(to)}{', which is new' * bool(new)}")


def report(as_json: bool, result: dict[str, Any], verb: str, where: str = "") -> None:
    text = outcome(verb, result["messages"], result["skipped"], result.get("reason"), where)
    show(as_json, result, text)
    if result["skipped"]:
        raise SystemExit(1)


def _path(api: Api, source: str, key: SubscriptionKey | None) -> tuple[str, ...]:
    address = _address(api, source, Kind.TOPIC if key else Kind.QUEUE, "SOURCE")
    if address.is_queue == bool(key):
        raise click.UsageError(
            "SOURCE is a queue, or a topic with the options that name one of its subscriptions."
        )
    if key is None:
        return "queues", address.name
    topic = Address(Kind.TOPIC, api.call("GET", *path_of(key))["topic"])
    is_any = key.is_mqtt and address.name == ">"  # A session may have too many filters to type.
    if not is_any and set(topic.parts()) != set(address.parts()):
        raise Failure(
            f"That subscription is on {names.in_full(topic)}, not on {names.in_full(address)}."
        )
    return path_of(key)


def _address(api: Api, text: str, default: Kind, parameter: str) -> Address:
    with naming(parameter):
        return names.existing(text, default, lambda it: api.has(f"{it.kind.scheme}s", it.name))
