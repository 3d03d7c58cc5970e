"""Close a connection, without taking a message from a handler or a loop that is working on it."""

from collections.abc import Callable

from mantou.client.consumer import Consumer
from mantou.client.lifetime import Lifetime
from mantou.client.runtime import Duration, deadline_after, wait_until
from mantou.client.session import ReconnectingSession

# A loop's body may be waiting for whoever closes, so after this the close goes on by itself.
_LOOP_PATIENCE_S = 30


async def close(
    session: ReconnectingSession, timeout: Duration | None, *, ends_block: bool = False
) -> None:
    deadline = deadline_after(timeout)
    session.is_closing = True
    consumers = [
        each
        for each in session.consumers.values()
        if isinstance(each, Consumer) and not each.serves_a_call
    ]
    for consumer in consumers:
        if ends_block:
            consumer.lifetime.end_own_loops()
        consumer.lifetime.stop()
    try:
        if any(consumer.lifetime.is_working_here() for consumer in consumers) or (
            deadline is None
            and not await _wait(consumers, Lifetime.working_loops, deadline_after(_LOOP_PATIENCE_S))
        ):
            session.runtime.spawn(_finish(session, consumers, deadline), "mantou-close")
            return
    except BaseException:
        _end(session, consumers)
        raise
    await _finish(session, consumers, deadline)


async def _finish(
    session: ReconnectingSession, consumers: list[Consumer], deadline: float | None
) -> None:
    try:
        if session.link is None:
            session.end_by_close()  # which frees a handler that waits for the broker
        await _wait(consumers, lambda each: each.handling or each.working_loops(), deadline)
        for consumer in consumers:
            consumer.lifetime.end_now()
        await session.say_goodbye()
    finally:
        _end(session, consumers)


def _end(session: ReconnectingSession, consumers: list[Consumer]) -> None:
    for consumer in consumers:
        consumer.lifetime.end_now()
    session.end_by_close()


async def _wait(
    consumers: list[Consumer], is_busy: Callable[[Lifetime], object], deadline: float | None
) -> bool:
    for consumer in consumers:
        if not await wait_until(
            consumer.changed,
            lambda: not is_busy(consumer.lifetime),  # noqa: B023
            deadline,
        ):
            return False
    return True
