"""Move a durable subscription to a time, or to either end. It returns once that is synced."""

from mantou.core.destinations import lineage
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.errors import InvalidDestination
from mantou.core.persistence.log import Message
from mantou.core.sessions.xa import Branches


async def seek(
    subscription: Subscription,
    branches: Branches,
    *,
    to_ms: int | None,
    through_seq: int | None = None,
) -> int:
    """Move to the first message that arrived at or after a time. 0 is the start, None the end.

    No message that first came after `through_seq` is skipped. Returns the broker's sequence at
    the moment of the move.
    """

    def is_past(message: Message) -> bool:
        is_newer = through_seq is not None and message.seq > through_seq
        return is_newer or (to_ms is not None and message.stored_ms >= to_ms)

    positions = []
    for log in list(subscription.logs()):
        if to_ms is None and through_seq is None:
            positions.append(log.tail)
        elif to_ms is None or log is not subscription.private:
            positions.append(await subscription.context.delivery.pages.locate(log, is_past))
    if subscription.deleted:
        raise InvalidDestination(f"The {subscription} was deleted.")
    subscription.move(positions, forwards=to_ms is None)
    branches.unstore_void_acks()
    at_seq = subscription.commits.sequence
    if to_ms is None and through_seq is not None:
        await _skip_returned(subscription, through_seq)
    await subscription.commits.commit()
    return at_seq


async def last_seq_before(subscription: Subscription, time_ms: int) -> int:
    """The sequence up to which a seek to this time skips."""
    through_seq = await subscription.commits.last_shown_seq()
    for log in list(subscription.logs()):
        end = log.tail
        if log is not subscription.private:
            found = await subscription.context.delivery.pages.locate(
                log, lambda message: message.stored_ms >= time_ms
            )
            if found.seq < end.seq:
                through_seq = min(through_seq, found.seq)
    return through_seq


async def _skip_returned(subscription: Subscription, through_seq: int) -> None:
    log, after_seq = subscription.private, through_seq
    end_seq = log.tail.seq if log else 0
    while log is not None and after_seq < end_seq:
        messages, after_seq = await subscription.context.delivery.pages.page(log, after_seq)
        if log.dropped:
            return
        if refs := [each.ref for each in messages if lineage.first_seq(each) <= through_seq]:
            subscription.skip(refs)
