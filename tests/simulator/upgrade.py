"""Begin a run on a store of an earlier format, which has to keep all that it held."""

import gzip
import tarfile
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

from mantou.core.model.address import QUARANTINE
from mantou.store.sql import schema
from tests.core.harness import FakeClock
from tests.simulator.history import History
from tests.simulator.machine import Machine
from tests.simulator.plan import DEAD_LETTERS, QUEUES, TICKS, Plan

_FIXTURES = Path(__file__).parents[1] / "faults" / "formats"


def lay_out(folder, world):
    """Fill the folder, and return what it holds."""
    version = world.random.randrange(1, schema.current_version())
    name = f"{version}.{world.random.choice(['db.gz', 'killed.tar.gz'])}"
    world.history.note(f"the store is {name}")
    _unpack(name, folder)
    return _contents_of(name)


def check(shown, inherited, history):
    history.count("upgraded store checked")
    history.require(_not_ours(shown) == inherited, "the upgrade has changed what the store held")


def _unpack(name, folder):
    for file, contents in _files_of(name).items():
        (folder / file).write_bytes(contents)


@cache
def _files_of(name):
    if name.endswith(".db.gz"):
        return {"mantou.db": gzip.decompress((_FIXTURES / name).read_bytes())}
    with tarfile.open(_FIXTURES / name) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


@cache
def _contents_of(name):
    """As an upgrade with no faults shows it. test_stored_formats.py checks that this is right."""
    with tempfile.TemporaryDirectory() as parent:
        (folder := Path(parent).resolve() / "data").mkdir()
        _unpack(name, folder)
        clock, random = FakeClock(), Random(0)
        machine = Machine(folder, Plan(random), clock, random, History(clock))
        with machine.running():
            machine.start(iter([]))
            return _not_ours(machine.look())


def _as_stored(message):
    """A will becomes a message at the start, which gives it its number, its ID and its times."""
    if not message.destination.startswith("topic://wills."):
        return message
    return replace(message, seq=0, id="", stored_ms=0, timestamp_ms=0, size_bytes=0)


def _not_ours(shown):
    ours = [*QUEUES, DEAD_LETTERS, TICKS, QUARANTINE]
    queues = {a: (v.paused, found) for a, (v, found) in shown.queues.items() if a not in ours}
    durables = {
        name: [_as_stored(each) for each in found]
        for name, (_, found) in shown.subscriptions.items()
        if name[:3] != "sim"
    }
    scheduled = [v for v in shown.scheduled if type(v.properties.get("number")) is not str]
    return queues, durables, scheduled, shown.other_branches
