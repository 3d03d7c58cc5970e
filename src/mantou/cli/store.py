"""`mantou store`: look into a store without changing it."""

import asyncio
import json
import os
from dataclasses import asdict
from pathlib import Path

import click

from mantou.cli.failures import Failure
from mantou.config.load import examine
from mantou.config.report import printable
from mantou.config.settings import Settings
from mantou.core.errors import StoreError
from mantou.store.check import Findings, check_database, check_folder
from mantou.store.storefile import FILE_NAME
from mantou.store.url import parse_url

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
    """Check a store for damage."""


@command.command()
@data_option
@config_option
@store_option
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object.")
def check(data: Path | None, config: Path | None, store: str | None, as_json: bool) -> None:
    """Read the whole store and report any damage. Nothing is changed, and a broker may be running.

    The exit code is 1 if the store is damaged or cannot be read.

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
    if as_json:
        click.echo(json.dumps({"ok": not findings.problems, **asdict(findings)}, indent=2))
    else:
        for line in _report(findings):
            click.echo(printable(line))
    if findings.problems:
        raise SystemExit(1)


def _report(findings: Findings) -> list[str]:
    if findings.problems:
        return [
            f"{findings.store} is damaged:",
            *(f"  - {problem}" for problem in findings.problems),
            "Nothing was changed. Keep a copy of the store as it is, and restore a backup.",
        ]
    return [
        f"Store                  {findings.store}",
        f"Format                 {findings.format}",
        f"Destinations           {findings.destinations:,}",
        f"Durable subscriptions  {findings.subscriptions:,}",
        f"Prepared transactions  {findings.prepared_transactions:,}",
        f"Messages               {findings.messages:,} ({findings.message_bytes:,} bytes)",
        "No damage was found.",
    ]
