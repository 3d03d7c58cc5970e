"""Sends and acknowledgements that take effect together.

A transaction lives on one link, and is never replayed on another. Its acknowledgements leave with
the commit, so after a rollback their messages are simply still ours.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import cast

from mantou.client import errors
from mantou.client.delivery import Delivery, Verdict
from mantou.client.errors import MantouError, fresh
from mantou.client.link import Link
from mantou.client.session import ReconnectingSession
from mantou.wire.openwire import commands
from mantou.wire.openwire.commands import TransactionType
from mantou.wire.openwire.ids import LocalTransactionId

_GONE_BACK = (
    "The transaction was rolled back. A message that it acknowledged has gone back to the broker, "
    "as happens at a reconnect, and will be delivered again."
)


class _Stage(Enum):
    OPEN = auto()
    COMMITTING = auto()  # Its acknowledgements and its commit are being written.
    ENDED = auto()


class Transaction:
    def __init__(self, session: ReconnectingSession) -> None:
        self._session = session
        self._id = LocalTransactionId(session.id, next(session.numbers))
        self._link: Link | None = None
        self._deliveries: dict[Delivery, None] = {}
        self._received: list[Delivery] = []
        self._caller: object = None
        self._doom: errors.TransactionRolledBack | None = None
        self._stage = _Stage.OPEN

    @contextmanager
    def current(self) -> Iterator[None]:
        """Take in what this thread or task does on the connection."""
        token = self._session.transaction.set(self)
        try:
            yield
        finally:
            self._session.transaction.reset(token)

    async def begin(self) -> None:
        session = self._session
        outer = current_transaction(session)
        if outer is not None and outer._stage is _Stage.OPEN:
            raise errors.IllegalState("Transactions do not nest. End the outer one first.")
        self._caller = session.runtime.caller()
        # Its answer is not needed: the broker would refuse whatever followed a failed start.
        self._link = await session.wait_for_link()
        session.submit(self._info(TransactionType.BEGIN), self._begun, repeatable=False)

    def enlist(self, message: commands.Message) -> None:
        self._check()
        message.transaction_id = self._id

    async def send(
        self, message: commands.Message, harmless: tuple[type[MantouError], ...]
    ) -> None:
        self.enlist(message)
        try:
            await self._session.call(message, repeatable=False)
        except harmless:
            raise
        except MantouError as error:
            raise self.doom(error) from None
        except BaseException:
            self.doom(MantouError("One of its sends was interrupted."))
            raise

    def note_received(self, delivery: Delivery) -> None:
        if self._stage is _Stage.OPEN:
            self._received.append(delivery)

    def acknowledge(self, delivery: Delivery) -> None:
        self._check()
        if delivery in self._deliveries:
            return
        # Without this acknowledgement, the sends could take effect twice.
        if delivery.verdict is Verdict.NACK:
            raise self.doom(errors.TransactionRolledBack(_GONE_BACK))
        if delivery.verdict is not None:
            raise self.doom(
                errors.IllegalState(
                    f"The message has already been {delivery.verdict.value}, so this transaction "
                    "cannot commit."
                )
            )
        delivery.verdict, delivery.is_claimed = Verdict.ACK, True
        delivery.consumer.stay_open_for(self)
        self._deliveries[delivery] = None

    def doom(self, error: MantouError) -> MantouError:
        """A part failed, so the whole must not commit. Return what that part should raise."""
        if self._doom is None:
            self._doom = errors.TransactionRolledBack(f"The transaction was rolled back. {error}")
        return fresh(self._doom) if isinstance(error, errors.ConnectionLost) else error

    async def commit(self) -> None:
        """Call `roll_back` if it raises."""
        session = self._session
        self._check()
        await self._reclaim()
        self._check()
        if any(delivery.has_gone_back for delivery in self._deliveries):
            raise errors.TransactionRolledBack(_GONE_BACK)
        self._stage = _Stage.COMMITTING
        for delivery in self._deliveries:
            delivery.consumer.acknowledge_in(delivery, self._id)
        answers: list[MantouError | None] = []
        signal = session.runtime.signal()

        def answered(error: MantouError | None) -> None:
            self._release(error)
            answers.append(error)
            signal.notify()

        session.submit(self._info(TransactionType.COMMIT_ONE_PHASE), answered, repeatable=False)
        self._stage = _Stage.ENDED
        try:
            await session.wait(signal, answers.__len__)
        finally:
            # If nobody waits for the answer, then neither does a close. The broker has the acks.
            self._let_go(self._deliveries)
        outcome = answers[0] if answers else session.timeout()
        if outcome is not None:
            self._fail_unacknowledged(outcome)
        if isinstance(outcome, errors.ConnectionFailed | errors.Closed | errors.Timeout):
            raise errors.TransactionInDoubt(
                f"The commit was not answered, so it may or may not have taken effect. {outcome}"
            )
        if outcome is not None:
            raise errors.TransactionRolledBack(str(outcome))

    def roll_back(self, cause: BaseException) -> None:
        """Does nothing once the commit has left."""
        stage, self._stage = self._stage, _Stage.ENDED
        if stage is _Stage.ENDED or self._link is None:
            return
        if stage is _Stage.COMMITTING:  # Ctrl-C, and only the broker can tell how much went out.
            self._link.lost("a commit was interrupted")
        if self._link is self._session.link:
            self._session.submit(self._info(TransactionType.ROLLBACK), _ignore, repeatable=False)
        self._fail_unacknowledged(cause)
        self._release(cause)

    async def _reclaim(self) -> None:
        """Or a transaction that is run again after a reconnect could never commit."""
        stale = [each for each in self._deliveries if each.has_gone_back]
        if all(each.rollback is not None for each in stale):
            for consumer in {each.consumer for each in stale}:
                await consumer.reclaim(each for each in stale if each.consumer is consumer)

    def _begun(self, error: MantouError | None) -> None:
        if error is not None:
            self.doom(error)

    def _release(self, cause: BaseException | None) -> None:
        deliveries, self._deliveries = self._deliveries, {}
        for delivery in deliveries:
            delivery.is_claimed = False
            if cause is not None:
                delivery.consumer.roll_back(delivery, _describe(cause))
        self._let_go(deliveries)

    def _fail_unacknowledged(self, cause: BaseException) -> None:
        """A block mostly fails before its `ack`: of a message that it received, or its loop's."""
        for consumer in list(self._session.consumers.values()):
            consumer.roll_back_loops(self._caller, _describe(cause))
        for delivery in self._received:
            if delivery.verdict is None:
                delivery.consumer.roll_back(delivery, _describe(cause))

    def _let_go(self, deliveries: Iterable[Delivery]) -> None:
        for consumer in {delivery.consumer for delivery in deliveries}:
            consumer.leave(self)

    def _check(self) -> None:
        if self._stage is not _Stage.OPEN:
            raise errors.IllegalState(
                "This task was started inside a transaction, which has ended. Await it inside the "
                "block, or start it outside."
            )
        if self._link is not None and self._link.loss:
            self.doom(self._link.error())
        if self._doom is not None:
            raise fresh(self._doom)

    def _info(self, step: TransactionType) -> commands.TransactionInfo:
        return commands.TransactionInfo(
            connection_id=self._session.id, transaction_id=self._id, type=step
        )


def current_transaction(session: ReconnectingSession) -> Transaction | None:
    return cast("Transaction | None", session.transaction.get())


def _describe(cause: BaseException) -> str:
    return f"{type(cause).__name__}: {cause}"


def _ignore(error: MantouError | None) -> None:
    """A rollback that fails has lost its link, which rolls back too."""
