"""The long runs: `python -m tests.faults` does them all, and exits with 1 if any finds a fault."""

import asyncio
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from tests.faults import crashes, soak, sweep
from tests.support.databases import SERVERS

_KILLS = {"embedded": 500, "postgresql": 100, "mysql": 100}
_RUNS = [*_KILLS, "damage", "soak"]


def _crash(name, data, kills, seed):
    with ExitStack() as stack:
        store = server = None
        if name in SERVERS:
            server = stack.enter_context(SERVERS[name](synced=True))
            store = server.create_database()
        bar = stack.enter_context(click.progressbar(length=kills, file=sys.stderr))
        report = crashes.run(
            data, kills=kills, seed=seed, store=store, server=server, after_kill=bar.update
        )
    click.echo(report)
    return not report.violations


def _damage(folder, places, seed):
    report = asyncio.run(sweep.run(folder, places=places, seed=seed))
    click.echo(report)
    return not report.problems


def _soak(data, minutes, seed):
    report = soak.run(data, seconds=minutes * 60, seed=seed)
    report.problems.extend(soak.growth(report))
    click.echo(report)
    return not report.problems


@click.command(help=__doc__)
@click.argument("runs", nargs=-1, type=click.Choice(_RUNS))
@click.option("--seed", default=1, show_default=True)
@click.option("--kills", type=click.IntRange(1), help="[default: 500 embedded, 100 on a database]")
@click.option("--places", default=1_000, show_default=True, help="To damage, in each file.")
@click.option("--minutes", default=20.0, show_default=True, help="Of the soak.")
def main(runs, seed, kills, places, minutes):
    passed = True
    for name in runs or _RUNS:
        click.echo(f"== {name}, seed {seed}")
        with tempfile.TemporaryDirectory(prefix="mantou-faults-") as folder:
            data = Path(folder) / "data"
            if name == "soak":
                passed &= _soak(data, minutes, seed)
            elif name == "damage":
                passed &= _damage(data, places, seed)
            else:
                passed &= _crash(name, data, kills or _KILLS[name], seed)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
