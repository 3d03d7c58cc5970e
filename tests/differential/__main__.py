"""Run drawn cases on Mantou and on the real ActiveMQ, and print each difference."""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

from tests.differential.brokers import ActiveMQ, Mantou
from tests.differential.run import Bench
from tests.differential.script import Case
from tests.differential.shrink import shrink


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--replay", type=Path, nargs="+", help="run printed cases instead")
    parser.add_argument("--against-itself", action="store_true", help="compare two ActiveMQs")
    parser.add_argument(
        "--shared", action="store_true", help="play a queue as a shared subscription"
    )
    parser.add_argument("--no-shrink", action="store_true", help="print cases as they were drawn")
    options = parser.parse_args()

    started, tally, differing = time.monotonic(), Counter(), []
    cases = options.replay or range(options.first, options.first + options.seeds)
    subject = ActiveMQ() if options.against_itself else Mantou()
    with Bench(ActiveMQ(), subject, shared=options.shared) as bench:
        for case in cases:
            outcome = (
                bench.replay(Case.parse(case.read_text())) if options.replay else bench.draw(case)
            )
            tally += outcome.tally
            if outcome.found:
                differing.append(case)
                shown = outcome if options.no_shrink else shrink(bench, outcome)
                print(f"<!-- case {case} -->\n{bench.report(shown)}\n", flush=True)
    for heading in ("steps", "deliveries", "avoided", "recognised"):
        counts = Counter({name: n for (kind, name), n in tally.items() if kind == heading})
        details = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
        print(f"{heading.title()}: {counts.total():,} ({details or 'none'})")
    print(
        f"{len(differing)} of {len(cases)} differed, in {time.monotonic() - started:.0f} s.",
        *differing,
    )
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
