"""Ways to make a broker misbehave, patched in from outside. The product has no switch for them.

python -m tests.faults.sabotage confirm_before_commit serve ...
"""

import asyncio
import os
import signal
import sys

from mantou.cli import main
from mantou.core.broker import Broker
from mantou.core.mqtt.exchanges import Exchanges
from mantou.core.persistence.group_commit import GroupCommit
from mantou.store.embedded.store import EmbeddedStore
from mantou.store.embedded.storefile import StoreFile
from mantou.store.sql.garbage import Garbage


def confirm_before_commit(delay_s=0.02):
    """Answer as soon as a change is staged, on a disk that takes that long to store a message."""
    submit, commit = GroupCommit.submit, EmbeddedStore.commit

    def submit_and_confirm(commits, change):
        done, change.done = change.done, lambda error: None
        submit(commits, change)
        done(None)

    async def commit_slowly(store, batch):
        await asyncio.sleep(delay_s if batch.messages else 0.02)
        await commit(store, batch)

    GroupCommit.submit, EmbeddedStore.commit = submit_and_confirm, commit_slowly


def commit_without_sync():
    """This survives every kill -9, and only a power loss would show it."""
    open_file = StoreFile.open

    def open_unsynced(file):
        committer = open_file(file)
        committer.connection.rows("PRAGMA synchronous = NORMAL")
        return committer

    StoreFile.open = open_unsynced
    os.fdatasync = lambda descriptor: None


def forget_packet_ids():
    """Store a message that comes with QoS 2, and not the ID by which its repeat is known."""
    Exchanges._write = lambda exchanges, packet_id, batch: None


def die_in_recovery(delay_s):
    """Die that long after the data folder is first touched, or after a database's lease is won."""

    def with_fuse(original):
        async def lit(*arguments, **options):
            _die_after(delay_s)
            return await original(*arguments, **options)

        return lit

    EmbeddedStore.acquire = with_fuse(EmbeddedStore.acquire)
    Broker.start = with_fuse(Broker.start)


def die_in_clean_up(delay_s):
    """Die that long after the store has picked some messages to delete."""
    find = Garbage.find

    def find_and_light_fuse(garbage):
        if found := (yield from find(garbage)):
            _die_after(delay_s)
        return found

    Garbage.find = find_and_light_fuse


def _die_after(delay_s):
    # Unhandled, SIGALRM ends a process just as SIGKILL does, and the kernel times it far more
    # finely than another process could.
    if not signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.setitimer(signal.ITIMER_REAL, delay_s)


def command(name):
    """What to run in place of `mantou`, from the root of the checkout."""
    return sys.executable, "-m", __spec__.name, name


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    main(sys.argv[2:])
