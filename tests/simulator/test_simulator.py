"""The broker keeps its promises in every seed, a seed replays, and the simulator can fail."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulator.effects import EFFECTS
from tests.simulator.planted import BUGS
from tests.simulator.world import simulate

SEEDS = 300

pytestmark = pytest.mark.timeout(900)


def run(*words, hash_seed):
    return subprocess.run(
        [sys.executable, "-m", "tests.simulator", *words],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONHASHSEED": str(hash_seed)},
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def test_every_seed_keeps_the_promises_and_every_action_and_fault_takes_effect():
    effects = Counter()
    for seed in range(SEEDS):
        history = simulate(seed)
        assert history.violation is None, f"See python -m tests.simulator --seed {seed}"
        effects += history.effects
    assert [each for each in EFFECTS if not effects[each]] == []


def test_a_seed_replays_exactly_in_another_process():
    there = run("--seeds", "20", "--jobs", "1", "--digests", hash_seed=1)
    # In the other order, so that nothing can depend on what ran before.
    here = [simulate(seed) for seed in reversed(range(20))][::-1]
    assert re.findall(r"digest (\w+)", there) == [history.digest() for history in here]
    assert run("--seed", "7", hash_seed=2).startswith("\n".join(here[7].lines))


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_it_catches(bug):
    with bug.plant():
        complaints = ((seed, simulate(seed).violation or "") for seed in range(1_000))
        seed = next((seed for seed, text in complaints if re.search(bug.complaint, text)), None)
    assert seed is not None
    assert simulate(seed).violation is None
