"""Decide when Python looks for reference cycles, so that it seldom holds up the loop.

A collection stops everything, for a time that grows with the objects that it examines. So young
objects are examined often, while they are few. All objects are examined only when the heap is twice
what the broker's *entities* explain: its destinations, subscriptions, connections and consumers.
"""

import gc
import sys

# The last is out of reach, which leaves full collections to `Collector`.
_THRESHOLDS = (10_000, 1, 2**31 - 1)
BLOCKS_AN_ENTITY = 64  # about what one allocates


class Collector:
    def __init__(self) -> None:
        self._blocks = sys.getallocatedblocks()  # after the last full collection
        self._entities = 0  # at that time
        # Since then. The memory of those that left is no loss until new ones need more.
        self._most_entities = 0
        if self._blocks:  # With PYTHONMALLOC=malloc, nothing counts them.
            gc.set_threshold(*_THRESHOLDS)

    def collect(self, entities: int) -> None:
        """Call this often. Python counts allocations less frees, so it misses a steady turnover."""
        if not self._blocks:
            return
        gc.collect(1)
        self._most_entities = max(self._most_entities, entities)
        explained = self._blocks + BLOCKS_AN_ENTITY * (self._most_entities - self._entities)
        if sys.getallocatedblocks() > 2 * explained:
            gc.collect()
            self._blocks = sys.getallocatedblocks()
            self._entities = self._most_entities = entities
