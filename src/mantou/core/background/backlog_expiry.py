"""Take expired messages out of durable subscriptions' backlogs, wherever they lie.

A message expires for all who wait for it at once, in one commit with a dead letter that names them.
Its row is deleted, which leaves a gap in the log. While a consumer still has it in flight the row
stays, hidden from everyone else, since that consumer may yet give it back or reject it.
"""

from collections import defaultdict
from enum import Enum

from mantou.core.background.dead_letters import DeadLetterBatch, DeadLetters
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import subscribers_of
from mantou.core.model.errors import BrokerError, StoreError
from mantou.core.model.pacer import Pacer
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.store_loop import Saveable

# How soon to look again at a message that is in flight, or that could not be dead-lettered.
_LOOK_AGAIN_MS = 10_000


class Claim(Enum):
    """What a subscription has to do with a message."""

    NONE = "It is finished with it."
    WAITING = "It is yet to be delivered, or delivered again."
    IN_FLIGHT = "A consumer or a transaction has it."


class _Expiring:
    """Takes one message from its subscribers and its log, as a part of a change."""

    def __init__(self, message: Message, audience: list[Subscription]) -> None:
        self.missed: list[Subscription] = []
        self.is_in_flight = False
        self._message = message
        self._audience = audience
        self._unfinished: list[tuple[Subscription, Claim, MessageRef]] = []
        for subscription in audience:
            claim, ref = _claim(subscription, message)
            self.is_in_flight |= claim is Claim.IN_FLIGHT
            if claim is Claim.WAITING:
                self.missed.append(subscription)
            if ref is not None:
                self._unfinished.append((subscription, claim, ref))

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        log, items = ref.log, []
        for subscription, claim, own in self._unfinished:
            # A hidden message is read again only by name, so the store must list it for holders.
            if claim is Claim.WAITING:
                items += subscription.group.stage_removal(own)
            elif (acks := subscription.acks_if_any(log)) and acks.pin(own) and log.durable:
                items.append(acks)
        if not self.is_in_flight:
            return items + log.stage_removal(ref)
        log.gaps.hiding.append(ref.seq)
        return [*items, log]

    def settle(self, refs: list[MessageRef]) -> None:
        # One that has given it back since is not in this letter, and gets another.
        holders = {each for each, claim, _ in self._unfinished if claim is Claim.IN_FLIGHT}
        for subscription in self._audience:
            if subscription not in holders:
                _miss(subscription, self._message)
        if self.is_in_flight:
            self._message.log.hide(self._message.seq)
        else:
            self._message.log.cut_out(self._message.ref)


class BacklogExpiry:
    def __init__(self, context: DestinationContext, dead_letters: DeadLetters) -> None:
        self._runtime = context.delivery.runtime
        self._commits = context.delivery.commits
        self._pages = context.delivery.pages
        self._dead_letters = dead_letters
        self._sweep = context.backlog_expiry
        self._sweep.finish = self._finish

    async def _finish(self, log: Log, refs: list[MessageRef]) -> None:
        pacer = Pacer(self._runtime.clock)
        messages = await self._pages.fetch(log, refs)
        audiences = await _audiences(log, messages, pacer)
        for subscription in subscribers_of(log):
            subscription.unreserve(refs)
        outcomes: list[BrokerError | None] = []
        for message in messages:
            if pacer.is_due:
                await pacer.rest()
            if (
                message.seq <= log.floor_seq
                or log.is_cut_out(message.seq)
                or message.seq in log.damaged
            ):
                continue
            try:
                self._expire(message, audiences[message.seq], outcomes)
            except Exception as error:
                self._runtime.faults.report("Making a dead letter", error)
                self._look_again(log)
        await self._commits.commit()
        if failure := next(filter(None, outcomes), None):
            raise StoreError(str(failure))

    def _expire(
        self, message: Message, audience: list[Subscription], outcomes: list[BrokerError | None]
    ) -> None:
        log, expiring = message.log, _Expiring(message, audience)
        if expiring.is_in_flight and (expiring.missed or message.seq in log.gaps.hidden):
            self._look_again(log)
        if expiring.is_in_flight and not expiring.missed:
            return
        letters = DeadLetterBatch()
        if expiring.missed:
            self._dead_letters.add_expired(letters, message, expiring.missed)
        self._dead_letters.commit(letters, [(expiring, [message.ref])], outcomes.append)

    def _look_again(self, log: Log) -> None:
        self._sweep.watch(log, self._runtime.clock.now_ms() + _LOOK_AGAIN_MS)


def _claim(subscription: Subscription, message: Message) -> tuple[Claim, MessageRef | None]:
    """For a message that passes its filter. The reference is given if it is unfinished."""
    log, seq = message.log, message.seq
    acks = subscription.acks_if_any(log)
    if acks is not None and (ref := acks.unfinished.get(seq)) is not None:
        return Claim.WAITING if acks.is_returned(seq) else Claim.IN_FLIGHT, ref
    is_read = acks is not None and seq <= acks.position().seq
    is_finished = is_read or seq in log.held or subscription.deleted
    return Claim.NONE if is_finished else Claim.WAITING, None


def _miss(subscription: Subscription, message: Message) -> None:
    """Call it just before the message is taken from its log."""
    claim, ref = _claim(subscription, message)
    if claim is not Claim.WAITING:
        return
    if ref is not None:
        subscription.lose(ref)
        return
    subscription.expired += 1
    if (acks := subscription.acks_if_any(message.log)) is not None:
        acks.may_skip = True
        if acks.tally is not None:
            acks.tally.remove(message.ref)
    if subscription.is_connected:  # It may have stopped at this one.
        subscription.context.delivery.runtime.defer(subscription.dispatch)


async def _audiences(
    log: Log, messages: list[Message], pacer: Pacer
) -> dict[int, list[Subscription]]:
    """By sequence, the subscriptions that each message is for."""
    subscribers = subscribers_of(log)
    everyone = [each for each in subscribers if not each.filters(log)]
    selective: dict[int, list[Subscription]] = defaultdict(list)
    for subscription in subscribers if len(everyone) < len(subscribers) else ():
        if pacer.is_due:
            await pacer.rest()
        if subscription.filters(log):
            for message in subscription.wanted(messages):
                selective[message.seq].append(subscription)
    return {
        m.seq: everyone + selective[m.seq] if m.seq in selective else everyone for m in messages
    }
