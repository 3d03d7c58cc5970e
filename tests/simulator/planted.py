"""Bugs to plant in the broker, each of another kind, to show that the simulator can fail."""

from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import patch

from mantou.core.delivery.affinity import Affinity
from mantou.core.destinations import subscriptions
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.queue import Queue
from mantou.core.operations.taking import QueueTaker
from mantou.core.persistence import pages
from mantou.core.persistence.ack_state import AckState
from mantou.core.persistence.group_commit import Change, GroupCommit
from mantou.core.persistence.position_acks import PositionAckState
from mantou.core.persistence.reader import Cursor
from mantou.core.persistence.states import State
from mantou.core.sessions.sender import Sender
from mantou.store.embedded import commitlog


class Bug(NamedTuple):
    plant: Callable  # returns a context, inside which the broker has it
    complaint: str  # a pattern for what the simulator has to say
    first_seed: int = 0  # of the search, for one that few seeds show


def _confirm_before_sync():
    """Each entry of the commit log is synced only before the next is written."""
    append = commitlog.CommitLog.append

    def append_without_sync(log, *arguments):
        file = log._file
        try:
            file.sync()
        except OSError as error:
            raise commitlog.SyncFailed(error.strerror) from error
        with patch.object(file, "sync", lambda: None):
            return append(log, *arguments)

    return patch.object(commitlog.CommitLog, "append", append_without_sync)


def _overlook_staged_sends():
    def is_used(destination):
        consumers = (each.spec.address for each in destination.consumers)
        return destination.count > 0 or destination.address in consumers

    return patch.object(Destination, "is_used", property(is_used))


def _flush_without_acks():
    return patch.object(GroupCommit, "flush", lambda commits, done: commits.submit(Change(done)))


def _commit_sends_before_acks():
    submit = Sender.submit

    def submit_in_two(sender, change):
        if not (change.messages and change.settled):
            return submit(sender, change)
        acks = Change(change.done, (), change.settled, change.writes)
        sends = Change(lambda e: acks.done(e) if e else submit(sender, acks), change.messages)
        return submit(sender, sends)

    return patch.object(Sender, "submit", submit_in_two)


def _forget_the_dispatch_mark():
    def redeliveries(acks, ref):
        return acks.deliveries.get(ref.seq, 0)

    return patch.object(AckState, "redeliveries", redeliveries)


def _count_waiting_groups_as_in_flight():
    def in_flight(queue):
        return sum(log.is_taken(seq) for log in queue.logs.values() for seq in log.held)

    return patch.object(Queue, "in_flight", property(in_flight))


def _move_in_two_commits():
    def take(taker, message, sends, done):
        group, stage = taker._queue.group, taker._publisher.stage
        settled = ((group, [message.ref]),)
        group.take(message, State.MOVING)
        stage(Change(lambda error: stage(Change(done, sends)), (), settled, flush=True))

    return patch.object(QueueTaker, "take", take)


def _take_back_from_every_member():
    reread = PositionAckState.reread

    def reread_all(acks, reader, earliest):
        for ref in acks.unfinished.values() if acks.owner.is_shared else ():
            if acks.state(ref) is State.IN_FLIGHT:
                acks.change(ref, State.READY)
        reread(acks, reader, earliest)

    return patch.object(PositionAckState, "reread", reread_all)


def _store_only_the_furthest_ack():
    put = PositionAckState._put
    return patch.object(
        PositionAckState, "_put", lambda acks, seq: acks.owner.is_shared or put(acks, seq)
    )


def _guard_only_members():
    check = subscriptions._check_nothing_is_at_stake
    return patch.object(
        subscriptions, "_check_nothing_is_at_stake", lambda each: each.is_connected and check(each)
    )


BUGS = {
    "a confirmation before its sync": Bug(_confirm_before_sync, "is lost|nothing is damaged"),
    "a checksum that is not checked": Bug(
        lambda: patch.object(pages, "is_payload_sound", lambda *row: True), "is not intact"
    ),
    "the collection of an idle queue with a staged send": Bug(
        _overlook_staged_sends, r"q\.idle is lost|has room for .*q\.idle", 58
    ),
    "a confirmed ack that is not stored": Bug(_flush_without_acks, "which it is not owed"),
    "a commit in two batches": Bug(_commit_sends_before_acks, "the commit of .* but not by"),
    "a repeat that is not marked": Bug(_forget_the_dispatch_mark, "is not marked"),
    "logs that are merged out of order": Bug(
        lambda: patch.object(Cursor, "lowest_seq", lambda cursor: 0), "overtook"
    ),
    "a group that changes hands when it is idle": Bug(
        lambda: patch.object(Affinity, "_must_move", lambda _, group: not group.outstanding),
        "is for program",
    ),
    "a move in two commits": Bug(_move_in_two_commits, "the move of .* but not by|is lost", 37),
    "a return that takes back what other members have": Bug(
        _take_back_from_every_member, "of shared subscription .* came again while in flight"
    ),
    "a member's ack that covers what others have": Bug(
        _store_only_the_furthest_ack, "of shared subscription .* is lost"
    ),
    "a typo that deletes a backlog": Bug(_guard_only_members, "another definition has cost"),
    "a wrong figure": Bug(_count_waiting_groups_as_in_flight, "shows in_flight"),
    "a send that waits for ever": Bug(
        lambda: patch.object(Sender, "_retry", lambda sender: None), "no answer comes", 94
    ),
}
