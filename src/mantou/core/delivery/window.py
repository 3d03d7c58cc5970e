"""What a consumer has in flight, in the order of delivery, and how much more it has asked for.

Each delivery has a *tag*, the `seq` of the message that the sink was given, and is acknowledged by
it. How far a program got is a position in the order of delivery, never a comparison of tags.
"""

from collections import OrderedDict
from collections.abc import Hashable

from mantou.core.delivery.byte_window import ByteWindow
from mantou.core.persistence.log import MessageRef


class Window:
    """With a prefetch, each answer makes room for another. Without, the client grants messages."""

    def __init__(self, prefetch_bytes: int) -> None:
        self.prefetch = 0
        self.largest_grant = 0  # which stands for the prefetch of one that has none
        self.extends_prefetch = True
        self.dispatched = 0
        # By tag: the message, and its position in the order of delivery.
        self.in_flight: OrderedDict[int, tuple[MessageRef, int]] = OrderedDict()
        self.claims: dict[Hashable, dict[int, MessageRef]] = {}  # by transaction, and then by tag
        self._granted_through = 0  # a position, for a consumer with no prefetch
        self._seen = 0  # in flight, but past the client's prefetch buffer
        self._seen_through = 0  # the position of the last of those
        self._bytes = ByteWindow(prefetch_bytes) if prefetch_bytes else None
        self._answered_tag = 0  # the last that was acknowledged or rejected
        self._answered_through = 0  # and the furthest position

    @property
    def wanted(self) -> int:
        """How many more messages the client has asked for."""
        if not self.prefetch:
            return self._granted_through - self.dispatched
        if self.extends_prefetch:
            return self.prefetch + self._seen - len(self.in_flight)
        return self.prefetch - sum(map(len, self.claims.values())) - len(self.in_flight)

    @property
    def has_enough_bytes(self) -> bool:
        return self._bytes is not None and self._bytes.is_full and self.prefetch != 0

    def has_had(self, tag: int) -> bool:
        """Whether this could be the last message that its program saw."""
        return tag in self.in_flight or tag == self._answered_tag

    def tags_through(self, first: int | None, last: int, count: int | None = None) -> list[int]:
        """The tags from `first` (or the oldest) to `last`, in the order of delivery.

        If that is more than the `count` that the client meant, it has reordered its messages, and
        only the two ends are certain.
        """
        in_flight = self.in_flight
        ends = [tag for tag in dict.fromkeys((first, last)) if tag is not None]
        if last not in in_flight or first == last:
            return ends
        tags: list[int] = []
        for tag in in_flight:
            if tag == first:
                tags.clear()
            tags.append(tag)
            if tag == last:
                break
        if first is None:
            return tags
        if count and (claimed := self._claimed_from(first)):
            return tags if len(tags) <= count - claimed else ends
        if tags[0] != first:  # an earlier connection delivered it
            tags = [first, *(tag for tag in tags if tag > first)]
        return ends if count is not None and len(tags) > count else tags

    def _claimed_from(self, first: int) -> int:
        """Java's range begins at what it acknowledged in an XA branch that has yet to commit."""
        if not self._is_claimed(first):
            return 0
        claimed = [tag for tags in self.claims.values() for tag in tags]
        return len(claimed) - claimed.index(first)

    def _is_claimed(self, tag: int) -> bool:
        return any(tag in tags for tags in self.claims.values())

    def _answer(self, tags: list[int]) -> list[MessageRef]:
        """Take out those of these that are in flight."""
        refs: list[MessageRef] = []
        for tag in tags:
            if (entry := self.in_flight.pop(tag, None)) is not None:
                refs.append(entry[0])
                self._answered_tag = tag
                self._answered_through = max(self._answered_through, entry[1])
        if self._bytes is not None:
            for tag in tags:
                self._bytes.remove(tag)
        if self._seen:
            self._seen = max(0, self._seen - len(refs))
        return refs

    def _pull_out(self, tag: int) -> MessageRef | None:
        """Take one out unanswered."""
        if (entry := self.in_flight.pop(tag, None)) is None:
            return None
        if self._bytes is not None:
            self._bytes.remove(tag)
        if self._seen and entry[1] <= self._seen_through:
            self._seen -= 1
        return entry[0]

    def _see_through(self, tag: int, limit: int) -> None:
        if self._bytes is not None and self._bytes.remove_through(tag):
            unseen = self._bytes.count
        else:
            unseen = next(i for i, other in enumerate(reversed(self.in_flight)) if other == tag)
        self._seen = min(max(self._seen, len(self.in_flight) - unseen), limit)
        self._seen_through = max(self._seen_through, self.in_flight[tag][1])

    def _put_back(self, claimed: dict[int, MessageRef], limit: int) -> None:
        """The client still has these, and redelivers them by itself."""
        for tag, ref in reversed(claimed.items()):
            self.in_flight[tag] = ref, 0
            self.in_flight.move_to_end(tag, last=False)
        self._seen = min(self._seen + len(claimed), limit)

    def _reach_of(self, last_delivered: int, is_own: bool) -> tuple[int, int]:
        """How many of the first in flight the program saw, and how many it may have seen."""
        doubtful = 0
        for count, (tag, (_, position)) in enumerate(self.in_flight.items(), 1):
            if is_own and tag == last_delivered:
                return count, count
            # A client that sorts by priority may have passed over what it did not answer.
            if position < self._answered_through if is_own else tag <= last_delivered:
                doubtful = count
        return 0, doubtful
