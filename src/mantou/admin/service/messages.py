"""Browse, send, delete, move, copy and retry messages.

Messages are read from the store a page at a time, so a long job takes turns with the traffic.
"""

import asyncio
import json
from collections.abc import Sequence
from typing import TypeAlias

from mantou.admin import views
from mantou.admin.errors import InvalidRequest, NotFound
from mantou.admin.formats import counted
from mantou.admin.service import snapshots
from mantou.admin.service.caller import Caller
from mantou.admin.service.drafts import Draft
from mantou.admin.service.listing import MAX_PAGE
from mantou.admin.service.sources import (
    SCHEDULED,
    Source,
    SubscriptionKey,
    find_queue,
    find_subscription,
    subscription_to_change,
)
from mantou.admin.views import Affected, MessagePage
from mantou.core import backlog, operations
from mantou.core.access import Right
from mantou.core.address import Address
from mantou.core.bulk import Action, Bulk
from mantou.core.content import Content
from mantou.core.errors import BrokerError, LimitExceeded, Unsupported
from mantou.core.message import Message
from mantou.core.queue import Queue
from mantou.core.reader import Filter
from mantou.core.selector import Selector
from mantou.core.settings import MB
from mantou.core.subscription import Subscription

# One message by its sequence, those that match a selector, or all.
Which: TypeAlias = int | str | None

# One request examines no more than this, and then says where to go on.
_SCAN_ROWS = 20_000
_SCAN_BYTES = 64 * MB
_SEND_ROWS = 200
_SEND_BYTES = 4 * MB
_MAX_WAIT_FOR_ROOM_MS = 30_000


