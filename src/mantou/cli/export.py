"""`mantou export`: write everything in a store to one file."""

import asyncio
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from mantou.cli.store import config_option, data_option, locate, name_of, store_option
from mantou.cli.terminal import escape
from mantou.cli.transferring import Bar, describe, refusals
from mantou.transfer.errors import TransferError
from mantou.transfer.exporting import export_store, new_file
from mantou.transfer.words import counted


@click.command("export")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@data_option
@config_option
@store_option
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(
    file: Path, data: Path | None, config: Path | None, store: str | None, force: bool
) -> None:
    """Write everything in a store to FILE, for mantou import. Stop the broker first.

    A name that ends in .gz is compressed, and - is standard output.

    \b
    Example:
      mantou export broker.jsonl.gz --data /var/lib/mantou
    """
    settings = locate(config, data, store)
    piped = str(file) == "-"
    where = "standard output" if piped else str(file)
    with refusals(), Bar() as bar:

        def show(done: int, total: int) -> None:
            bar.show(f"Exporting {counted(total, 'message')}", done, total)

        try:
            if not piped and file.exists():
                _check_replaceable(file, force)
            with nullcontext(sys.stdout.buffer) if piped else new_file(file) as output:
                totals = asyncio.run(export_store(settings, output, show))
                output.flush()
        except OSError as error:
            raise TransferError(
                f"Cannot write to {where}: {error.strerror or error}. The store is as it was."
            ) from None
    click.echo(
        escape(f"Exported {describe(totals)} from {name_of(settings)} to {where}."), err=piped
    )
    if totals.damaged:
        click.echo(
            f"Warning: among them, {counted(totals.damaged, 'message')} failed the checksum. "
            "A broker moves each to the quarantine when it comes to it.",
            err=True,
        )


def _check_replaceable(file: Path, force: bool) -> None:
    if not file.is_file():
        raise TransferError(f"{file} is not an ordinary file. To write to a pipe, give - as FILE.")
    if not force:
        raise TransferError(f"{file} exists. Choose another name, or pass --force to replace it.")
