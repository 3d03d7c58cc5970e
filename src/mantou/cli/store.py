"""`mantou store`: check a store, or copy what is left of it. Neither changes it."""

import asyncio
import json
import os
import shlex
import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import click

from mantou.cli.failures import Failure
from mantou.config.load import examine
from mantou.config.report import printable
from mantou.config.settings import Settings
from mantou.core.model.errors import StoreError
from mantou.core.persistence.loss import Loss
from mantou.store.check import Findings, check_database, check_folder
from mantou.store.database.url import parse_url
from mantou.store.embedded import replacing
from mantou.store.embedded.snapshots import FILE_NAME
from mantou.store.salvage import salvage
from mantou.store.salvage.report import Report
from mantou.wire.encodings import Encodings

data_option = click.option(
    "--data",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The folder of the embedded store.  [default: as for mantou serve]",
)
store_option = click.option(
    "--store", metavar="URL", help="A postgresql:// or mysql:// store, or: embedded"
)
config_option = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The activemq.xml that says where the store is.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Write one JSON object.")


def locate(config: Path | None, data: Path | None, store: str | None = None) -> Settings:
    """Find the store that `mantou serve` would use with the same flags, if they leave no doubt."""
    loaded = examine(config, {"data": data, "store": store}, os.environ)
    if loaded.errors:
        raise click.ClickException("\n".join(loaded.errors))
    if loaded.settings.store == "memory:":
        raise click.ClickException("This configuration keeps nothing, so it has no store.")
    if data is not None and store is None and loaded.settings.store is not None:
        source = "MANTOU_STORE" if os.environ.get("MANTOU_STORE", "").strip() else loaded.file
        raise Failure(
            f"--data names the folder {data}, but {source} names the database "
            f"{name_of(loaded.settings)}. For the store in the folder, add --store embedded. For "
            "the database, leave out --data, or set MANTOU_DATA instead. Nothing was changed."
        )
    return loaded.settings


def name_of(settings: Settings) -> str:
    """The store's file, or its URL without a password."""
    return str(parse_url(settings.store) if settings.store else settings.data / FILE_NAME)


@click.group("store")
def command() -> None:
    """Check a store for damage, or salvage a damaged one."""


@command.command()
@data_option
@config_option
@store_option
@json_option
def check(data: Path | None, config: Path | None, store: str | None, as_json: bool) -> None:
    """Read the whole store and report any damage. Nothing is changed, and a broker may be running.

    The exit code is 1 if the store is damaged, cannot be read, or has a loss that nobody has
    dismissed.

    \b
    Example:
      mantou store check --data /var/lib/mantou
    """
    settings = locate(config, data, store)
    try:
        if settings.store is None:
            findings = check_folder(settings.data)
        else:
            findings = asyncio.run(check_database(parse_url(settings.store)))
    except StoreError as error:
        raise click.ClickException(printable(str(error))) from None
    is_ok = not (findings.problems or findings.losses)
    _show(findings, is_ok, None if as_json else _check_lines(findings, settings))
    if not is_ok:
        raise SystemExit(1)


@command.command("salvage")
@click.argument("target", type=click.Path(path_type=Path))
@data_option
@config_option
@store_option
@json_option
def salvage_command(
    target: Path, data: Path | None, config: Path | None, store: str | None, as_json: bool
) -> None:
    """Copy all that can be read of an embedded store into the new data folder TARGET.

    What could not be read is listed, and noted in the new store. The old one is not changed, and
    its broker must not be serving. The exit code is 0 once the new store is written, also if
    messages were lost.

    \b
    Example:
      mantou store salvage /var/lib/mantou.new --data /var/lib/mantou
    """
    settings = locate(config, data, store)
    if settings.store is not None:
        raise Failure(
            "Only the embedded store can be salvaged, and this broker uses the database "
            f"{name_of(settings)}. Repair or restore that with its own tools."
        )
    limits, now_ms = settings.broker.limits, time.time_ns() // 1_000_000
    try:
        report = salvage(settings.data, target, Encodings(limits), limits, now_ms)
    except StoreError as error:
        raise click.ClickException(printable(str(error))) from None
    is_ok = not (report.losses or report.damaged)
    _show(report, is_ok, None if as_json else _salvage_lines(report))


def _show(result: Findings | Report, is_ok: bool, lines: list[str] | None) -> None:
    if lines is None:
        losses = [loss._asdict() for loss in result.losses]
        click.echo(json.dumps({"ok": is_ok, **asdict(result), "losses": losses}, indent=2))
    for line in lines or ():
        click.echo(printable(line))


def _check_lines(findings: Findings, settings: Settings) -> list[str]:
    losses = _section("Confirmed messages were lost:", map(_loss, findings.losses))
    if findings.problems:
        advice = "Keep a copy of the store as it is, and restore a backup."
        if findings.can_serve:
            advice = (
                "The store needs no repair: a broker moves each such message to the quarantine "
                "when it comes to it, and reports the loss."
            )
        elif settings.store is None:
            data = shlex.quote(str(settings.data.absolute()))
            advice = (
                "Restore a backup, or copy all that can be read with "
                f"`mantou store salvage NEW_FOLDER --data {data}`."
            )
        problems = _section(f"{findings.store} is damaged:", findings.problems)
        return [*problems, *losses, f"Nothing was changed. {advice}"]
    return [
        f"Store                  {findings.store}",
        f"Format                 {findings.format}",
        *_counts(findings),
        *losses,
        "No new damage was found." if losses else "No damage was found.",
    ]


def _salvage_lines(report: Report) -> list[str]:
    damaged = [
        f"{each.where}: {each.messages:,} message(s), seq {', '.join(map(str, each.first_seqs))}"
        + (", ..." if each.messages > len(each.first_seqs) else "")
        for each in report.damaged
    ]
    old, new = Path(report.source).parent, Path(report.store).parent
    return [
        f"Read                   {report.source}",
        f"Wrote                  {report.store}",
        *_counts(report),
        *_section("Repaired:", report.repairs),
        *_section("Copied with a damaged payload, which the broker will quarantine:", damaged),
        *_section("Lost:", map(_loss, report.losses)),
        *([] if report.losses or damaged else ["Nothing was lost."]),
        "To serve it, stop the broker, run this, and start the broker as you always do:",
        f"  {replacing.command(old, new, keep=False)}",
    ]


def _counts(result: Findings | Report) -> list[str]:
    return [
        f"Destinations           {result.destinations:,}",
        f"Durable subscriptions  {result.subscriptions:,}",
        f"Prepared transactions  {result.prepared_transactions:,}",
        f"Messages               {result.messages:,} ({result.message_bytes:,} bytes)",
    ]


def _section(heading: str, items: Iterable[str]) -> list[str]:
    lines = [f"  - {item}" for item in items]
    return [heading, *lines] if lines else []


def _loss(loss: Loss) -> str:
    count = f"{loss.messages:,} message(s). " if loss.messages else ""
    if loss.messages is None:
        count = "an unknown number of messages. "
    return f"{loss.where or 'somewhere in the store'}: {count}{loss.cause}"
