"""XA branches. A prepared one is stored, and holds its work back until it is decided."""

import struct
from collections.abc import Iterator
from enum import Enum
from typing import TYPE_CHECKING, Final, NamedTuple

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
from mantou.core.persistence.group_commit import Change, Source
from mantou.core.persistence.log import MessageRef
from mantou.core.persistence.storage import Batch, BranchMessageRecord, BranchRecord
from mantou.core.sessions.transaction import Transaction

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.sessions.client import Client

# The queue or subscription, the log, and the message's seq, ordinal, volume and size.
ACKNOWLEDGED: Final = struct.Struct("<6q")
_MAX_ID_BYTES: Final = 256


class Xid(NamedTuple):
    format_id: int
    global_id: bytes
    qualifier: bytes

    def __str__(self) -> str:
        return f"XID:[{self.format_id},{self.global_id.hex()},{self.qualifier.hex()}]"


class State(Enum):
    ACTIVE = "active"
    STORING = "being stored"
    PREPARED = "prepared"


class Branch(Transaction):
    def __init__(self, broker: "Broker", xid: Xid, owner: str, client: "Client | None") -> None:
        super().__init__(broker)
        self.xid = xid
        self.owner = owner
        self.client = client  # whose disconnect rolls it back, until it is prepared
        self.state = State.ACTIVE if client is not None else State.PREPARED
        self.id = 0
        self.message_ids: list[int] = []
        self._promised_bytes = 0

    @property
    def claims_doomed(self) -> bool:
        return any(_is_doomed(source, p) for source, refs in self.settlements() for p in refs)

    def hold_room(self) -> None:
        """Keep what its commit needs free: each copy twice over, less what the prepare stored."""
        self._promised_bytes = 2 * self.reserved_bytes - self.size
        self.broker.commits.promised_bytes += self._promised_bytes

    def release_room(self) -> None:
        self.broker.commits.promised_bytes -= self._promised_bytes
        self._promised_bytes = 0

    def write(self, batch: Batch) -> None:
        commits = self.broker.commits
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
        if self.id and self.broker.branches.get(self.xid) is self:
            batch.records.setdefault((BranchRecord, self.id), self._record())

    def saved(self, committed: bool) -> None:
        pass

    def _record(self) -> BranchRecord:
        acknowledged = b"".join(
            ACKNOWLEDGED.pack(source.id, p.log.id, p.seq, p.ordinal, p.volume, p.size)
            for source, refs in self.settlements()
            for p in refs
            if p.log.durable and not _is_doomed(source, p)
        )
        return BranchRecord(self.id, *self.xid, self.owner, acknowledged)


def _is_doomed(source: Source, ref: MessageRef) -> bool:
    return isinstance(source, Queue) and ref.seq in source.doomed


class Branches:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._by_xid: dict[Xid, Branch] = {}

    def __iter__(self) -> Iterator[Branch]:
        return iter(self._by_xid.values())

    def get(self, xid: Xid) -> Branch | None:
        return self._by_xid.get(xid)

    def add(self, branch: Branch) -> None:
        self._by_xid[branch.xid] = branch

    def begin(self, client: "Client", xid: Xid) -> None:
        """Start a branch, or join it."""
        if xid in self._by_xid:
            self.active(client, xid)
            return
        if len(xid.global_id) + len(xid.qualifier) > _MAX_ID_BYTES:
            raise LimitExceeded(f"An XID can have {_MAX_ID_BYTES} bytes; XA itself allows 128.")
        client.check_room_for_transaction()
        branch = Branch(self._broker, xid, client.user.name if client.user else "", client)
        client.branches[branch] = None
        self.add(branch)

    def active(self, client: "Client", xid: Xid) -> Branch:
        return self._find(client, xid, State.ACTIVE)

    def recover(self, client: "Client") -> list[Xid]:
        return [b.xid for b in self if b.state is State.PREPARED and self._may_use(client, b)]

    def prepare(self, client: "Client", xid: Xid, done: Done) -> bool:
        """Return False, and never call `done`, if the branch did nothing and so is finished."""
        branch = self.active(client, xid)
        limit = self._broker.limits.max_prepared_transactions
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
                branch.state = State.PREPARED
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
        branch.state = State.STORING
        for source, refs in branch.settlements():
            if isinstance(source, Subscription):
                for progress in filter(None, map(source.pin, refs)):
                    progress.touch()
        change = Change(finished, writes=(branch.write,), flush=True)
        change.size = branch.size
        branch.hold_room()
        self._broker.commits.submit(change)
        return True

    def commit(self, client: "Client", xid: Xid, done: Done, *, one_phase: bool) -> None:
        branch = self._find(client, xid, State.ACTIVE if one_phase else State.PREPARED)
        if one_phase:
            self._remove(branch)
            branch.commit(client, done)
        else:
            branch.store(client, self._deciding(branch, done), branch.erase)

    def rollback(self, client: "Client", xid: Xid, done: Done) -> None:
        branch = self._find(client, xid, State.ACTIVE, State.PREPARED)
        if branch.state is State.ACTIVE:
            self.abandon(branch)
            done(None)
        else:
            self._broker.commits.submit(
                Change(self._deciding(branch, done), writes=(branch.erase,))
            )

    def abandon(self, branch: Branch) -> None:
        self._remove(branch)
        branch.doom(UnknownTransaction(f"Transaction '{branch.xid}' has ended."))
        branch.rollback()

    def _deciding(self, branch: Branch, done: Done) -> Done:
        branch.state = State.STORING

        def finished(error: BrokerError | None) -> None:
            if error is None:
                self.abandon(branch)  # after a commit there is nothing left in it to undo
            else:
                branch.state = State.PREPARED
            done(error)

        return finished

    def _find(self, client: "Client", xid: Xid, *states: State) -> Branch:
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

    def _may_use(self, client: "Client", branch: Branch) -> bool:
        mine = client.user is not None and client.user.name == branch.owner
        return mine or self._broker.access.is_administrator(client.user)

    def _detach(self, branch: Branch) -> None:
        if branch.client is not None:
            del branch.client.branches[branch]
            branch.client = None

    def _remove(self, branch: Branch) -> None:
        branch.release_room()
        self._detach(branch)
        del self._by_xid[branch.xid]
