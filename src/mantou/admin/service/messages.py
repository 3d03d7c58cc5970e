"""Read, send, delete, move, copy and retry messages.

Messages are read from the store a page at a time, so a long job takes turns with the traffic.
"""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from mantou.admin import views
from mantou.admin.errors import InvalidRequest, NotFound
from mantou.admin.formats import counted
from mantou.admin.service import finding, snapshots
from mantou.admin.service.caller import Caller
from mantou.admin.service.drafts import NewMessage
from mantou.admin.service.retries import Retries
from mantou.admin.service.selection import (
    EVERYTHING,
    Selection,
    filter_for,
    holder_of,
    queue_of,
)
from mantou.admin.service.sources import (
    SCHEDULED,
    Source,
    check_is_no_subscription,
    check_not_replaced,
    find_subscription,
    resolved,
    subscription_to_change,
)
from mantou.admin.service.subscriptions import Subscriptions
from mantou.admin.service.waiting import Waiting, on_held
from mantou.admin.views import Affected
from mantou.core.destinations import backlog
from mantou.core.destinations.queue import Queue
from mantou.core.model.access import Right
from mantou.core.model.address import Address
from mantou.core.model.content import Content
from mantou.core.model.errors import BrokerError, IllegalState, LimitExceeded
from mantou.core.model.settings import MB
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.operations import actions, purging
from mantou.core.operations.bulk import Action, Bulk
from mantou.core.persistence.log import Message
from mantou.core.publishing import job_headers

# One message by its number, or several.
Which: TypeAlias = int | Selection

_SEND_ROWS = 200
_SEND_BYTES = 4 * MB
_MAX_WAIT_FOR_ROOM_MS = 30_000


