"""A few seeds against the real ActiveMQ. `python -m tests.differential` runs many."""

from collections import Counter

import pytest

from tests.differential import bugs, page
from tests.differential.brokers import ActiveMQ, Mantou
from tests.differential.run import Bench
from tests.differential.script import Case
from tests.differential.shrink import shrink


@pytest.mark.parametrize(
    ("subject", "seeds", "shared"), [(Mantou, 8, False), (Mantou, 4, True), (ActiveMQ, 2, False)]
)
def test_drawn_scripts_end_as_they_do_on_activemq(subject, seeds, shared):
    tally = Counter()
    with Bench(ActiveMQ(), subject(), shared=shared) as bench:
        for seed in range(seeds):
            outcome = bench.draw(seed)
            assert not outcome.found, f"Seed {seed}:\n{bench.report(outcome)}"
            tally += outcome.tally

    assert tally["deliveries", "first"] > 10 * seeds and tally["deliveries", "again"]


def test_a_planted_bug_is_found_and_shrunk_to_a_short_case_that_replays():
    with Bench(ActiveMQ(), Mantou(plant=bugs.count_what_was_only_prefetched)) as bench:
        outcomes = (bench.draw(seed, steps=25) for seed in range(50))
        found = next(outcome for outcome in outcomes if outcome.found)
        case = Case.parse(bench.report(shrink(bench, found)))
        ((_, [theirs], [ours]),) = bench.replay(case).found

    assert (theirs.count, ours.count) == (1, 2)
    assert len(case.steps) <= 10 < len(found.case.steps)


def test_the_compatibility_page_lists_the_intended_differences():
    text = page.PAGE.read_text(encoding="utf-8")
    assert text == page.updated(text), "Run: python -m tests.differential.page"
