"""Sends and acknowledgements that take effect together, in one batch, or not at all."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final, Protocol

from mantou.core.delivery.consumer import Consumer, Run
from mantou.core.delivery.context import DeliveryContext
from mantou.core.model.errors import (
    BrokerError,
    Done,
    LimitExceeded,
    RolledBack,
    StoreFull,
    StoreLost,
)
from mantou.core.model.message import Exposure
from mantou.core.persistence.group_commit import Change, stored_size
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Message
from mantou.core.persistence.storage import Batch
from mantou.core.persistence.store_loop import RETRY_MS
from mantou.core.publishing.publisher import Publisher

_MOVE_GROWTH: Final = 2  # One that sends up to this many times what it takes counts as a move.


class Submitter(Protocol):
    """The sends of the client that commits, which keeps them in order."""

    @property
    def is_closed(self) -> bool: ...

    def submit(self, change: Change) -> None: ...


class Transaction:
    def __init__(self, context: DeliveryContext, publisher: Publisher) -> None:
        self.context = context
        self.messages: list[Message] = []
        self.consumers: dict[Consumer, None] = {}  # those that have acknowledged in it
        self.recovered: list[Run] = []  # what was acknowledged before a restart
        self.doomed: BrokerError | None = None
        self.reserved_bytes = 0
        self._publisher = publisher
        self._operations = 0

    @property
    def is_empty(self) -> bool:
        return not (self.messages or self.consumers or self.recovered)

    @property
    def size(self) -> int:
        return sum(len(message.payload) for message in self.messages)

    def doom(self, error: BrokerError) -> None:
        """A part was refused, perhaps with nobody listening, so the whole must not commit."""
        self.doomed = self.doomed or error

    def has_room_for(self, operations: int) -> bool:
        limit = self.context.settings.now.limits.max_transaction_messages
        if self._operations + operations > limit:
            self.doom(
                LimitExceeded(
                    f"A transaction can send and acknowledge {limit:,} messages. Commit more "
                    "often, or raise max_transaction_messages."
                )
            )
            return False
        self._operations += operations
        return True

    def add(self, message: Message, copies: int) -> None:
        size = (len(message.payload) + MESSAGE_OVERHEAD_BYTES) * max(copies, 1)
        limit = self.context.settings.now.limits.max_transaction_bytes
        if self.reserved_bytes + size > limit:
            raise LimitExceeded(
                f"A transaction can send {limit:,} bytes. Commit more often, or raise "
                "max_transaction_bytes."
            )
        if not self.has_room_for(1):
            assert self.doomed is not None
            raise self.doomed
        self.context.memory.reserve(size, "an open transaction")
        self.reserved_bytes += size
        self.messages.append(message)

    def add_recovered(self, message: Message) -> None:
        """It was accepted before a restart, so no limit refuses it."""
        copies = 1
        with suppress(BrokerError):  # Its commit will say so.
            copies = max(len(self._publisher.router.resolve_leniently(message.address)), 1)
        size = (len(message.payload) + MESSAGE_OVERHEAD_BYTES) * copies
        self.context.memory.reserved_bytes += size
        self.reserved_bytes += size
        self.messages.append(message)

    def enlist(self, consumer: Consumer, operations: int) -> bool:
        if not self.has_room_for(operations):
            return False
        self.consumers[consumer] = None
        return True

    def settlements(self) -> list[Run]:
        return self.recovered + [run for each in self.consumers for run in each.claimed_by(self)]

    def commit(self, sender: Submitter, done: Done, *, is_awaited: bool = True) -> None:
        """Commit, or roll back and report why.

        One that acknowledges waits for a full disk, if the client waits for the answer. Clients
        count a rollback against the messages, and would soon dead-letter them.
        """

        def again(error: StoreFull) -> None:
            if sender.is_closed:
                conclude(error)
            else:
                self.commit(sender, done)

        def finished(error: BrokerError | None) -> None:
            if isinstance(error, StoreFull) and self.consumers and is_awaited:
                self.context.clock.call_later(RETRY_MS, partial(again, error))
            else:
                conclude(error)

        def conclude(error: BrokerError | None) -> None:
            if error is not None and not isinstance(error, StoreLost):
                self.rollback()
                error = RolledBack(f"The transaction was rolled back. {error}")
            done(error)

        if self.doomed is not None:
            finished(self.doomed)
        else:
            self.store(sender, finished)

    def store(
        self, sender: Submitter, done: Done, erase: Callable[[Batch], None] | None = None
    ) -> None:
        """Commit, or stay as it is. `erase` deletes the stored form of a prepared one."""

        def finished(error: BrokerError | None) -> None:
            if error is None:
                for consumer in self.consumers:
                    consumer.commit(self)
                self._clear()
            done(error)

        try:
            copies = self._place_messages()
        except BrokerError as error:
            done(error)
            return
        settled = self.settlements()
        change = Change(finished, copies, settled)
        if erase is not None:
            change.writes, change.is_move, change.is_promised = (erase,), True, True
            change.freed = self.size
        elif copies and settled:  # A stage of a pipeline must be able to drain a full disk.
            change.is_move = sum(len(c.payload) for c in copies) <= _MOVE_GROWTH * stored_size(
                settled
            )
            # Others may still hold what a subscriber has finished.
            change.freed = stored_size([run for run in settled if run[0].owner.address.is_queue])
        sender.submit(change)

    def rollback(self) -> None:
        for consumer in self.consumers:
            consumer.roll_back(self)
        for source, refs in self.recovered:
            source.release(refs, Exposure.DOUBTFUL)  # A close or the mark has counted them.
        self._clear()

    def _place_messages(self) -> list[Message]:
        router, publisher = self._publisher.router, self._publisher
        addresses = {message.address for message in self.messages}
        resolved = {address: router.resolve_leniently(address) for address in addresses}
        return [
            copy
            for message in self.messages
            for copy in publisher.place(message, resolved[message.address])
        ]

    def _clear(self) -> None:
        self.messages, self.consumers, self.recovered = [], {}, []
        self.context.memory.reserved_bytes -= self.reserved_bytes
        self.reserved_bytes = self._operations = 0
