"""The broker keeps its promises in every seed, a seed replays, and the simulator can fail."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulator import planted
from tests.simulator.amqp import planted as planted_in_amqp
from tests.simulator.amqp.world import AmqpWorld
from tests.simulator.effects import AMQP_EFFECTS, EFFECTS, MQTT_EFFECTS
from tests.simulator.mqtt import planted as planted_in_mqtt
from tests.simulator.mqtt.world import MqttWorld
from tests.simulator.world import World

FLAGS = {World: (), MqttWorld: ("--mqtt",), AmqpWorld: ("--amqp",)}
BUGS = {name: (World, bug) for name, bug in planted.BUGS.items()}
BUGS |= {f"in MQTT {name}": (MqttWorld, bug) for name, bug in planted_in_mqtt.BUGS.items()}
BUGS |= {f"in AMQP {name}": (AmqpWorld, bug) for name, bug in planted_in_amqp.BUGS.items()}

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


@pytest.mark.parametrize(
    ("world", "seeds", "expected"),
    [(World, 300, EFFECTS), (MqttWorld, 200, MQTT_EFFECTS), (AmqpWorld, 80, AMQP_EFFECTS)],
    ids=["core", "MQTT", "AMQP"],
)
def test_every_seed_keeps_the_promises_and_every_action_and_fault_takes_effect(
    world, seeds, expected
):
    effects = Counter()
    for seed in range(seeds):
        history = world.simulate(seed)
        command = " ".join(["python -m tests.simulator", *FLAGS[world], f"--seed {seed}"])
        assert history.violation is None, f"See {command}"
        effects += history.effects
    assert [each for each in expected if not effects[each]] == []


@pytest.mark.parametrize(
    ("world", "seeds"), [(World, 12), (MqttWorld, 8), (AmqpWorld, 8)], ids=["core", "MQTT", "AMQP"]
)
def test_a_seed_replays_exactly_in_another_process(world, seeds):
    there = run(*FLAGS[world], "--seeds", str(seeds), "--jobs", "1", "--digests", hash_seed=1)
    # In the other order, so that nothing can depend on what ran before.
    here = [world.simulate(seed) for seed in reversed(range(seeds))][::-1]
    assert re.findall(r"digest (\w+)", there) == [history.digest() for history in here]
    assert run(*FLAGS[world], "--seed", "7", hash_seed=2).startswith("\n".join(here[7].lines))


@pytest.mark.parametrize(("world", "bug"), BUGS.values(), ids=BUGS)
def test_it_catches(world, bug):
    seeds = range(bug.first_seed, 1_000)
    with bug.plant():
        complaints = ((seed, world.simulate(seed).violation or "") for seed in seeds)
        seed = next((seed for seed, text in complaints if re.search(bug.complaint, text)), None)
    assert seed is not None
    assert world.simulate(seed).violation is None
