"""Drive the Python clients through drawn closes, failures and breaks, and check each history."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from functools import partial

from tests.client.seeded.checker import check
from tests.client.seeded.run import run
from tests.client.seeded.scenario import draw
from tests.support.activemq import ActiveMQ
from tests.support.serve import MantouProcess

_SHOWN = 5
_STRICT_ORDER = """<destinationPolicy><policyMap><defaultEntry>
<policyEntry strictOrderDispatch="true"/></defaultEntry></policyMap></destinationPolicy>"""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.client.seeded", description=__doc__)
    parser.add_argument("--seeds", type=int, default=300, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--times", type=int, default=1, help="how often to run each")
    parser.add_argument("--patience", type=float, default=20, help="seconds that make a hang")
    parser.add_argument("--activemq", action="store_true", help="run against ActiveMQ")
    options = parser.parse_args()

    started, tally, failed = time.monotonic(), Counter(), []
    seeds = sorted([*range(options.first, options.first + options.seeds)] * options.times)
    kind = partial(ActiveMQ, broker=_STRICT_ORDER) if options.activemq else MantouProcess
    with tempfile.TemporaryDirectory() as folder, kind(folder) as broker:
        for seed in seeds:
            scenario = draw(seed, is_activemq=options.activemq)
            history = run(scenario, broker, options.patience)
            tally["deliveries"] += len(history.turns)
            tally["subscriptions"] += sum(map(len, scenario.workers))
            tally["transactions"] += len(history.transactions)
            tally["faults"] += len(scenario.faults)
            if broken := check(scenario, history, is_activemq=options.activemq):
                failed.append(seed)
                print(f"\nSeed {seed}: {scenario}")
                for promise, text in broken[:_SHOWN]:
                    print(f"{promise}: {text}", flush=True)
    print(", ".join(f"{count:,} {name}" for name, count in tally.items()))
    print(f"{len(failed)} of {len(seeds)} failed, in {time.monotonic() - started:.0f} s.", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
