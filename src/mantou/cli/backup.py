"""`mantou backup`: copy an embedded store, even while it is in use."""

from pathlib import Path

import click

from mantou.cli.failures import Failure
from mantou.cli.store import config_option, data_option, locate, name_of, store_option
from mantou.config.report import printable
from mantou.core.model.errors import StoreError
from mantou.store.check import check_folder
from mantou.store.embedded import replacing
from mantou.store.embedded.backup import back_up


@click.command("backup")
@click.argument("folder", type=click.Path(path_type=Path))
@data_option
@config_option
@store_option
def command(folder: Path, data: Path | None, config: Path | None, store: str | None) -> None:
    """Copy the embedded store into FOLDER, as it is at this moment. The broker may be running.

    The copy is a data folder. To restore it, stop the broker, move its folder aside, and put a
    copy of FOLDER in its place. A broker that is started on FOLDER itself uses the backup up.

    \b
    Example:
      mantou backup /backups/monday --data /var/lib/mantou
    """
    settings = locate(config, data, store)
    if settings.store is not None:
        raise Failure(
            f"This broker keeps its messages in the database {name_of(settings)}. Back that up "
            "with its own tools (pg_dump, or mariadb-dump --single-transaction), or use mantou "
            "export."
        )
    try:
        copy = back_up(settings.data, folder)
        problems = check_folder(folder).problems
    except StoreError as error:
        raise click.ClickException(printable(str(error))) from None
    click.echo(printable(f"Wrote {copy} ({copy.stat().st_size:,} bytes) from {name_of(settings)}."))
    if problems:
        lines = ["The store is damaged, and so is its copy:", *(f"  - {each}" for each in problems)]
        for line in lines:
            click.echo(printable(line), err=True)
    click.echo("To restore it, stop the broker and run:")
    click.echo(printable("  " + replacing.command(settings.data, folder, keep=True)))
