"""Run `mantou migrate`, and kill a process with SIGKILL at an exact moment of it.

Arguments: the process ID (0 for this one), "stored" or "acknowledged", a name that the batch's
destination has, and then the command's own. It strikes at that destination's second batch.
"""

import os
import signal
import sys

from mantou.cli import main
from mantou.transfer.source import Feed

victim, moment, name, *arguments = sys.argv[1:]
acknowledge = Feed.acknowledge
batches = 0


async def acknowledge_and_strike(feed, batch):
    global batches
    batches += batch[0].destination.name == name
    due = batches == 2 and batch[0].destination.name == name
    if due and moment == "stored":
        os.kill(int(victim) or os.getpid(), signal.SIGKILL)
    await acknowledge(feed, batch)
    if due and moment == "acknowledged":
        os.kill(int(victim) or os.getpid(), signal.SIGKILL)


Feed.acknowledge = acknowledge_and_strike
main(["migrate", *arguments])
