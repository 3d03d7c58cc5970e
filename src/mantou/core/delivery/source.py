"""Where a message in flight came from, and what its holder can tell that place."""

from mantou.core.model.address import Address
from mantou.core.model.counters import Counters
from mantou.core.model.message import Exposure
from mantou.core.model.settings import Policy
from mantou.core.persistence.ack_state import AckState
from mantou.core.persistence.log import Log, LogOwner, Message, MessageRef
from mantou.core.persistence.states import State
from mantou.core.persistence.store_loop import Saveable


class Source:
    """This one is a topic's, for non-durable subscribers. It keeps nothing, and only counts."""

    def __init__(self, owner: "SourceOwner") -> None:
        self.owner = owner

    @property
    def redelivers(self) -> bool:
        return False

    def acks_of(self, log: Log) -> AckState | None:
        return None

    def settle(self, refs: list[MessageRef]) -> None:
        """These are finished. The store learns it soon."""
        self.owner.count_dequeued(len(refs))

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        """Return what stores this one as finished in the next batch, and in that batch only."""
        return []

    def change(self, refs: list[MessageRef], state: State) -> None:
        """These pass to another holder."""

    def release(
        self, refs: list[MessageRef], exposure: Exposure, survived_ms: int | None = None
    ) -> None:
        """Take these back. With `survived_ms` their consumer died; see `isolation`."""

    def count_seen(self, refs: list[MessageRef]) -> None:
        """Count a delivery of these, which stay with their holder."""

    def reclaim(self, ref: MessageRef) -> MessageRef | None:
        """Put a released message in flight again, unless it has gone elsewhere."""
        return ref


class SourceOwner(LogOwner):
    """A destination or a durable subscription, as delivery sees it."""

    def __init__(self, owner_id: int, address: Address, policy: Policy, totals: Counters) -> None:
        super().__init__(owner_id, address, policy, totals)
        self.source = Source(self)

    @property
    def is_shared(self) -> bool:
        """Whether its consumers compete for its messages, as a queue's do."""
        return self.address.is_queue

    def may_expire(self, ref: MessageRef, after: int) -> bool:
        """Whether dispatch may pass this expired message, after that many others just now."""
        return True

    def expire(self, messages: list[Message]) -> None:
        """Dispatch has passed these, which are now MOVING."""
        raise NotImplementedError

    def lose(self, ref: MessageRef) -> None:
        """A message that was to be delivered again is no longer in the store."""

    def reissued(self, message: Message) -> Message:
        """The same message under a reference that no holder from before a rewind has."""
        return message

    def replayed(self, message: Message) -> Message:
        """The form in which a message goes out after a rewind."""
        return message
