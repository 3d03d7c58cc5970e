"""`mantou backup`: copy an embedded store, even while it is in use."""

import shlex
from pathlib import Path

import click

from mantou.cli.store import config_option, data_option, locate
from mantou.config.report import printable
from mantou.core.errors import StoreError
from mantou.store.backup import back_up


@click.command("backup")
@click.argument("folder", type=click.Path(path_type=Path))
@data_option
@config_option
def command(folder: Path, data: Path | None, config: Path | None) -> None:
    """Copy the embedded store into FOLDER, as it is at this moment. The broker may be running.

    The copy is a data folder: to restore it, start a broker on it.

    \b
    Example:
      mantou backup /backups/monday --data /var/lib/mantou
    """
    settings = locate(config, data)
    if settings.store is not None:
        raise click.ClickException(
            "This broker keeps its messages in a database. Back that up with its own tools "
            "(pg_dump, or mariadb-dump --single-transaction), or use mantou export."
        )
    try:
        copy = back_up(settings.data, folder)
    except StoreError as error:
        raise click.ClickException(printable(str(error))) from None
    click.echo(printable(f"Wrote {copy} ({copy.stat().st_size:,} bytes)."))
    click.echo(printable(f"To restore it: mantou serve --data {shlex.quote(str(folder))}"))
