"""A small store with one of everything, ways to damage it, and what a broker gives of it."""

import shutil
from collections import Counter
from functools import partial
from typing import NamedTuple

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import Limits
from mantou.core.sessions.xa import Xid
from mantou.store.check import check_folder
from mantou.store.embedded.disk import Disk
from mantou.store.embedded.store import EmbeddedStore
from mantou.store.salvage import salvage
from mantou.store.system.worker import InlineWorker
from mantou.wire.encodings import Encodings
from tests.core.harness import START_MS, Harness
from tests.protocols.mqtt import device

ORDERS, BULK, NEWS, SPORT = queue("orders"), queue("bulk"), topic("news.all"), topic("news.sport")
OUTBOX, LATER = queue("outbox"), queue("later")
SUBSCRIPTIONS = {"slow": NEWS, "quick": NEWS, "wild": topic("news.>")}
XID = Xid(1, b"global", b"branch")


class SmallDisk(Disk):
    commit_log_bytes = 64 * 1024


def open_store(data):
    return EmbeddedStore(data, disk=SmallDisk(), worker=InlineWorker())


async def start(data):
    harness = Harness()
    harness.store = open_store(data)
    harness.store.is_stalled, harness.store.resume = False, lambda: None
    return await harness.start()


def texts(name, numbers, size=100):
    return [f"{name} {number} ".ljust(size, ".") for number in numbers]


async def take(harness, address, numbers, client_id=None, **options):
    connection = harness.connect(client_id)
    receiver = await connection.subscribe(address, **options)
    taken = receiver.take()
    await receiver.ack(*(taken[number] for number in numbers))
    await receiver.close(last_delivered=taken[max(numbers)].tag)
    await connection.close()


