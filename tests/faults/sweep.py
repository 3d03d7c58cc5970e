"""Damage each file of a small store at many places, one at a time, and do what an operator would.

That is to check it, start it, drain it and, if the broker refuses or stops, salvage it. Each
confirmed message must then have come intact, or be accounted for by a reported loss.
"""

import asyncio
import logging
import random
import re
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from unittest import mock

from mantou.core.model.address import queue, topic
from mantou.core.model.content import Long
from mantou.core.model.errors import StoreError, UnknownTransaction
from mantou.core.model.settings import Limits
from mantou.core.persistence.loss import NOTE_PREFIX, Loss
from mantou.core.persistence.storage import NoteRecord
from mantou.core.sessions.xa import Xid
from mantou.store.check import check_folder
from mantou.store.embedded import storefile
from mantou.store.embedded.disk import SECTOR_BYTES, Disk
from mantou.store.embedded.store import EmbeddedStore
from mantou.store.salvage import salvage
from mantou.store.system.worker import InlineWorker
from mantou.wire.encodings import Encodings
from tests.core.harness import START_MS, Harness

XID = Xid(1, b"global", b"branch")
DELAY_MS = 5_000
_SENT = re.compile(
    r"(order|news) (old|large|folded|recent) \d+ \.*|(fresh |stale )?bun|job [12]|prepared"
)
# Where messages are owed, and how to ask for them.
PLACES = {
    "orders": (queue("orders"), {}),
    "jobs": (queue("jobs"), {}),
    "letters": (queue("ActiveMQ.DLQ"), {}),
    "away": (topic("news.*"), {"name": "away"}),
    "behind": (topic("news.tea"), {"name": "behind"}),
    "picky": (topic("news.tea"), {"name": "picky", "selector": "odd = true"}),
}


class _SmallDisk(Disk):
    commit_log_bytes = 64 * SECTOR_BYTES


class _Store(EmbeddedStore):
    is_stalled = False

    def resume(self):
        pass


def _core_on(data):
    core = Harness()
    core.random = random.Random(data.name)
    core.store = _Store(data, disk=_SmallDisk(), worker=InlineWorker(), random=core.random)
    return core


def _files(data):
    """SQLite's `-shm` is an index that any reader builds afresh."""
    return {file.name: file.read_bytes() for file in sorted(data.glob("mantou.db*"))}


async def _fill(data):
    """Return the files as after a kill and after a stop, and the texts owed at each place."""
    owed = {place: [] for place in PLACES}
    core = await _core_on(data).start()

    async def send(name, count, size=0):
        producer = core.connect()
        for number in range(count):
            order, news = (
                f"{kind} {name} {number} ".ljust(size, ".") for kind in ("order", "news")
            )
            await producer.send(queue("orders"), order, stomp=number % 3 == 0)
            await producer.send(topic("news.tea"), news, properties={"odd": number % 2 == 1})
            owed["orders"].append(order)
            for place in ["away", "behind", "picky"][: 2 + number % 2]:
                owed[place].append(news)

    async def finish(place, which):
        connection = core.connect("me")
        receiver = await connection.subscribe(PLACES[place][0], **PLACES[place][1])
        finished = receiver.take()[which]
        await receiver.ack(*finished)
        await connection.close()
        for delivery in finished:
            owed[place].remove(delivery.text)

    for place in PLACES:
        await finish(place, slice(0))
    await send("old", 30)
    await send("large", 1, size=10_000)
    await core.connect().send(topic("news.buns"), "bun")
    await core.connect().send(topic("news.buns"), "stale bun", ttl_ms=100)
    await core.connect().send(topic("news.buns"), "fresh bun")
    owed["away"] += ["bun", "fresh bun"]
    owed["letters"].append("stale bun")
    later = {"AMQ_SCHEDULED_DELAY": Long(DELAY_MS)}
    await core.connect().send(queue("jobs"), "job 1", "job 2", properties=later)
    client = core.connect()
    core.broker.branches.begin(client.client, XID)
    branch = core.broker.branches.active(client.client, XID)
    await client.send(queue("jobs"), "prepared", transaction=branch)
    await core.ask(partial(core.broker.branches.prepare, client.client, XID))
    owed["jobs"] += ["job 1", "job 2", "prepared"]
    await finish("orders", slice(0, 20, 2))
    await core.advance(2_000)
    await core.restart()
    await send("folded", 5)
    await finish("behind", slice(8))
    await core.advance(1_000)
    await send("recent", 4)
    killed = _files(data)
    await core.stop()
    return {"killed": killed, "stopped": _files(data)}, owed


def _harms(content, places, seed):
    """Yield a description and what is left, which is None if the file is gone."""
    yield "removed", None
    yield "emptied", b""
    yield "zeroed", bytes(len(content))
    yield "overwritten", random.Random(seed).randbytes(len(content))
    for number in range(places):
        # SQLite's own random numbers differ from run to run, and must not shift the other cases.
        chance = random.Random(f"{seed} {number}")
        kind, at = chance.randrange(10), chance.randrange(len(content))
        while content[at] in b"\0.":  # Most of a file is padding.
            at = chance.randrange(len(content))
        page = at - at % SECTOR_BYTES
        if kind == 0:
            yield f"cut at {at}", content[:at]
        elif kind == 1:
            yield f"sector at {page} zeroed", _replace(content, page, bytes(SECTOR_BYTES))
        elif kind == 2:
            yield f"16 bytes at {at} overwritten", _replace(content, at, chance.randbytes(16))
        else:
            # The first bytes of a page say where the rest is.
            at = min(page + chance.randrange(24), len(content) - 1) if kind < 5 else at
            bit = chance.randrange(8)
            yield f"bit {bit} at {at}", _replace(content, at, bytes([content[at] ^ 1 << bit]))


