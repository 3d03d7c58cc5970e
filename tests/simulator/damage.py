"""Flip a bit in what was synced, while the broker is down. It has to be delivered or reported."""

import re
import sqlite3
from contextlib import closing

from mantou.core.model.errors import StoreDamaged
from tests.simulator.disk import log_left_in_place
from tests.simulator.model import Message, State
from tests.simulator.plan import PLAIN
from tests.simulator.programs import Program

_TEXT = re.compile(rb"<message (\d+)>")


def spoil_a_payload(world):
    """The run goes on with no audit, so that anything may be the first to read the message."""
    world.audit()
    if +world.unanswered:
        return
    model, random = world.model, world.random
    debts = (debt for inbox in model.inboxes() for debt in inbox.debts.values())
    # A prepared branch hides what it has acknowledged from the quarantine, and from the audit.
    claimed = {debt.message.number for debt in debts if debt.state is State.CLAIMED}
    world.kill()
    path = world.machine.disk.folder / "mantou.db"
    with log_left_in_place(path), closing(sqlite3.connect(path)) as connection, connection:
        rows = [
            (seq, payload, found)
            for seq, payload in connection.execute("SELECT seq, payload FROM mantou_messages")
            if (found := _TEXT.search(payload))
            and b"mantouDamaged" not in payload  # a copy in the quarantine
            and int(found[1]) in world.messages.keys() - claimed - model.damaged
        ]
        if rows:
            seq, payload, found = random.choice(rows)
            at = random.randrange(*random.choice([found.span(), (0, len(payload))]))
            update = "UPDATE mantou_messages SET payload = ? WHERE seq = ?"
            connection.execute(update, (_flipped(payload, at, random), seq))
            model.damaged.add(int(found[1]))
            world.history.note(f"DAMAGE to byte {at} of a copy of #{int(found[1])}")
            world.history.count("fault: damaged payload")
    world.start(audits=False)


def spoil_the_commit_log(world):
    """Return whether the broker starts all the same, which an audit has then found to be right."""
    producer, random, folder = Program(world), world.random, world.machine.disk.folder
    messages = [Message(next(world.numbers), PLAIN, "red") for _ in range(random.randint(1, 3))]
    for message in messages:
        world.messages[message.number] = message
        producer.send(message)
        world.machine.settle()
    # A power cut here could hide the damage: see "One window remains" in docs/guarantees.md.
    world.kill()
    path, victim = folder / "mantou.db-commits", random.choice(messages)
    before = _files(folder)
    if (at := before.get(path.name, b"").find(victim.text.encode())) >= 0:
        path.write_bytes(_flipped(path.read_bytes(), at - random.randrange(100), random))
        world.history.note(f"DAMAGE to the commit log's entry of {victim}")
        world.machine.is_damaged, before = True, _files(folder)
    try:
        world.start(has_faults=False)
    except StoreDamaged:
        world.history.count("fault: damaged commit log")
        world.history.require(_files(folder) == before, "a refused start has changed the files")
        world.history.require(world.machine.check_store().problems, "store check finds nothing")
        return False
    return True


def _flipped(data, at, random):
    return data[:at] + bytes([data[at] ^ 1 << random.randrange(7)]) + data[at + 1 :]


def _files(folder):
    files = (path for path in folder.glob("mantou.db*") if not path.name.endswith("-shm"))
    return {path.name: path.read_bytes() for path in files}
