"""A quick, seeded turn at each fuzz target. `python -m fuzz` is the long run."""

import random
import tracemalloc

import pytest

import fuzz

RUNS = 300
SLOW_RUNS = {"config": 60, "stomp_session": 15, "openwire_session": 15}
SLOW_RUNS |= {"mqtt": 60, "mqtt_session": 15}
SLOW_RUNS |= {"amqp": 30, "amqp_message": 150, "amqp_session": 10}
MAX_ALLOCATED_BYTES = 32 * 1024 * 1024
EDGES = [b"", b"\0", b"\xff", b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff", b"\x80\0\0\0", b"9" * 20]


def mutated(chance, seeds, tokens):
    data = bytearray(chance.choice(seeds))
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, len(data))
        other = chance.choice(seeds)
        splice = other[chance.randrange(len(other)) :][: chance.randint(1, 40)]
        new = chance.choice(
            [chance.randbytes(1), chance.choice(EDGES), chance.choice(tokens), splice]
        )
        data[start : start + chance.choice([0, 1, len(new), len(new)])] = new
    return bytes(data)


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_damaged_input_meets_only_our_own_errors_and_no_large_allocation(name):
    target, chance = fuzz.load(name), random.Random(name)
    seeds = target.seeds()
    for seed in seeds:
        target.check(seed)
    tracemalloc.start()
    try:
        for _ in range(SLOW_RUNS.get(name, RUNS)):
            data = mutated(chance, seeds, target.TOKENS)
            tracemalloc.reset_peak()
            target.check(data)
            assert tracemalloc.get_traced_memory()[1] < MAX_ALLOCATED_BYTES, data
    finally:
        tracemalloc.stop()
