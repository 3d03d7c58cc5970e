"""`mantou config`: check a configuration, or write one to start from."""

import json
import os
import textwrap
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from mantou.config import units
from mantou.config.describe import describe
from mantou.config.load import DEFAULT_FILE, Loaded, examine, left_behind
from mantou.config.report import Verdict, printable
from mantou.config.settings import Settings

_HEADINGS = {
    Verdict.HONOURED: ("Honoured", "green"),
    Verdict.HARMLESS: ("Harmless here, and ignored", None),
    Verdict.NOTICE: ("Notices", None),
    Verdict.WARNING: ("Warnings", "yellow"),
    Verdict.ERROR: ("Errors", "red"),
}


@click.group("config")
def command() -> None:
    """Check an activemq.xml, or write a new one."""


@command.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--all", "everything", is_flag=True, help="Show limits and policies left as they are."
)
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object.")
def check(file: Path | None, everything: bool, as_json: bool) -> None:
    """Say what Mantou makes of FILE and of the MANTOU_* variables, and start nothing.

    FILE defaults to the one that mantou serve would read. Secrets are never shown. The exit code
    is 1 if the configuration has an error.
    """
    loaded = examine(file, {}, os.environ)
    if refusal := left_behind(loaded.settings):
        loaded.report.warn(f"mantou serve will not start yet. {refusal}")
    if as_json:
        click.echo(json.dumps(_as_data(loaded), indent=2))
    else:
        _print_report(loaded, everything)
    if loaded.errors:
        raise SystemExit(1)


@command.command()
@click.argument("file", default=DEFAULT_FILE, type=click.Path(dir_okay=False, path_type=Path))
def init(file: Path) -> None:
    """Write a short, commented configuration to FILE (conf/activemq.xml, or - to print it)."""
    text = files("mantou.config").joinpath("template.xml").read_text(encoding="utf-8")
    if str(file) == "-":
        click.echo(text, nl=False)
        return
    if file.exists():
        raise click.ClickException(f"{file} exists already. Name another file.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as output:
            output.write(text)
    except OSError as error:
        raise click.ClickException(f"{file} cannot be written: {error.strerror}.") from None
    flag = "" if file == DEFAULT_FILE else f" --config {file}"
    click.echo(f"Wrote {file}. Start the broker with: mantou serve{flag}")


def _as_data(loaded: Loaded) -> dict[str, Any]:
    return {
        "file": loaded.file and str(loaded.file),
        "ok": not loaded.errors,
        "findings": [
            {
                "verdict": verdict.value,
                "text": finding.text,
                "file": finding.place and str(finding.place.file),
                "line": finding.place and finding.place.line,
            }
            for verdict in reversed(Verdict)
            for finding in loaded.report.findings(verdict)
        ],
        "settings": None if loaded.errors else describe(loaded.settings),
    }


def _print_report(loaded: Loaded, everything: bool) -> None:
    if not loaded.errors:
        click.secho("Settings", bold=True)
        for line in _lines(_shown(loaded.settings, everything), "  "):
            click.echo(printable(line))
        click.echo()
    for verdict, (heading, colour) in _HEADINGS.items():
        if verdict in (Verdict.HONOURED, Verdict.HARMLESS):
            lines = textwrap.wrap(", ".join(loaded.report.names(verdict)), 96)
        else:
            lines = [str(finding) for finding in loaded.report.findings(verdict)]
        if lines:
            click.secho(heading, bold=True, fg=colour)
            click.echo("".join(f"  {line}\n" for line in lines))
    subject = printable(str(loaded.file or "The default configuration"))
    if loaded.errors:
        click.echo(f"{subject} cannot be used as it is.")
    else:
        click.echo(f"{subject} has no errors. The store and the ports were not tried.")


def _shown(settings: Settings, everything: bool) -> dict[str, Any]:
    shown = describe(settings)
    broker = shown["broker"]
    if not everything:
        usual = describe(Settings())["broker"]
        policy = usual["default_policy"]
        broker["policies"] = [_changed(entry, policy) for entry in broker["policies"]]
        for name in ("limits", "default_policy"):
            broker[name] = _changed(broker[name], usual[name])
    return shown


def _changed(values: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _changed(value, usual[name]) if isinstance(value, dict) else value
        for name, value in values.items()
        if name not in usual or value != usual[name]
    }


def _lines(values: dict[str, Any], indent: str) -> Iterator[str]:
    for name, value in values.items():
        if value in ([], {}):
            continue
        if isinstance(value, dict):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list) and isinstance(value[0], dict):
            yield f"{indent}{name}:"
            for member in value:
                first, *rest = list(_lines(member, indent + "    ")) or ["(empty)"]
                yield f"{indent}  - {first.lstrip()}"
                yield from rest
        else:
            yield f"{indent}{name}: {_scalar(name, value)}"


def _scalar(name: str, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if name.endswith("_bytes"):
        return units.show_size(value)
    return units.show_duration(value) if name.endswith("_ms") else str(value)