async def fill(folder, *, checkpoint=False):
    """Make the stores `stopped` and `killed`. The second has commits in both of its logs."""
    harness = await start(folder / "stopped")
    for name, address in SUBSCRIPTIONS.items():
        await harness.drain(address, name, name=name)
    sender = harness.connect()
    await sender.send(BULK, *texts("bulk", range(120)), *texts("large", range(2), 9_000))
    await sender.send(NEWS, *texts("news", range(30)), stomp=True)
    await harness.restart()
    sender = harness.connect()
    await take(harness, BULK, range(70))
    await sender.send(ORDERS, *texts("order", range(6)), stomp=True)
    await sender.send(SPORT, *texts("sport", range(3)))
    await sender.send(topic("weather"), "sunny", properties={"ActiveMQ.Retain": "true"}, stomp=True)
    await sender.send(LATER, "later", properties={"AMQ_SCHEDULED_DELAY": 60_000})
    await harness.advance(1_100)
    await take(harness, NEWS, [*range(20), 22], "quick", name="quick")
    branches = harness.broker.branches
    branches.begin(sender.client, XID)
    await sender.send(OUTBOX, "prepared", transaction=branches.get(XID), stomp=True)
    await harness.ask(lambda done: branches.prepare(sender.client, XID, done))
    await harness.advance(1_100)
    if checkpoint:  # The write-ahead log starts again, and keeps stale frames behind its end.
        harness.store._connection.checkpoint()
    await take(harness, ORDERS, [0, 3])
    await sender.send(ORDERS, *texts("order", range(6, 9)))
    await harness.advance(1_100)
    for text in texts("order", range(9, 12)):
        await sender.send(ORDERS, text, stomp=True)
    await sender.send(NEWS, *texts("news", [30]))
    shutil.copytree(folder / "stopped", folder / "killed", ignore=lambda *_: ["mantou.reserve"])
    await harness.stop()
    (folder / "stopped/mantou.reserve").unlink()
    wal = folder / "killed/mantou.db-wal"  # without the room that was only set aside
    frames = -(-len(wal.read_bytes().rstrip(b"\0")[32:]) // 4120)
    wal.write_bytes(wal.read_bytes()[: 32 + 4120 * frames])


OWED = {
    "queue://orders": texts("order", [1, 2, *range(4, 12)]),
    "queue://bulk": [*texts("bulk", range(70, 120)), *texts("large", range(2), 9_000)],
    "queue://outbox": ["prepared"],
    "queue://later": ["later"],
    "retained": ["sunny"],
    "slow": texts("news", range(31)),
    "quick": texts("news", [20, 21, *range(23, 31)]),
    "wild": [*texts("news", range(30)), *texts("sport", range(3)), *texts("news", [30])],
}


class Published(NamedTuple):
    text: str
    redeliveries: bool


async def drain_session(harness, client_id):
    client = await device.connect(harness, client_id, stays=True)
    packets = await client.drain()
    await client.disconnect()
    return [Published(each.payload.decode(errors="replace"), each.dup) for each in packets]


async def drain(data):
    """All that a broker delivers, by queue or subscription. Afterwards it must be empty."""
    harness = await start(data)
    try:
        broker, client = harness.broker, harness.connect().client
        for branch in list(broker.branches):
            await harness.ask(partial(broker.branches.commit, client, branch.xid, one_phase=False))
        await harness.leap(120_000)
        await harness.advance(1_100)
        found = {}
        for each in list(broker.subscriptions):
            if each.key.is_mqtt:
                if not each.is_shared:  # A group's messages come to its sessions.
                    found[each.client_id] = await drain_session(harness, each.client_id)
                continue
            if each.is_shared:
                name = each.key.queue_on(each.address)
                selector = each.selector and each.selector.text
                found[each.key.queue.name] = await harness.drain(name, selector=selector)
                continue
            found[each.name] = await harness.drain(
                each.address,
                each.client_id,
                name=each.name,
                selector=each.selector and each.selector.text,
                no_local=each.no_local,
            )
            assert each.pending() == (0, 0)
        for each in [each for each in broker.destinations if each.address.is_queue]:
            each.group.paused = False
            found[str(each.address)] = await harness.drain(each.address)
        found["retained"] = await harness.drain(topic("weather"), retroactive=True)
        await harness.advance(2_100)
        left = {each.address.name for each in broker.destinations if each.count or each.volume}
        assert left <= {"Mantou.Quarantine"}
    finally:
        await harness.stop()
    assert check_folder(data).problems == []
    return found


def run(data, target):
    return salvage(data, target, Encodings(Limits()), Limits(), START_MS)


async def outcome(data, target):
    """Salvage and drain. Check the rule, and return the report, and what is missing or repeated."""
    before = {file.name: file.read_bytes() for file in data.iterdir()}
    report = run(data, target)
    assert {file.name: file.read_bytes() for file in data.iterdir()} == before
    findings = check_folder(target)
    assert (findings.losses, findings.messages) == (report.losses, report.messages)
    assert len(findings.problems) == len(report.damaged), findings.problems
    found = await drain(target)
    missing, repeated = set(), set()
    for name, owed in OWED.items():
        given = Counter(delivery.text for delivery in found.get(name, ()))
        missing |= set(owed) - set(given)
        for delivery in found.get(name, ()):
            if isinstance(delivery.text, str) and delivery.text not in owed:
                assert delivery.redeliveries, f"{name} repeats {delivery.text} without a mark"
                repeated.add(delivery.text)
    counts = [each.messages for each in (*report.losses, *report.damaged)]
    assert None in counts or sum(counts) >= len(missing), (missing, report)
    return report, missing, repeated


def flip(path, position, bit=0):
    data = bytearray(path.read_bytes())
    data[position] ^= 1 << bit
    path.write_bytes(data)


def put(path, position, replacement):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(replacement[: path.stat().st_size - position])


def damage_at_random(data, random):
    """Return what was done, and to which file."""
    names = sorted(file.name for file in data.glob("mantou.db*"))
    path = data / random.choice(names + 4 * [name for name in names if name[-3:] in (".db", "wal")])
    content = path.read_bytes()
    at = random.choice([at for at, byte in enumerate(content) if byte])
    if random.random() < 0.3:  # among the heads of a page or a frame
        first, step = (32, 4120) if path.name.endswith("wal") else (0, 4096)
        at = min(max(0, at - (at - first) % step) + random.randrange(40), len(content) - 1)
    how = random.choice(["flip"] * 5 + ["zero", "zero", "overwrite", "overwrite", "cut"])
    length = random.choice([4, 16, 512, 4096, 20_000])
    if how == "flip":
        flip(path, at, random.randrange(8))
    elif how == "cut":
        path.write_bytes(content[:at])
    else:
        put(path, at, bytes(length) if how == "zero" else random.randbytes(length))
    return how, path.name, at, length