class Messages:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    async def browse(self, source: Source, selector: str, after: int, limit: int) -> MessagePage:
        if not 1 <= limit <= MAX_PAGE:
            raise InvalidRequest(f"limit must be from 1 to {MAX_PAGE:,}, not {limit}.")
        holder = self._holder(source, Right.READ)
        accepts = self._filter(holder, selector, Right.READ)
        items: list[views.Message] = []
        rows = volume = 0
        async for message in backlog.scan([holder], after):
            if len(items) == limit or rows >= _SCAN_ROWS or volume >= _SCAN_BYTES:
                return MessagePage(items, after)
            rows, volume, after = rows + 1, volume + len(message.payload), message.seq
            if accepts is None or accepts(message):
                items.append(snapshots.message(holder, message, whole=False))
        return MessagePage(items, None)

    async def count(self, source: Source, selector: str) -> tuple[int, bool]:
        """How many match, and whether that is exact. If not, it is an upper bound."""
        holder = self._holder(source, Right.READ)
        accepts = self._filter(holder, selector, Right.READ)
        total = holder.pending()[0] if isinstance(holder, Subscription) else holder.count
        if accepts is None:
            return total, True
        matched = rows = volume = 0
        async for message in backlog.scan([holder]):
            if rows >= _SCAN_ROWS or volume >= _SCAN_BYTES:
                return matched + max(0, total - rows), False
            matched += accepts(message)
            rows, volume = rows + 1, volume + len(message.payload)
        return matched, True

    async def find(self, source: Source, message_id: str) -> int:
        """The sequence of the first message with this JMSMessageID. It takes a scan."""
        async for message in backlog.scan([self._holder(source, Right.READ)]):
            if message.content.message_id == message_id:
                return message.seq
        raise NotFound(f"Message {message_id!r} is not here. It may have been consumed.")

    async def get(self, source: Source, seq: int) -> views.Message:
        holder = self._holder(source, Right.READ)
        return snapshots.message(holder, await self._one(holder, seq, Right.READ), whole=True)

    async def body(self, source: Source, seq: int) -> bytes:
        holder = self._holder(source, Right.READ)
        return raw_body((await self._one(holder, seq, Right.READ)).content)

    async def send(self, destination: Address, draft: Draft) -> str:
        """Returns the message's ID, once it is stored."""
        return (await self.send_all(destination, [draft]))[0]

    async def send_all(self, destination: Address, drafts: Sequence[Draft]) -> list[str]:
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

    async def delete(self, source: Source, which: Which, *, maximum: int = 0) -> Affected:
        """A `maximum` above zero leaves the later matches alone, here as in `move` and `copy`."""
        if isinstance(source, Address) and which in (None, "") and maximum <= 0:
            affected = Affected(await operations.purge(self._queue(source, Right.ADMIN)), 0)
        else:
            affected = await self._apply(source, which, operations.discard, maximum)
        where = "the schedule" if source is SCHEDULED else repr(str(source))
        self._caller.log(f"deleted {counted(affected.messages, 'message')} from {where}")
        return affected

    async def move(
        self, source: Source, which: Which, target: Address, *, maximum: int = 0
    ) -> Affected:
        if isinstance(source, SubscriptionKey):
            subscription_to_change(self._caller, source)
        else:
            self._queue(source, Right.ADMIN)
        action = self._sending_to(source, which, target)
        affected = await self._apply(source, which, action, maximum, in_order=True)
        amount = counted(affected.messages, "message")
        self._caller.log(f"moved {amount} from {str(source)!r} to {str(target)!r}")
        return affected

    async def copy(
        self, source: Source, which: Which, target: Address, *, maximum: int = 0
    ) -> Affected:
        self._caller.require_operator()
        action = self._sending_to(source, which, target)
        return await self._apply(source, which, action, maximum, remove=False, in_order=True)

    async def retry(
        self, source: Address, which: Which, otherwise: SubscriptionKey | None = None
    ) -> Affected:
        """A topic's letter that names no subscriber is for the subscription `otherwise`."""
        subscription = find_subscription(self._caller, otherwise) if otherwise else None
        send_back = operations.retry(self._caller.broker, subscription)

        def action(message: Message) -> list[Message]:
            if (origin := message.content.original_destination) is not None:
                self._caller.require(Right.WRITE, origin)
            return send_back(message)

        return await self._apply(source, which, action, 0)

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

        timer = client.broker.clock.call_later(_MAX_WAIT_FOR_ROOM_MS, give_up)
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

    def _sending_to(self, source: Source, which: Which, target: Address) -> Action:
        holder = self._holder(source, Right.READ)
        if target == source:
            raise InvalidRequest(f"The messages are in {target} already. Name another destination.")
        if isinstance(which, str):  # A mistake in it must not leave a new target behind.
            self._filter(holder, which, Right.READ)
        holder.broker.router.resolve(target, self._caller.client)  # checks the rights
        return operations.send_to(holder.broker, target)

    async def _apply(
        self,
        source: Source,
        which: Which,
        action: Action,
        maximum: int,
        *,
        remove: bool = True,
        in_order: bool = False,
    ) -> Affected:
        right = Right.ADMIN if remove else Right.READ
        if not isinstance(which, int):
            # Only a move or a copy takes a subscription, and has checked who may.
            is_subscription = in_order and isinstance(source, SubscriptionKey)
            holder = (
                self._holder(source, Right.READ) if is_subscription else self._queue(source, right)
            )
            accepts = None if is_subscription and not which else self._filter(holder, which, right)
            bulk = Bulk(holder, action, remove=remove, in_order=in_order)
            await bulk.run(_at_most(maximum, accepts) if maximum > 0 else accepts)
            return Affected(bulk.done, bulk.left, bulk.reason if bulk.left else None)
        queue = self._queue(source, right)
        await self._one(queue, which, right)
        if not await operations.apply_to_one(queue, which, action, remove=remove):
            raise _gone(which)
        return Affected(1, 0)

    async def _one(self, holder: Queue | Subscription, seq: int, right: Right) -> Message:
        message = await backlog.find(holder, seq)
        accepts = self._filter(holder, None, right)
        if message is None or not (accepts is None or accepts(message)):
            raise _gone(seq)
        return message

    def _holder(self, source: Source, right: Right) -> Queue | Subscription:
        if not isinstance(source, SubscriptionKey):
            return self._queue(source, right)
        subscription = find_subscription(self._caller, source)
        self._caller.require(right, subscription.address)
        return subscription

    def _queue(self, source: Source, right: Right) -> Queue:
        caller = self._caller
        if source is SCHEDULED:
            if right is Right.ADMIN:
                caller.require_operator()
            return caller.broker.scheduler.queue  # The rights are those of each job's destination.
        if not (isinstance(source, Address) and source.is_queue):
            raise Unsupported(
                "A topic's messages are shared by its subscribers. Browse one of those, or skip "
                "its backlog."
            )
        caller.require(right, source)
        return find_queue(caller, source.name)

    def _filter(
        self, holder: Queue | Subscription, selector: str | None, right: Right
    ) -> Filter | None:
        caller, broker = self._caller, holder.broker
        tests: list[Filter] = []
        if selector:
            asked = Selector(selector, broker.limits)
            tests.append(lambda m: asked.matches(m.content, backlog.redeliveries(holder, m)))
        if isinstance(holder, Subscription) and holder.is_selective:
            tests.append(lambda m: m.log is holder.private or holder.accepts(m))
        if holder is broker.scheduler.queue:
            tests.append(lambda m: caller.may(right, m.content.destination))
        return (lambda message: all(test(message) for test in tests)) if tests else None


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


def _at_most(maximum: int, accepts: Filter | None) -> Filter:
    taken = 0

    def accepts_the_first(message: Message) -> bool:
        nonlocal taken
        if taken == maximum or (accepts is not None and not accepts(message)):
            return False
        taken += 1
        return True

    return accepts_the_first


def _gone(seq: int) -> NotFound:
    return NotFound(f"Message {seq} is not here. It may have been consumed.")
