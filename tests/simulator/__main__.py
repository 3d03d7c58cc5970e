"""Run many seeds, or replay one with its trace."""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulator.amqp.world import AmqpWorld
from tests.simulator.effects import AMQP_EFFECTS, EFFECTS, MQTT_EFFECTS
from tests.simulator.mqtt.world import MqttWorld
from tests.simulator.world import World

WORLDS = {
    "": (World, EFFECTS),
    "--mqtt": (MqttWorld, MQTT_EFFECTS),
    "--amqp": (AmqpWorld, AMQP_EFFECTS),
}


def _outcome(world, seed):
    history = world.simulate(seed)
    return history.violation, history.effects, history.digest()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--seed", type=int, help="replay this one, and print its trace")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes to use")
    parser.add_argument("--digests", action="store_true", help="print each history's digest")
    for flag in filter(None, WORLDS):
        text = f"simulate {flag[2:].upper()}'s clients"
        parser.add_argument(flag, dest="flag", action="store_const", const=flag, help=text)
    options = parser.parse_args()
    world, expected = WORLDS[options.flag or ""]
    if options.seed is not None:
        history = world.simulate(options.seed)
        print(*history.lines, f"Digest: {history.digest()}", sep="\n")
        return history.violation is not None

    seeds = range(options.first, options.first + options.seeds)
    effects, failed, started = Counter(), [], time.monotonic()
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(partial(_outcome, world), seeds, chunksize=10)
        for seed, (violation, its_effects, digest) in zip(seeds, outcomes, strict=True):
            effects += its_effects
            if options.digests:
                print(f"Seed {seed} has the digest {digest}")
            if violation is not None:
                failed.append(seed)
                print(f"Seed {seed} fails: {violation}", flush=True)
    for effect in expected:
        print(f"{effects[effect]:>12,}  {effect}")
    print(f"{len(failed):,} of {len(seeds):,} seeds failed, in {time.monotonic() - started:.0f} s.")
    if failed:
        words = filter(None, [options.flag, f"--seed {failed[0]}"])
        print("For a trace: python -m tests.simulator", *words)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
