from hypothesis import given, settings
from hypothesis import strategies as st

from mantou.core.address import queue, topic
from mantou.core.patterns import PatternMap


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


def test_the_closest_name_is_the_exact_one_and_then_ever_wider_wildcards():
    order = [topic(name) for name in ("a.b", "a.b.>", "a.*", "a.*.>", "a.>", "*.b", "*.*", ">")]
    patterns = filled(sorted(order))
    for address in order:
        assert patterns.closest(topic("a.b")) == address
        patterns.remove(address, address)
    assert patterns.closest(topic("a.b")) is None
    assert not patterns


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
