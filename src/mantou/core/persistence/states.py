"""What a consumer group knows of one message, and what can become of it.

A message is *staged* until its batch commits, and no group knows of it before. A state ends in GONE
only in the commit that stores what replaces the message, or by an acknowledgement. A ready message
has no entry in memory, unless a subscription's position has passed it.

                 purge    pause      delete   keeps its destination in use
    READY        gone     waits      gone     yes
    RESERVED     gone     waits      gone     yes
    DELAYED      gone     runs on    gone     yes
    all others   gone, and their holder's answer is then ignored
"""

from enum import Enum
from typing import Final


class State(Enum):
    READY = "The next consumer with credit that wants it gets it."
    RESERVED = "It waits for the owner of its message group, or for one that has not declined it."
    IN_FLIGHT = "A consumer has it."
    CLAIMED = "A transaction has acknowledged it, and has yet to end."
    MOVING = "It is being dead-lettered, rescheduled or moved by an operator."
    DELAYED = "It could not be moved, and is ready again after a while."
    GONE = "It is finished or hidden, though the store may still have its row."

    __hash__ = object.__hash__  # An enum's own is written in Python.


NEXT: Final = {
    # A CLAIMED message comes from READY only at a start, for a prepared transaction.
    State.READY: (State.IN_FLIGHT, State.RESERVED, State.CLAIMED, State.MOVING, State.GONE),
    State.RESERVED: (State.IN_FLIGHT, State.READY, State.MOVING),
    State.IN_FLIGHT: (State.GONE, State.CLAIMED, State.READY, State.MOVING),
    State.CLAIMED: (State.GONE, State.IN_FLIGHT, State.READY),
    State.MOVING: (State.GONE, State.READY, State.DELAYED, State.MOVING),
    State.DELAYED: (State.READY, State.MOVING, State.GONE),
    State.GONE: (),
}
# What an operator is shown as in flight, and may not take.
HELD_BY_OTHERS: Final = (State.IN_FLIGHT, State.CLAIMED, State.MOVING)
