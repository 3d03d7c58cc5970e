"""XA branches. A prepared one is stored, and holds its work back until it is decided."""

import struct
from collections.abc import Iterator
from enum import Enum
from functools import partial
from typing import Final, NamedTuple

from mantou.core.delivery.context import DeliveryContext
from mantou.core.delivery.source import Source
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.errors import (
    AccessDenied,
    BrokerError,
    Done,
    IllegalState,
    LimitExceeded,
    RolledBack,
    UnknownTransaction,
)
from mantou.core.persistence.checksums import seal_encoding
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import MessageRef
from mantou.core.persistence.position_acks import PositionAckState
from mantou.core.persistence.states import State
from mantou.core.persistence.storage import Batch, BranchMessageRecord, BranchRecord
from mantou.core.publishing.publisher import Publisher
from mantou.core.sessions.client import Client
from mantou.core.sessions.transaction import Transaction

# The queue or subscription, the log, and the message's seq, ordinal, volume and size.
ACKNOWLEDGED: Final = struct.Struct("<6q")
_MAX_ID_BYTES: Final = 256


class Xid(NamedTuple):
    format_id: int
    global_id: bytes
    qualifier: bytes

    def __str__(self) -> str:
        return f"XID:[{self.format_id},{self.global_id.hex()},{self.qualifier.hex()}]"


class BranchState(Enum):
    ACTIVE = "active"
    STORING = "being stored"
    PREPARED = "prepared"


class Branch(Transaction):
    def __init__(
        self,
        context: DeliveryContext,
        publisher: Publisher,
        xid: Xid,
        owner: str,
        client: Client | None,
    ) -> None:
        super().__init__(context, publisher)
        self.xid = xid
        self.owner = owner
        self.client = client  # whose disconnect rolls it back, until it is prepared
        self.state = BranchState.ACTIVE if client is not None else BranchState.PREPARED
        self.id = 0
        self.message_ids: list[int] = []
        self.has_ended = False
        self._promised_bytes = 0

    @property
    def has_void_acks(self) -> bool:
        return any(_is_void(source, p) for source, refs in self.settlements() for p in refs)

    def hold_room(self) -> None:
        """Keep what its commit needs free: each copy twice over, less what the prepare stored."""
        self._promised_bytes = 2 * self.reserved_bytes - self.size
        self.context.commits.promised_bytes += self._promised_bytes

    def release_room(self) -> None:
        self.context.commits.promised_bytes -= self._promised_bytes
        self._promised_bytes = 0

    def write(self, batch: Batch) -> None:
        commits = self.context.commits
        self.id = commits.next_id()
        batch.records[BranchRecord, self.id] = self._record()
        self.message_ids = [commits.next_id() for _ in self.messages]
        for record_id, message in zip(self.message_ids, self.messages, strict=True):
            sealed = seal_encoding(message.encoding, message.payload)
            batch.records[BranchMessageRecord, record_id] = BranchMessageRecord(
                record_id, self.id, sealed, message.payload
            )

    def erase(self, batch: Batch) -> None:
        batch.records[BranchRecord, self.id] = None
        for record_id in self.message_ids:
            batch.records[BranchMessageRecord, record_id] = None

    def save(self, batch: Batch) -> None:
        """Store its acks anew, if it is stored and this batch neither writes nor erases it."""
        if self.id and not self.has_ended:
            batch.records.setdefault((BranchRecord, self.id), self._record())

    def saved(self, committed: bool) -> None:
        pass

    def _record(self) -> BranchRecord:
        acknowledged = b"".join(
            ACKNOWLEDGED.pack(source.owner.id, p.log.id, p.seq, p.ordinal, p.volume, p.size)
            for source, refs in self.settlements()
            for p in refs
            if p.log.durable and not _is_void(source, p)
        )
        return BranchRecord(self.id, *self.xid, self.owner, acknowledged)


def _is_void(source: Source, ref: MessageRef) -> bool:
    """Whether a purge or a seek has taken the message, so that its ack no longer counts."""
    if isinstance(source.owner, Subscription):
        return source.owner.group.state(ref) is State.GONE
    return isinstance(source.owner, Queue) and source.owner.was_purged_while_held(ref)


