"""The messages that wait in the client, and whose turn it is.

Where handlers run side by side, each message group is a *lane*. One message of a lane has the turn,
from when it is next in line until its handler returns, and the others are parked behind it. A
message without a group is a lane of its own, so that its repeat after a reconnect waits for it.
"""

import heapq
import time
from bisect import insort
from collections import deque
from collections.abc import Hashable, Iterator
from itertools import chain
from operator import attrgetter

from mantou.client.delivery import Delivery
from mantou.client.retries import Waiters

_ORDER = attrgetter("order")
# Beyond these, retries and parked messages take up the prefetch, so that no more come.
_MAX_ASIDE = 1_000
_MAX_ASIDE_BYTES = 16 * 1024 * 1024


class Inbox:
    def __init__(self) -> None:
        self.has_lanes = False
        self.ready: deque[Delivery] = deque()
        self.delayed: list[tuple[float, int, Delivery]] = []  # a heap of retries
        self.parked = 0
        self.paused_until = 0.0  # 0: not paused
        self._lanes: dict[Hashable, deque[Delivery]] = {}
        self._running: set[Hashable] = set()

    def __iter__(self) -> Iterator[Delivery]:
        return chain(*self._lanes.values(), self.ready, (each for _, _, each in self.delayed))

    @property
    def next_retry_at(self) -> float | None:
        return self.paused_until or (self.delayed[0][0] if self.delayed else None)

    @property
    def is_full(self) -> bool:
        if (count := len(self.delayed) + self.parked) < 2:
            return False
        if count >= _MAX_ASIDE:
            return True
        aside = chain(*self._lanes.values(), (each for _, _, each in self.delayed))
        return sum(len(each.message.content or b"") for each in aside) >= _MAX_ASIDE_BYTES

    def first_unseen(self) -> int | None:
        """The `order` of the oldest message that the program has never had."""
        firsts = (
            next((each.order for each in line if each.retry_at is None), None)
            for line in (self.ready, *self._lanes.values())
        )
        return min((order for order in firsts if order is not None), default=None)

    def take(self) -> Delivery | None:
        """The next whose turn it is. Call `end_turn` for it."""
        if self.paused_until or self.delayed:
            now = time.monotonic()
            if now < self.paused_until:
                return None
            self.paused_until = 0.0
            while self.delayed and self.delayed[0][0] <= now:
                insort(self.ready, heapq.heappop(self.delayed)[2], key=_ORDER)
        while self.ready:
            delivery = self.ready.popleft()
            if not self.has_lanes:
                return delivery
            if delivery.lane is None:
                lane = delivery.message.group_id or delivery.key
                if (behind := self._lanes.get(lane)) is not None:
                    behind.append(delivery)
                    self.parked += 1
                    continue
                self._lanes[lane] = deque()
                delivery.lane = lane
            self._running.add(delivery.lane)
            return delivery
        return None

    def end_turn(self, delivery: Delivery) -> None:
        lane, delivery.lane = delivery.lane, None
        if lane is None:
            return
        self._running.discard(lane)
        if not (behind := self._lanes[lane]):
            del self._lanes[lane]
            return
        self.parked -= 1
        successor = behind.popleft()
        successor.lane = lane
        if successor.retry_at is None:
            insort(self.ready, successor, key=_ORDER)
        else:
            heapq.heappush(self.delayed, (successor.retry_at, successor.order, successor))

    def put_back(self, failed: Delivery, retry: Delivery, waiters: Waiters) -> None:
        assert retry.retry_at is not None
        if waiters is Waiters.EVERYBODY:
            self.paused_until = max(self.paused_until, retry.retry_at)
        if waiters is not Waiters.NOBODY and failed.lane is not None:
            self._lanes[failed.lane].appendleft(retry)
            self.parked += 1
        elif waiters is Waiters.EVERYBODY:
            insort(self.ready, retry, key=_ORDER)
        else:
            heapq.heappush(self.delayed, (retry.retry_at, retry.order, retry))

    def take_repeat(self, original: Delivery) -> Delivery | None:
        """Take out what the broker has sent again of a message from before a reconnect."""
        key, number = original.key, original.message.message_id.producer_sequence_id
        for each in self:
            # The number first, since a key is slow to make.
            if each.message.message_id.producer_sequence_id == number and each.key == key:
                self.remove(each)
                return each
        return None

    def remove(self, delivery: Delivery) -> bool:
        """False if it does not wait here."""
        behind = self._lanes.get(delivery.message.group_id or delivery.key, deque())
        if delivery in behind:
            behind.remove(delivery)
            self.parked -= 1
        elif delivery in self.ready:
            self.ready.remove(delivery)
        elif (entry := (delivery.retry_at or 0, delivery.order, delivery)) in self.delayed:
            self.delayed.remove(entry)
            heapq.heapify(self.delayed)
        else:
            return False
        self.end_turn(delivery)
        return True

    def clear(self) -> None:
        self.ready.clear()
        self.delayed.clear()
        self.parked = 0
        self._lanes = {lane: deque() for lane in self._running}
