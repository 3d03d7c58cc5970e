"""`mantou import`: fill an empty store from an export."""

import asyncio
import io
from pathlib import Path

import click

from mantou.cli.store import config_option, data_option, locate, name_of, store_option
from mantou.cli.terminal import escape
from mantou.cli.transferring import Bar, describe, refusals
from mantou.transfer.importing import check_export, import_store
from mantou.transfer.words import counted


@click.command("import")
@click.argument("file", type=click.File("rb"))
@data_option
@config_option
@store_option
@click.option("--dry-run", is_flag=True, help="Check the file and count, but touch no store.")
def command(
    file: io.BufferedReader,
    data: Path | None,
    config: Path | None,
    store: str | None,
    dry_run: bool,
) -> None:
    """Fill an empty store, of any kind, from a FILE that mantou export wrote.

    The file may be compressed with gzip, and - is standard input. A broker refuses a store whose
    import did not finish: run the import again.

    \b
    Example:
      mantou import broker.jsonl.gz --store postgresql://mantou@db/mantou
    """
    settings = locate(config, data, store)
    name = "Standard input" if file.name == "<stdin>" else str(file.name)
    with refusals(), Bar() as bar:
        total = None
        # A file that can be read twice is checked whole before the store is touched.
        if dry_run or file.seekable():
            totals = check_export(
                file,
                name,
                settings.broker.limits,
                lambda done: bar.show(f"Checked {counted(done, 'message')}", done, None),
            )
            total = totals.rows
        if not dry_run:
            if file.seekable():
                file.seek(0)

            def show(done: int) -> None:
                bar.show(f"Imported {counted(done, 'message')}", done, total)

            totals = asyncio.run(import_store(settings, file, name, show))
    if dry_run:
        outcome = f"{name} is whole, and holds {describe(totals)}, for {name_of(settings)}."
    else:
        outcome = f"Imported {describe(totals)} into {name_of(settings)}."
    click.echo(escape(outcome))
