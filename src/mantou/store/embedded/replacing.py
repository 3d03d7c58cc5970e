"""The shell command that puts a copy where the broker's usual command finds it."""

import shlex
from itertools import count
from pathlib import Path


def command(data: Path, copy: Path, *, keep: bool) -> str:
    """The data folder moves aside. With `keep`, the copy also stays where it is."""
    data, copy = data.resolve(), copy.resolve()
    owner = data.stat()
    is_anothers = any(each.stat().st_uid != owner.st_uid for each in (copy, *copy.glob("*.db")))
    # Into a folder that an earlier restore has left, `mv` would move this one.
    asides = (Path(f"{data}.old{number or ''}") for number in count())
    aside = next(each for each in asides if not each.exists())
    if copy.is_relative_to(data):  # It moves aside with the rest.
        copy = aside / copy.relative_to(data)
    steps: list[list[object]] = [
        ["mv", data, aside],
        ["cp", "-a", copy, data] if keep else ["mv", copy, data],
    ]
    if is_anothers:
        steps.append(["chown", "-R", f"{owner.st_uid}:{owner.st_gid}", data])
    return " && ".join(shlex.join(map(str, step)) for step in steps)