class Branches:
    def __init__(self, context: DeliveryContext, publisher: Publisher) -> None:
        self._context = context
        self._publisher = publisher
        self._by_xid: dict[Xid, Branch] = {}

    def __iter__(self) -> Iterator[Branch]:
        return iter(self._by_xid.values())

    def get(self, xid: Xid) -> Branch | None:
        return self._by_xid.get(xid)

    def add(self, xid: Xid, owner: str, client: Client | None) -> Branch:
        """One with no client is prepared."""
        branch = self._by_xid[xid] = Branch(self._context, self._publisher, xid, owner, client)
        return branch

    def begin(self, client: Client, xid: Xid) -> None:
        """Start a branch, or join it."""
        if xid in self._by_xid:
            self.active(client, xid)
            return
        if len(xid.global_id) + len(xid.qualifier) > _MAX_ID_BYTES:
            raise LimitExceeded(f"An XID can have {_MAX_ID_BYTES} bytes; XA itself allows 128.")
        client.check_room_for_transaction()
        branch = self.add(xid, client.user.name if client.user else "", client)
        client.branches[branch] = partial(self.abandon, branch)

    def active(self, client: Client, xid: Xid) -> Branch:
        return self._find(client, xid, BranchState.ACTIVE)

    def recover(self, client: Client) -> list[Xid]:
        return [b.xid for b in self if b.state is BranchState.PREPARED and self._may_use(client, b)]

    def prepare(self, client: Client, xid: Xid, done: Done) -> bool:
        """Return False, and never call `done`, if the branch did nothing and so is finished."""
        branch = self.active(client, xid)
        limit = self._context.settings.now.limits.max_prepared_transactions
        if len(self._by_xid) > limit and sum(b.client is None for b in self) >= limit:
            branch.doom(
                LimitExceeded(
                    f"{limit:,} XA branches are already prepared. Let the transaction manager "
                    "finish them, or raise max_prepared_transactions."
                )
            )
        if branch.is_empty and branch.doomed is None:
            self._remove(branch)
            return False

        def finished(error: BrokerError | None) -> None:
            if error is None:
                branch.state = BranchState.PREPARED
            else:
                branch.rollback()
                self._remove(branch)
                error = RolledBack(
                    f"The branch could not be prepared, and was rolled back. {error}"
                )
            done(error)

        self._detach(branch)
        if branch.doomed is not None:
            finished(branch.doomed)
            return True
        branch.state = BranchState.STORING
        for source, refs in branch.settlements():
            for ref in refs:
                acks = source.acks_of(ref.log)
                if isinstance(acks, PositionAckState) and acks.pin(ref):
                    acks.touch()
        change = Change(finished, writes=(branch.write,), flush=True)
        change.size = branch.size
        branch.hold_room()
        self._context.commits.submit(change)
        return True

    def commit(self, client: Client, xid: Xid, done: Done, *, one_phase: bool) -> None:
        branch = self._find(client, xid, BranchState.ACTIVE if one_phase else BranchState.PREPARED)
        if one_phase:
            self._remove(branch)
            branch.commit(client.sender, done)
        else:
            branch.store(client.sender, self._deciding(branch, done), branch.erase)

    def rollback(self, client: Client, xid: Xid, done: Done) -> None:
        branch = self._find(client, xid, BranchState.ACTIVE, BranchState.PREPARED)
        if branch.state is BranchState.ACTIVE:
            self.abandon(branch)
            done(None)
        else:
            self._context.commits.submit(
                Change(self._deciding(branch, done), writes=(branch.erase,))
            )

    def unstore_void_acks(self) -> None:
        """In the next batch, or a branch that is recovered would claim those messages again."""
        for branch in self:
            if branch.has_void_acks:
                self._context.commits.save_next(branch)

    def abandon(self, branch: Branch) -> None:
        self._remove(branch)
        branch.doom(UnknownTransaction(f"Transaction '{branch.xid}' has ended."))
        branch.rollback()

    def _deciding(self, branch: Branch, done: Done) -> Done:
        branch.state = BranchState.STORING

        def finished(error: BrokerError | None) -> None:
            if error is None:
                self.abandon(branch)  # after a commit there is nothing left in it to undo
            else:
                branch.state = BranchState.PREPARED
            done(error)

        return finished

    def _find(self, client: Client, xid: Xid, *states: BranchState) -> Branch:
        branch = self._by_xid.get(xid)
        if branch is None:
            raise UnknownTransaction(f"Transaction '{xid}' has not been started, or has ended.")
        if not self._may_use(client, branch):
            raise AccessDenied(f"Transaction '{xid}' belongs to another user.")
        if branch.state not in states:
            raise IllegalState(
                f"Transaction '{xid}' is {branch.state.value}, and this needs it {states[0].value}."
            )
        return branch

    def _may_use(self, client: Client, branch: Branch) -> bool:
        mine = client.user is not None and client.user.name == branch.owner
        return mine or self._context.settings.now.access.is_administrator(client.user)

    def _detach(self, branch: Branch) -> None:
        if branch.client is not None:
            del branch.client.branches[branch]
            branch.client = None

    def _remove(self, branch: Branch) -> None:
        branch.has_ended = True
        branch.release_room()
        self._detach(branch)
        del self._by_xid[branch.xid]
