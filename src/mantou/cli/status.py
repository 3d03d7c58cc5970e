"""`mantou status`: a running broker's health and totals."""

from collections.abc import Iterator
from typing import Any

import click

from mantou.admin.formats import counted, protocol, size, span
from mantou.cli.api import Api, with_api
from mantou.cli.failures import EXIT_CODES
from mantou.cli.terminal import escape, to_json


@click.command("status", epilog=EXIT_CODES)
@with_api
def command(api: Api, as_json: bool) -> None:
    """Show a running broker's health and totals. The exit code is 1 unless it is ready."""
    status = api.call("GET", "status")
    if as_json:
        click.echo(to_json(status, indent=2))
    else:
        for label, text in _lines(status):
            click.echo(f"{click.style(f'{label:<10}', bold=True)} {escape(text)}")
    if not status["ready"]:
        raise SystemExit(1)


def _lines(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    store, totals = status["store"], status["totals"]
    up = f", up for {span(status['now_ms'] - totals['started_ms'])}" if totals else ""
    yield "Broker", f"{status['name']}, Mantou {status['version']}, {status['role']}{up}"
    yield (
        "Ports",
        ", ".join(f"{protocol(name)} {port}" for name, port in sorted(status["ports"].items())),
    )
    if store["description"] is not None:
        yield "Store", store["description"]
    if store.get("damage"):
        yield "Damage", store["damage"]
    if totals is None:
        return
    health = "healthy" if store["healthy"] else "failing"
    if store["size_bytes"] is not None:
        health += f", {size(store['size_bytes'])} of {size(store['limit_bytes'])}"
    yield "Store" * (store["description"] is None), health
    yield "Holds", _counts(totals, "queue", "topic", "subscription")
    yield "Clients", _counts(totals, "connection", "consumer", "producer")
    if spoken := totals["protocols"]:
        yield "", ", ".join(_use(**each) for each in spoken)
    if totals["retained"]:
        used = f"{size(totals['retained_bytes'])} of {size(totals['retained_limit_bytes'])}"
        yield "Retained", f"{counted(totals['retained'], 'message')}, {used}"
    backlog = "at most " * totals["backlog_upper_bound"] + counted(totals["backlog"], "message")
    scheduled = "" if totals["scheduled"] is None else f", {totals['scheduled']:,} scheduled"
    yield "Backlog", backlog + scheduled
    for label, field in (("In", "enqueued"), ("Out", "dequeued")):
        rate = totals[field + "_per_second"]
        yield (
            label,
            ("" if rate is None else f"{rate:,.1f} a second, ") + f"{totals[field]:,} in all",
        )
    for index, concern in enumerate(status["attention"]):
        yield "" if index else "Attention", concern["text"]


def _use(connections: int, **spoken: str) -> str:
    name = protocol(spoken["protocol"], spoken["version"], spoken["transport"])
    return f"{connections:,} by {name}"


def _counts(totals: dict[str, Any], *nouns: str) -> str:
    return ", ".join(counted(totals[f"{noun}s"], noun) for noun in nouns)
