"""Take a message out of a backlog for an operator, in the commit that stores what replaces it.

Invariant: from staging to that commit the message is in flight, so no consumer gets it, and a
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
from mantou.core.persistence.group_commit import Change, Saveable, Settler
from mantou.core.persistence.log import Message, MessageRef


class QueueTaker:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._put_off = queue.broker.scheduler.put_off

    def turn(self) -> AbstractContextManager[None]:
        return nullcontext()

    def check(self) -> None:
        pass

    def is_in_flight(self, message: Message) -> bool:
        return self._queue.is_in_flight(message.ref) and message.seq not in self._put_off

    def claims(self, message: Message) -> bool:
        return True

    def take(self, message: Message, sends: list[Message], done: Done) -> None:
        """Raises if there is no room."""
        queue, refs = self._queue, [message.ref]
        check_room(queue, sends, is_move=True)
        self._put_off.discard(message.seq)
        queue.recall(message.ref)
        queue.take(message.ref)
        finished = _or_undo(done, partial(queue.release, refs, Exposure.UNSEEN))
        queue.broker.publisher.stage(
            Change(finished, sends, ((queue, refs),), flush=True, is_move=True)
        )

    def keep(self, message: Message, done: Done) -> None:
        done(None)


class SubscriptionTaker:
    """It must be shown every pending message in the order of delivery."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription
        self._replay_id = subscription.replay_id

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One at a time: another would pass what this one may yet put back."""
        subscription, busy = self._subscription, self._subscription.broker.subscriptions.being_moved
        self.check()
        if subscription in busy:
            raise IllegalState(f"Another move from the {subscription} is running. Let it end.")
        busy.add(subscription)
        try:
            yield
        finally:
            busy.remove(subscription)

    def check(self) -> None:
        """Call it after each await."""
        subscription = self._subscription
        if subscription.consumer is not None:
            raise IllegalState(
                f"The {subscription} has a consumer. Stop that program first, or copy instead."
            )
        if subscription.deleted or subscription.replay_id != self._replay_id:
            raise IllegalState(f"The {subscription} was deleted, rewound or skipped meanwhile.")

    def is_in_flight(self, message: Message) -> bool:
        progress, seq = self._subscription.progress(message.log), message.seq
        return seq in message.log.held or (
            seq in progress.unfinished and seq not in progress.returned
        )

    def claims(self, message: Message) -> bool:
        """False if it is finished, or has expired. The sweep may be at work on such a one."""
        subscription = self._subscription
        if not subscription.progress(message.log).is_pending(message.seq):
            return False
        if not 0 < message.due_ms <= subscription.broker.clock.now_ms():
            return True
        if not message.log.is_private:
            subscription.pass_expired(self._reach(message))
        return False

    def take(self, message: Message, sends: list[Message], done: Done) -> None:
        """Raises if there is no room. Others may still hold the message, so this frees none."""
        subscription, log = self._subscription, message.log
        check_room(subscription, sends, is_move=False)
        if not log.is_private or message.seq in subscription.progress(log).unfinished:
            self._stage(subscription, message, sends, done)
            return
        log.held[message.seq] = False
        cutter = _Cutter(subscription)
        finished = _or_undo(done, partial(cutter.put_back, message))
        settled = ((cutter, [message.ref]),)
        subscription.broker.publisher.stage(Change(finished, sends, settled, flush=True))

    def keep(self, message: Message, done: Done) -> None:
        """Raises if there is no room."""
        subscription = self._subscription
        if message.log.is_private:
            done(None)
            return
        count = backlog.redeliveries(subscription, message)
        content = replace(message.content, redeliveries=count, lineage=lineage.of(message))
        sends = [subscription.broker.publisher.place_in(subscription, content)]
        sends[0].flags |= RETRIED  # so that an earlier count still takes it in
        check_room(subscription, sends, is_move=False)
        self._stage(_Uncounted(subscription), message, sends, done)

    def _stage(self, settler: Settler, message: Message, sends: list[Message], done: Done) -> None:
        subscription, refs = self._subscription, [self._reach(message)]
        finished = _or_undo(done, partial(subscription.release, refs, Exposure.UNSEEN))
        change = Change(finished, sends, ((settler, refs),), flush=True)
        subscription.broker.publisher.stage(change)

    def _reach(self, message: Message) -> MessageRef:
        """Put it in flight, as a delivery would."""
        progress = self._subscription.progress(message.log)
        if (ref := self._subscription.reclaim(message.ref)) is not None:
            return ref
        progress.unfinished[message.seq] = progress.ref = message.ref
        progress.may_skip = True
        return message.ref


class _Uncounted:
    """Finishes a topic's message that goes on waiting in the private log."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    def leave(self, ref: MessageRef) -> list[Saveable]:
        return self._subscription.leave(ref)

    def settle(self, refs: list[MessageRef]) -> None:
        for ref in refs:
            if (progress := self._subscription.pin(ref)) is not None:
                progress.finish(ref.seq)
                progress.touch()


class _Cutter:
    """Deletes a message that the subscription has yet to reach from its private log."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    def leave(self, ref: MessageRef) -> list[Saveable]:
        return ref.log.leave(ref)

    def settle(self, refs: list[MessageRef]) -> None:
        subscription = self._subscription
        for ref in refs:
            ref.log.held.pop(ref.seq, None)
            ref.log.cut_out(ref)
            subscription.dequeued += 1
            subscription.broker.counters.dequeued += 1
            self._recount(ref)

    def put_back(self, message: Message) -> None:
        message.log.held.pop(message.seq, None)
        self._recount(message.ref)
        if message.due_ms:
            self._subscription.broker.backlog_expiry.sweep.watch(message.log, message.due_ms)
        self._subscription.release([], Exposure.UNSEEN)  # A new consumer may have read past it.

    def _recount(self, ref: MessageRef) -> None:
        """The census passes over what is held."""
        if (progress := self._subscription.progress_if_any(ref.log)) is not None:
            progress.tally = None


def check_room(holder: Queue | Subscription, sends: list[Message], *, is_move: bool) -> None:
    if (shortage := holder.broker.publisher.shortage(sends, is_move=is_move)) is not None:
        raise shortage.error()


def _or_undo(done: Done, undo: Callable[[], None]) -> Done:
    def finished(error: BrokerError | None) -> None:
        if error is not None:
            undo()
        done(error)

    return finished
