"""Forget topics that are idle, so that a program may use a new name for each device or order.

The first few thousand are kept for the sake of their counters. Beyond that, a hand goes round all
topics, and takes those that had no message since it last came by. It moves only between two
changes, since a topic looks idle from when a send is routed to it until that is staged.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Final

from mantou.core.destinations.topic import Topic
from mantou.core.model.runtime import Runtime
from mantou.core.persistence.log import LogOwner

# A new topic takes two looks, so this many keep ahead of any rate of making them.
_LOOKS_FOR_EACH_NEW: Final = 3
_LOOKS_PER_TICK: Final = 2_000
_LOOKS_PER_TURN: Final = 750
_LOOKS_FOR_ROOM: Final = 10_000
_LOOKS_AFTER_A_REFUSAL: Final = 20  # until the next tick


class IdleTopics:
    def __init__(self, runtime: Runtime, kept: int, forget: Callable[[Topic], None]) -> None:
        # The cleaner's: trims what subscribers have just finished, and returns whose that was.
        self.trim_now: Callable[[], list[LogOwner]] = list
        self._runtime = runtime
        self._kept = kept
        self._forget = forget
        self._ring: OrderedDict[Topic, int] = OrderedDict()  # and what each had enqueued
        self._giving_way: dict[Topic, None] = {}
        self._owed_looks = 0
        self._looks_for_room = _LOOKS_FOR_ROOM

    def add(self, topic: Topic) -> None:
        self._ring[topic] = 0
        self._look(_LOOKS_FOR_EACH_NEW)

    def remove(self, topic: Topic) -> None:
        self._ring.pop(topic, None)
        self._giving_way.pop(topic, None)

    def tick(self) -> None:
        self._looks_for_room = _LOOKS_FOR_ROOM
        self._look(_LOOKS_PER_TICK)

    def make_room(self, count: int) -> bool:
        """Have that many give way to new destinations, in a moment. False if too few are idle."""
        for owner in self.trim_now():
            if isinstance(owner, Topic) and owner in self._ring and len(self._giving_way) < count:
                self._give_way_if_idle(owner)
        for _ in range(min(len(self._ring), self._looks_for_room)):
            if len(self._giving_way) >= count:
                break
            self._give_way_if_idle(self._next())
        if len(self._giving_way) < count:
            self._looks_for_room = _LOOKS_AFTER_A_REFUSAL
        return len(self._giving_way) >= count

    def _give_way_if_idle(self, topic: Topic) -> None:
        if topic.is_idle:
            self._giving_way[topic] = None
            self._runtime.defer(self._step)

    def _look(self, count: int) -> None:
        if len(self._ring) > self._kept:
            self._owed_looks = min(self._owed_looks + count, 2 * len(self._ring))
            self._runtime.defer(self._step)

    def _step(self) -> None:
        giving_way, self._giving_way = self._giving_way, {}
        for topic in giving_way:
            if topic.is_idle:
                self._forget(topic)
        for _ in range(min(self._owed_looks, _LOOKS_PER_TURN)):
            if len(self._ring) <= self._kept:
                self._owed_looks = 0
                return
            self._owed_looks -= 1
            topic = self._next()
            if self._ring[topic] != topic.enqueued:
                self._ring[topic] = topic.enqueued
            elif topic.is_idle:
                self._forget(topic)
        if self._owed_looks:
            self._runtime.defer(self._step)

    def _next(self) -> Topic:
        topic = next(iter(self._ring))
        self._ring.move_to_end(topic)
        return topic
