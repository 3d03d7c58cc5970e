"""Write the list of intended differences into docs/compatibility.md."""

from tests.differential.intended import SECTIONS
from tests.support.cache import ROOT

PAGE = ROOT / "docs" / "compatibility.md"
_START = "<!-- Made by `python -m tests.differential.page`, from tests/differential/intended/. -->"
_END = "<!-- End of what is made. -->"


def updated(text):
    before, rest = text.split(_START)
    lines = []
    for title, differences in SECTIONS.items():
        lines += ["", f"### {title}", "", "| When | ActiveMQ | Mantou | Why |", "|---|---|---|---|"]
        lines += [f"| {d.when} | {d.activemq} | {d.mantou} | {d.why} |" for d in differences]
    return "\n".join([before + _START, *lines, "", _END + rest.split(_END)[1]])


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