class Messages:
    def __init__(self, caller: Caller, subscriptions: Subscriptions) -> None:
        self._caller = caller
        self._subscriptions = subscriptions

    async def find(self, source: Source, message_id: str) -> int:
        """The number of the first message with this JMSMessageID. It takes a scan."""
        async for message in backlog.scan([holder_of(self._caller, source, Right.READ)]):
            if message.content.message_id == message_id:
                return job_headers.number(message) if source is SCHEDULED else message.seq
        raise NotFound(f"Message {message_id!r} is not here. It may have been consumed.")

    async def get(self, source: Source, seq: int, *, whole: bool = True) -> views.Message:
        holder = holder_of(self._caller, source, Right.READ)
        async with finding.one(self._caller, holder, seq, Right.READ) as found:
            return replace(snapshots.message(*found, whole=whole), seq=seq)

    async def body(self, source: Source, seq: int) -> bytes:
        holder = holder_of(self._caller, source, Right.READ)
        async with finding.one(self._caller, holder, seq, Right.READ) as found:
            return raw_body(found.message.content)

    async def send(self, destination: Address, draft: NewMessage) -> str:
        """Returns the message's ID, once it is stored."""
        return (await self.send_all(destination, [draft]))[0]

    async def send_all(self, destination: Address, drafts: Sequence[NewMessage]) -> list[str]:
        broker = self._caller.broker
        ids: list[str] = []
        batch: list[Message] = []
        volume = 0
        for draft in drafts:
            content = draft.content(destination, broker.clock.now_ms(), broker.limits)
            content.producer_id, content.producer_sequence = broker.publisher.new_identity()
            ids.append(content.message_id)
            batch.append(broker.format.build(content))
            volume += len(batch[-1].payload)
            if len(batch) == _SEND_ROWS or volume >= _SEND_BYTES or len(ids) == len(drafts):
                await self._send_batch(batch, len(ids) - len(batch))
                batch, volume = [], 0
        return ids

    async def delete(self, source: Source, which: Which) -> Affected:
        if isinstance(which, Selection) and not (which.looks_inside or which.maximum > 0):
            key = resolved(self._caller, source)
            if isinstance(key, SubscriptionKey) and key.is_shared:
                return await self._purge_shared(key, which.through)
        queue = queue_of(self._caller, source, Right.ADMIN)
        if isinstance(which, int) or which.maximum > 0:
            affected = await self._apply(source, which, actions.discard)
            if source is SCHEDULED:
                await self._caller.broker.jobs.review_held()
        elif source is SCHEDULED:
            accepts = filter_for(self._caller, queue, which, Right.ADMIN)
            affected = _outcome(
                await self._caller.broker.jobs.cancel(accepts or (lambda job: True))
            )
        else:
            affected = await self._purge(queue, which)
        where = "the schedule" if source is SCHEDULED else repr(str(source))
        self._caller.log(f"deleted {counted(affected.messages, 'message')} from {where}")
        return affected

    async def move(self, source: Source, which: Which, target: Address) -> Affected:
        source = self._to_take_from(source, which)
        if isinstance(source, SubscriptionKey):
            subscription_to_change(self._caller, source)
        else:
            queue_of(self._caller, source, Right.ADMIN)
        action = await self._sending_to(source, which, target)
        if isinstance(which, int) or which.maximum > 0:
            affected = await self._apply(source, which, action, in_order=True)
        else:
            affected = await self._move_with_held(source, which, action)
        amount = counted(affected.messages, "message")
        where = f"the {source}" if isinstance(source, SubscriptionKey) else repr(str(source))
        self._caller.log(f"moved {amount} from {where} to {str(target)!r}")
        return affected

    async def copy(self, source: Source, which: Which, target: Address) -> Affected:
        self._caller.require_operator()
        source = self._to_take_from(source, which)
        action = await self._sending_to(source, which, target, is_copy=True)
        return await self._apply(source, which, action, remove=False, in_order=True)

    async def retry(
        self, source: Address, which: Which, otherwise: SubscriptionKey | None = None
    ) -> Affected:
        """A topic's letter that names no subscriber is for the subscription `otherwise`."""
        subscription = find_subscription(self._caller, otherwise) if otherwise else None
        send_back = self._caller.broker.actions.retry(subscription)

        def action(message: Message) -> list[Message]:
            if (origin := message.content.original_destination) is not None:
                Retries(self._caller).check_rights(origin)
            return send_back(message)

        return await self._apply(source, which, action)

    async def _send_batch(self, batch: list[Message], sent_before: int) -> None:
        client = self._caller.client
        outcomes: list[BrokerError | None] = []
        answered = asyncio.Event()

        def done(error: BrokerError | None) -> None:
            outcomes.append(error)
            if len(outcomes) == len(batch):
                answered.set()

        def give_up() -> None:
            client.sender.abandon(
                LimitExceeded(
                    f"{str(batch[0].address)!r} or the store is full, and no room came in "
                    f"{_MAX_WAIT_FOR_ROOM_MS // 1000} s. Consume some messages, and send again."
                )
            )

        timer = self._caller.broker.clock.call_later(_MAX_WAIT_FOR_ROOM_MS, give_up)
        try:
            for message in batch:
                client.send(message, done)
            await asyncio.sleep(0)  # Non-persistent sends are answered at once.
            await answered.wait()
        finally:
            timer.cancel()
        if error := next(filter(None, outcomes), None):
            sent = sent_before + outcomes.count(None)
            raise type(error)(f"{error} {sent:,} were sent before that.") if sent else error

    def _to_take_from(self, source: Source, which: Which) -> Source:
        if isinstance(which, int):
            check_is_no_subscription(self._caller, source)
        return resolved(self._caller, source)

    async def _purge_shared(self, key: SubscriptionKey, through: int | None) -> Affected:
        members = find_subscription(self._caller, key).consumers
        refs = (ref for member in members for ref, _ in member.in_flight.values())
        in_flight = sum(through is None or ref.seq <= through for ref in refs)
        skipped = await self._subscriptions.seek(key, "end", through)
        in_flight = min(in_flight, skipped.messages)
        return Affected(skipped.messages + skipped.held, 0, in_flight=in_flight, held=skipped.held)

    async def _purge(self, queue: Queue, selection: Selection) -> Affected:
        check_not_replaced(queue, selection.through)
        waiting, at_seq = Waiting(self._caller, queue.address, selection), None
        async with waiting.kept_back():
            if selection.looks_inside:
                bulk = await self._run(
                    queue.address, selection, actions.discard, with_returned=True
                )
                affected = _outcome(bulk)
            else:
                count, in_flight, at_seq = await purging.purge(
                    queue, self._caller.broker.branches, selection.through
                )
                affected = Affected(count, 0, in_flight=in_flight)
            affected.held = await waiting.cancel_held(at_seq)
        affected.messages += affected.held
        return affected

    async def _move_with_held(
        self, source: Source, selection: Selection, action: Action
    ) -> Affected:
        holder = holder_of(self._caller, source, Right.READ)
        whom = holder.address if isinstance(holder, Queue) else holder
        waiting = Waiting(self._caller, whom, selection)
        async with waiting.kept_back():
            bulk = await self._run(source, selection, action, in_order=True, with_returned=True)
            held = None if bulk.is_stopped else await waiting.move_held(action)
        if held is None:
            return _outcome(bulk)
        left = bulk.left + held.left
        reason = (bulk.reason or held.reason) if left else None
        return Affected(bulk.done + held.done, left, reason, held=held.done)

    async def _sending_to(
        self, source: Source, which: Which, target: Address, *, is_copy: bool = False
    ) -> Action:
        holder = holder_of(self._caller, source, Right.READ)
        if target == source:
            raise InvalidRequest(f"The messages are in {target} already. Name another destination.")
        # A mistake in the rest of the request must not leave a new target behind.
        if isinstance(which, int):
            await self.get(source, which, whole=False)
        else:
            filter_for(self._caller, holder, which, Right.READ)
        self._caller.broker.router.resolve(target, self._caller.client)  # checks the rights
        return self._caller.broker.actions.send_to(target, is_copy=is_copy)

    async def _apply(
        self,
        source: Source,
        which: Which,
        action: Action,
        *,
        remove: bool = True,
        in_order: bool = False,
    ) -> Affected:
        if not isinstance(which, int):
            return _outcome(
                await self._run(source, which, action, remove=remove, in_order=in_order)
            )
        caller, right = self._caller, Right.ADMIN if remove else Right.READ
        asked = queue_of(caller, source, right)
        async with finding.one(caller, asked, which, right) as (holder, message):
            if not isinstance(holder, Queue):
                raise IllegalState(
                    f"Message {which} has gone back to the {holder}. Try again once it is held, "
                    "or skip that backlog."
                )
            if holder is not asked and holder is caller.broker.scheduler.queue:
                action = on_held(caller.broker, action)
            if not await self._caller.broker.actions.apply_to_one(
                holder, message.seq, action, remove=remove
            ):
                raise finding.gone(which)
        return Affected(1, 0)

    async def _run(
        self,
        source: Source,
        which: Selection,
        action: Action,
        *,
        remove: bool = True,
        in_order: bool = False,
        with_returned: bool = False,
    ) -> Bulk:
        caller, right = self._caller, Right.ADMIN if remove else Right.READ
        # Only a move or a copy takes a subscription, and has checked who may.
        is_subscription = in_order and isinstance(source, SubscriptionKey)
        holder = (
            holder_of(caller, source, Right.READ)
            if is_subscription
            else queue_of(caller, source, right)
        )
        is_whole = is_subscription and which == EVERYTHING
        bulk = Bulk(self._caller.broker.publisher, holder, action, remove=remove, in_order=in_order)
        accepts = filter_for(caller, holder, which, right, with_returned=with_returned)
        await bulk.run(None if is_whole else accepts)
        if with_returned and isinstance(holder, Queue):
            bulk.left -= await finding.wait_for_answers(holder, bulk.on_trial)
        return bulk


def raw_body(content: Content) -> bytes:
    """A body as a file would hold it: text in UTF-8, and a map or a stream as JSON."""
    value = content.body.read()
    if isinstance(value, bytes):
        return value
    if isinstance(value, dict | list):
        return json.dumps(snapshots.plain(value), ensure_ascii=False).encode(
            errors="backslashreplace"
        )
    return b"" if value is None else str(value).encode(errors="replace")


def _outcome(bulk: Bulk) -> Affected:
    return Affected(bulk.done, bulk.left, bulk.reason if bulk.left else None)
