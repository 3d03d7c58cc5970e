"""The collector and the trimmer do their long work only when the heap calls for it."""

import gc
import sys
import weakref

import pytest

from mantou.core.model.settings import MB
from mantou.server.collector import BLOCKS_AN_ENTITY, Collector
from mantou.server.trimmer import Trimmer

BASE_BLOCKS = 1_000


class Cycle:
    def __init__(self):
        self.itself = self


class Heap:
    """A collector, and a count of blocks that a test sets."""

    def __init__(self, monkeypatch):
        self.blocks = BASE_BLOCKS
        monkeypatch.setattr(sys, "getallocatedblocks", lambda: self.blocks)
        self.collector = Collector()

    def frees_old_garbage(self, *, blocks, entities):
        cycle = Cycle()
        gc.collect(1)
        watched = weakref.ref(cycle)
        del cycle
        self.blocks = blocks
        self.collector.collect(entities)
        return watched() is None


@pytest.fixture
def heap(monkeypatch):
    thresholds = gc.get_threshold()
    yield Heap(monkeypatch)
    gc.set_threshold(*thresholds)


def test_young_garbage_goes_at_each_call(heap):
    watched = weakref.ref(Cycle())
    heap.collector.collect(0)
    assert watched() is None


def test_old_garbage_goes_each_time_that_the_heap_has_doubled(heap):
    assert not heap.frees_old_garbage(blocks=2_000, entities=0)
    assert heap.frees_old_garbage(blocks=2_001, entities=0)
    assert not heap.frees_old_garbage(blocks=4_002, entities=0)
    assert heap.frees_old_garbage(blocks=4_003, entities=0)


def test_entities_that_come_and_go_cost_no_full_collection_until_others_replace_them(heap):
    crowded = BASE_BLOCKS + 100_000 * BLOCKS_AN_ENTITY
    assert not heap.frees_old_garbage(blocks=crowded, entities=100_000)
    assert not heap.frees_old_garbage(blocks=crowded, entities=0)
    assert heap.frees_old_garbage(blocks=2 * crowded + 1, entities=100_000)


class Process:
    def __init__(self):
        self.message_bytes = self.gap_bytes = self.trims = 0
        self.trimmer = Trimmer(self.trim, lambda: 50 * MB + self.message_bytes + self.gap_bytes)

    def trim(self):
        self.gap_bytes = 0
        self.trims += 1

    def grow(self, message_mb, gap_mb):
        self.message_bytes += message_mb * MB
        self.gap_bytes += gap_mb * MB
        self.trimmer.step(self.message_bytes)


def test_gaps_stay_small_however_many_messages_are_held_and_go_with_them():
    process = Process()
    process.grow(64, 10)
    for _ in range(100):
        process.grow(6, 1)
        assert process.gap_bytes <= 8 * MB
    process.grow(-664, 664)
    assert process.gap_bytes == 0


def test_an_ordinary_or_a_steady_load_is_not_trimmed():
    process = Process()
    process.grow(63, 100)
    assert process.trims == 0
    for message_mb in 1, 0, 0, 0:
        process.grow(message_mb, 1)
    assert process.trims == 1