def _replace(content, at, new):
    return (content[:at] + new + content[at + len(new) :])[: len(content)]


async def _drain(data, got):
    """Add what comes to `got`. Return the reported losses, or None if the broker did not go on."""
    core = _core_on(data)
    try:
        await core.start()
        with suppress(UnknownTransaction):
            commit = partial(core.broker.branches.commit, one_phase=False)
            await core.ask(partial(commit, core.connect().client, XID))
        await core.advance(2 * DELAY_MS)
        for place, (address, options) in PLACES.items():
            connection = core.connect("me")
            receiver = await connection.subscribe(address, on_delivery=got[place].append, **options)
            await receiver.drain()
            await connection.close()
        await core.connect().send(queue("afterwards"), data.name)
        await core.advance(2_000)
        assert data.name in await core.texts(queue("afterwards")), "A new message did not come."
        records = await core.broker.commits.call(core.store.load)
    except StoreError:
        return None
    finally:
        if core.broker is not None:
            await core.broker.stop(flush=False)
        if core._failure is not None:
            await asyncio.gather(core._failure, return_exceptions=True)
        await core.store.release()
    notes = (each for each in records if isinstance(each, NoteRecord))
    return [Loss.of(note) for note in notes if note.name.startswith(NOTE_PREFIX)]


async def _recover(data, owed):
    """Return how it ended, and how many messages that cost."""
    before = _files(data)
    try:
        is_noticed = bool(check_folder(data).problems)
    except StoreError:
        is_noticed = True
    got = {place: [] for place in PLACES}
    losses, outcome = await _drain(data, got), "served"
    if losses is None:
        assert is_noticed, "The broker did not go on, and the check had found nothing."
        outcome = "refused" if _is_untouched(data, before) else "stopped"
        assert outcome == "refused" or (data / "mantou.db-damaged").exists(), "Files were changed."
        before, limits = _files(data), Limits()
        salvage(data, new := data.with_name("new"), Encodings(limits), limits, START_MS)
        assert _files(data) == before, "The salvage changed its source."
        losses = await _drain(data := new, got)
        assert losses is not None, "The broker does not serve from what was salvaged."
    findings = check_folder(data)
    if findings.problems:  # A large store can serve on with damage that no read has met.
        assert is_noticed and outcome == "served", findings.problems
    else:
        assert findings.losses == losses, "The check does not list the losses."
    missing = set()
    for place in PLACES:
        missing.update(_judge(place, got[place], owed[place], may_repeat=outcome != "served"))
    if missing:
        assert is_noticed, f"The check found nothing, and {len(missing)} are lost."
        counts = [loss.messages for loss in losses]
        assert None in counts or sum(counts) >= len(missing), f"{len(missing)} lost: {losses}"
    return outcome, len(missing)


def _judge(place, deliveries, owed, *, may_repeat):
    """Return the texts that did not come."""
    came = {}
    for delivery in deliveries:
        text = delivery.text
        if text in came or text not in owed:
            assert may_repeat and _SENT.fullmatch(text), f"{text[:30]!r} is not owed to {place}."
            assert delivery.redeliveries, f"{text[:30]!r} is an unmarked repeat."
        else:
            came[text] = None
    if place != "jobs":
        assert list(came) == [text for text in owed if text in came], f"Disorder at {place}."
    return [text for text in owed if text not in came]


def _is_untouched(data, before):
    return {**_files(data), "mantou.db-shm": None} == {**before, "mantou.db-shm": None}


@dataclass
class Report:
    outcomes: Counter = field(default_factory=Counter)  # by file, damage, outcome and loss
    problems: list = field(default_factory=list)

    def __str__(self):
        lines = [f"{count:6,}  {', '.join(key)}" for key, count in sorted(self.outcomes.items())]
        total = f"{self.outcomes.total() + len(self.problems):,} cases, {len(self.problems)} failed"
        return "\n".join([*lines, *self.problems, total])


async def run(folder, *, places, seed):
    """`places` are tried in each file, of a killed store and of a stopped one."""
    states, owed = await _fill(folder / "sound")
    report, chance = Report(), random.Random(seed)
    logging.disable()
    try:
        for state, files in states.items():
            for name, content in files.items():
                few = len(content) < SECTOR_BYTES or name.endswith("-shm")
                for harm, left in _harms(
                    content, places // 10 if few else places, f"{seed} {state}"
                ):
                    is_large = chance.random() < 0.5
                    try:
                        outcome, lost = await _try(folder, {**files, name: left}, owed, is_large)
                    except Exception as error:
                        case = f"{state}, {name}, {harm}{', as if large' * is_large}"
                        report.problems.append(f"{case}: {error!r}")
                    else:
                        cost = ["nothing lost", "one lost", "more lost"][min(lost, 2)]
                        kind = "a flipped bit" if harm.startswith("bit") else "worse"
                        report.outcomes[name, kind, outcome, cost] += 1
    finally:
        logging.disable(logging.NOTSET)
    return report


async def _try(folder, files, owed, is_large):
    """The start of a large store looks at less, and leaves the rest to the running broker."""
    shutil.rmtree(folder / "case", ignore_errors=True)
    (data := folder / "case" / "data").mkdir(parents=True)
    for name, content in files.items():
        if content is not None:
            (data / name).write_bytes(content)
    with mock.patch.object(storefile, "_WHOLE_INSPECTION_BYTES", 0 if is_large else 2**40):
        return await _recover(data, owed)
