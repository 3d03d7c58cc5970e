"""Take a message out of a backlog for an operator, in the commit that stores what replaces it.

Invariant: from staging to that commit the message is MOVING, so no consumer gets it, and a
failed commit puts it back in its place.

A subscription is a position, and cannot skip one message of a topic. So those that stay, ahead of
one that is taken, go to its private log in their order, each in a commit of the same kind.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from mantou.core.destinations import backlog, lineage
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.errors import BrokerError, Done, IllegalState
from mantou.core.model.message import RETRIED, Exposure
from mantou.core.persistence.group_commit import Change, Settler
from mantou.core.persistence.log import Message, MessageRef
from mantou.core.persistence.states import State
from mantou.core.persistence.store_loop import Saveable
from mantou.core.publishing.publisher import Publisher


class QueueTaker:
    def __init__(self, publisher: Publisher, queue: Queue) -> None:
        self._publisher = publisher
        self._queue = queue

    def turn(self) -> AbstractContextManager[None]:
        return nullcontext()

    def check(self) -> None:
        pass

    def is_in_flight(self, message: Message) -> bool:
        return self._queue.is_in_flight(message.ref)

    def claims(self, message: Message) -> bool:
        return True

    def take(self, message: Message, sends: list[Message], done: Done) -> None:
        """Raises if there is no room."""
        group, refs = self._queue.group, [message.ref]
        check_room(self._publisher, sends, is_move=True)
        group.unpark([message.ref])
        if group.state(message.ref) is State.RESERVED:
            group.recall_reserved()  # Its neighbours are often wanted next.
        group.take(message, State.MOVING)
        finished = _or_undo(done, partial(group.release, refs, Exposure.UNSEEN))
        self._publisher.stage(Change(finished, sends, ((group, refs),), flush=True, is_move=True))

    def keep(self, message: Message, done: Done) -> None:
        done(None)


class SubscriptionTaker:
    """It must be shown every pending message in the order of delivery."""

    def __init__(self, publisher: Publisher, subscription: Subscription) -> None:
        self._publisher = publisher
        self._subscription = subscription
        self._replay_id = subscription.replay_id

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One at a time: another would pass what this one may yet put back."""
        subscription = self._subscription
        self.check()
        if subscription.is_being_moved:
            raise IllegalState(f"Another move from the {subscription} is running. Let it end.")
        subscription.is_being_moved = True
        try:
            yield
        finally:
            subscription.is_being_moved = False

    def check(self) -> None:
        """Call it after each await."""
        subscription = self._subscription
        if subscription.is_connected:
            raise IllegalState(
                f"The {subscription} has a consumer. Stop that program first, or copy instead."
            )
        if subscription.deleted or subscription.replay_id != self._replay_id:
            raise IllegalState(f"The {subscription} was deleted, rewound or skipped meanwhile.")

    def is_in_flight(self, message: Message) -> bool:
        acks, seq = self._subscription.acks(message.log), message.seq
        return seq in message.log.held or acks.is_in_flight(seq)

    def claims(self, message: Message) -> bool:
        """False if it is finished, or has expired. The sweep may be at work on such a one."""
        subscription = self._subscription
        if not subscription.acks(message.log).is_pending(message.seq):
            return False
        if not 0 < message.due_ms <= subscription.commits.clock.now_ms():
            return True
        if not message.log.is_private:
            subscription.pass_expired(self._reach(message))
        return False

    def take(self, message: Message, sends: list[Message], done: Done) -> None:
        """Raises if there is no room. Others may still hold the message, so this frees none."""
        subscription, log = self._subscription, message.log
        check_room(self._publisher, sends, is_move=False)
        if not log.is_private or message.seq in subscription.acks(log).unfinished:
            self._stage(subscription.group, message, sends, done)
            return
        log.held[message.seq] = State.MOVING
        cutter = _Cutter(subscription)
        finished = _or_undo(done, partial(cutter.put_back, message))
        settled = ((cutter, [message.ref]),)
        self._publisher.stage(Change(finished, sends, settled, flush=True))

    def keep(self, message: Message, done: Done) -> None:
        """Raises if there is no room."""
        subscription = self._subscription
        if message.log.is_private:
            done(None)
            return
        count = backlog.redeliveries(subscription, message)
        content = replace(message.content, redeliveries=count, lineage=lineage.of(message))
        sends = [self._publisher.place_in(subscription, content)]
        sends[0].flags |= RETRIED  # so that an earlier count still takes it in
        check_room(self._publisher, sends, is_move=False)
        self._stage(_Uncounted(subscription), message, sends, done)

    def _stage(self, settler: Settler, message: Message, sends: list[Message], done: Done) -> None:
        subscription, refs = self._subscription, [self._reach(message)]
        finished = _or_undo(done, partial(subscription.group.release, refs, Exposure.UNSEEN))
        change = Change(finished, sends, ((settler, refs),), flush=True)
        self._publisher.stage(change)

    def _reach(self, message: Message) -> MessageRef:
        """Make it MOVING, with the position at it or beyond, as after a delivery."""
        group, acks = self._subscription.group, self._subscription.acks(message.log)
        if (ref := group.reclaim(message.ref)) is not None:
            acks.change(ref, State.MOVING)
            return ref
        acks.take(message.ref, State.MOVING)
        acks.start, acks.may_skip = message.ref, True
        return message.ref


class _Uncounted:
    """Finishes a topic's message that goes on waiting in the private log."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        return self._subscription.group.stage_removal(ref)

    def settle(self, refs: list[MessageRef]) -> None:
        for ref in refs:
            if (acks := self._subscription.acks_if_any(ref.log)) is not None:
                acks.finish([ref])


class _Cutter:
    """Deletes a message that the subscription has yet to reach from its private log."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        return ref.log.stage_removal(ref)

    def settle(self, refs: list[MessageRef]) -> None:
        subscription = self._subscription
        for ref in refs:
            ref.log.held.pop(ref.seq, None)
            ref.log.cut_out(ref)
            subscription.count_dequeued(1)
            self._recount(ref)

    def put_back(self, message: Message) -> None:
        message.log.held.pop(message.seq, None)
        self._recount(message.ref)
        group = self._subscription.group
        if message.due_ms:
            group.sweep.watch(message.log, message.due_ms)
        group.rewind([message.ref])  # A new consumer may have read past it.

    def _recount(self, ref: MessageRef) -> None:
        """The backlog counter passes over what is held."""
        if (acks := self._subscription.acks_if_any(ref.log)) is not None:
            acks.tally = None


def check_room(publisher: Publisher, sends: list[Message], *, is_move: bool) -> None:
    if (shortage := publisher.shortage(sends, is_move=is_move)) is not None:
        raise shortage.error()


def _or_undo(done: Done, undo: Callable[[], None]) -> Done:
    def finished(error: BrokerError | None) -> None:
        if error is not None:
            undo()
        done(error)

    return finished
