"""Write the tables and charts: beside the raw results, or into a page of the manual."""

import importlib.util
import re

import click

from benchmarks import tables

START, END = "<!-- results -->", "<!-- end of results -->"
_BETWEEN_MARKERS = re.compile(f"(?<={START}).*(?={END})", re.DOTALL)


def check_page(page):
    if not _BETWEEN_MARKERS.search(page.read_text(encoding="utf-8")):
        raise click.BadParameter(f"{page} needs the lines {START} and {END}, in this order.")


def write(results, folder):
    """Write results.md and the charts into `folder`, and return the text."""
    text = _markdown(results, folder, folder, with_targets=True)
    (folder / "results.md").write_text(text, encoding="utf-8")
    return text


def update(results, page):
    """Replace what stands between the page's markers. The charts go into images/ beside it."""
    text = _markdown(results, page.parent, page.parent / "images", with_targets=False)
    whole = _BETWEEN_MARKERS.sub(lambda _: f"\n\n{text}\n", page.read_text(encoding="utf-8"))
    page.write_text(whole, encoding="utf-8")


def _markdown(results, page_folder, chart_folder, *, with_targets):
    drawn = _draw(results, chart_folder)
    links = {name: path.relative_to(page_folder).as_posix() for name, path in drawn.items()}
    return tables.markdown(results, links, with_targets=with_targets)


def _draw(results, folder):
    if not importlib.util.find_spec("matplotlib"):
        click.echo("For charts: uv run --group benchmarks python -m benchmarks -r 0", err=True)
        return {}
    from benchmarks import charts

    folder.mkdir(exist_ok=True)
    return charts.draw(results, folder)
