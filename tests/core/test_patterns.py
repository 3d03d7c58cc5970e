from itertools import chain, permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantou.core.model.address import queue, topic
from mantou.core.model.patterns import PatternMap
from mantou.core.model.policies import PolicyMap


def names(*segments):
    return st.lists(st.sampled_from(segments), min_size=1, max_size=4).map(".".join).map(topic)


CONCRETE = names("a", "b", "")
ANY = names("a", "b", "", "*", ">")


def filled(addresses):
    patterns = PatternMap()
    for address in addresses:
        patterns.add(address, address)
    return patterns


@settings(derandomize=True, deadline=None)
@given(st.sets(ANY), CONCRETE, ANY)
def test_lookups_agree_with_matching_each_name_in_turn(stored, concrete, pattern):
    patterns = filled(stored)
    assert sorted(patterns.matching(concrete)) == sorted(a for a in stored if a.matches(concrete))
    assert sorted(patterns.covered_by(pattern)) == sorted(
        a for a in stored if not a.is_pattern and pattern.matches(a)
    )


@settings(derandomize=True, deadline=None)
@given(ANY, ANY)
def test_two_patterns_overlap_if_some_name_matches_both(first, second):
    words = (product(("a", "b", "", ">"), repeat=length) for length in range(1, 6))
    concrete = (topic(".".join(each)) for each in chain(*words) if each[-1] != ">")
    shared = any(first.matches(name) and second.matches(name) for name in concrete)
    assert first.overlaps(second) == shared


def test_only_a_last_arrow_is_a_wildcard():
    assert not topic("a.>.z").matches(topic("a.b"))
    assert not topic("a.>.z").matches(topic("a.b.z"))
    assert topic("a.>.>").matches(topic("a.b"))


@pytest.mark.parametrize(
    ("name", "applies", "loses"),
    [
        ("a.b", "a.b", "a.*"),
        ("a.b", "a.*", "a.>"),
        ("a.b", "a.b.>", "a.>"),
        ("a.b", "a.>", ">"),
        ("a.b", "a.>", "*.>"),
        ("a.b", "*.b", "a.*"),
        ("eu.payments", "*.payments", "eu.>"),
        ("a.b.c", "a.*.c", "a.b.*"),
        ("a.b", "a.*", "a.b,c.d"),  # A list is ranked by its spelling, and is no exact name.
        ("a.b", "a.b,c.d", "a.>"),
        ("a.b", "a.b", "a.*,c.d"),
    ],
)
def test_of_two_policies_the_one_that_activemq_picks_applies(name, applies, loses):
    for entries in permutations([(queue(applies), "applies"), (queue(loses), "loses")]):
        assert PolicyMap(entries).get(queue(name)) == "applies"
        assert PolicyMap(entries).get(topic(name)) is None


def test_a_value_under_several_patterns_is_found_once():
    patterns, value = PatternMap(), []
    patterns.add(topic("a.*"), value)
    patterns.add(topic("a.>"), value)
    assert patterns.matching(topic("a.b")) == [value]


def test_queues_and_topics_are_kept_apart():
    assert filled([queue(">")]).matching(topic("a")) == []


def test_removal_takes_an_equal_value_and_ignores_an_absent_one():
    patterns = filled([topic("a.b")])
    patterns.remove(topic("a"), topic("a.b"))
    patterns.remove(topic("a.b"), "other")
    patterns.remove(queue("a.b"), "other")
    assert patterns
    patterns.remove(topic("a.b"), topic("a.b"))
    assert not patterns


def test_a_name_of_very_many_segments_needs_no_recursion():
    address = topic(".".join("a" * 20_000))
    patterns = filled([address])
    assert patterns.matching(address) == patterns.covered_by(topic(">")) == [address]
    patterns.remove(address, address)
    assert not patterns
