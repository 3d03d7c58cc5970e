"""What became of each thing in a configuration."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class Verdict(Enum):
    HONOURED = "honoured"
    HARMLESS = "harmless"  # it has no meaning here, and nothing is lost
    NOTICE = "notice"  # it works, in another way than one might expect
    WARNING = "warning"  # it is skipped or unsafe, and the broker starts
    ERROR = "error"  # the broker does not start


@dataclass(frozen=True, slots=True)
class Location:
    file: Path
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Verdict
    text: str
    place: Location | None = None

    def __str__(self) -> str:
        return printable(f"{self.place}: {self.text}" if self.place else self.text)


class Report:
    def __init__(self) -> None:
        self._findings: dict[Finding, None] = {}
        self._lacks_value = False

    def add(self, verdict: Verdict, text: str, place: Location | None = None) -> None:
        self._findings[Finding(verdict, text, place)] = None

    def notice(self, text: str, place: Location | None = None) -> None:
        self.add(Verdict.NOTICE, text, place)

    def warn(self, text: str, place: Location | None = None) -> None:
        if not self._lacks_value:
            self.add(Verdict.WARNING, text, place)

    def refuse(self, text: str, place: Location | None = None) -> None:
        if not self._lacks_value:
            self.add(Verdict.ERROR, text, place)

    def lack(self, text: str, place: Location) -> None:
        """A value cannot be had. Later complaints may only follow from that, so they are left out.

        One that rests on no value, such as a typo, gets through by `add`.
        """
        self.add(Verdict.ERROR, text, place)
        self._lacks_value = True

    def findings(self, verdict: Verdict) -> list[Finding]:
        found = [finding for finding in self._findings if finding.verdict is verdict]
        return sorted(found, key=_reading_order)

    def names(self, verdict: Verdict) -> list[str]:
        """Each text once, without its places."""
        return list(dict.fromkeys(printable(found.text) for found in self.findings(verdict)))


def _reading_order(finding: Finding) -> tuple[bool, str, int]:
    place = finding.place
    return (False, str(place.file), place.line or 0) if place else (True, "", 0)


def printable(text: str) -> str:
    """Escape what a terminal or a log would act on."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def nearest(name: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    by_folded = {each.casefold(): each for each in valid}
    matches = get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, valid: Iterable[str], otherwise: str = "Remove it.") -> str:
    match = nearest(name, valid)
    return f"Did you mean {match}?" if match else otherwise
