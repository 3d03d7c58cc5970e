import gc
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantou.core.model.address import topic
from mantou.core.model.content import Byte, Char, Content, Long, Short
from mantou.core.model.message import EncodedMessage
from mantou.core.model.settings import Limits
from mantou.core.selector import CONVERT_STRINGS, Selector, budget
from mantou.core.selector.index import SelectorIndex
from mantou.core.selector.values import to_single

LIMITS = Limits()
PREFIXES = ["", CONVERT_STRINGS]

WHOLE = [0, 1, 5, -5, 2**24, 2**24 + 1, -(2**24) - 1, 2**53, 2**53 + 1, 2**63 - 1]
NUMBERS = [*map(str, WHOLE), "0.1", "5.0", "-0.0", "16777217.0", "9007199254740993.0", "1e999"]
TEXTS = [*NUMBERS, "", "x", "true", "TRUE", "false", "+5", "05", "1e40"]
LITERALS = [
    *NUMBERS,
    *[f"{number}f" for number in NUMBERS],
    *[f"'{text}'" for text in TEXTS],
    *["TRUE", "FALSE", "5L", "0x5", "- -5", "-'5'", "-TRUE", "(5)", "4 + 1"],
]
VALUES = [
    *WHOLE,
    *map(Long, WHOLE),
    *map(float, NUMBERS),
    *[to_single(float(number)) for number in NUMBERS],
    *TEXTS,
    *[True, False, Byte(5), Short(1), Char("x"), Char("5"), float("nan"), b"x", [5], {}, None],
]


def message(properties, **headers):
    encoded = EncodedMessage()
    encoded.decoded = Content(destination=topic("t"), properties=properties, **headers)
    return encoded


def index_of(selectors):
    index = SelectorIndex()
    for item, selector in enumerate(selectors):
        index.add(item, selector)
    return index


def compiled(texts):
    return [Selector(text, LIMITS) for text in texts]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_every_literal_is_found_by_every_value_that_equals_it(prefix):
    selectors = compiled(f"{prefix}a = {literal}" for literal in LITERALS)
    index = index_of(selectors)
    for value in VALUES:
        sent = message({"a": value})
        matching = {n for n, each in enumerate(selectors) if each.matches(sent.content)}
        assert matching <= set(index.candidates(sent)), value


names = st.sampled_from(
    ["a", "a", "b", "(b)", "JMSType", "JMSPriority", "JMSRedelivered", "JMSXDeliveryCount"]
)
literals = st.sampled_from(["5", "'5'", "'x'", "TRUE", "2"]) | st.sampled_from(LITERALS)
values = st.sampled_from([5, "5", "x", True]) | st.sampled_from(VALUES)
clauses = st.one_of(
    names,
    st.builds("{} {} {}".format, names, st.sampled_from(["=", "=", "<>"]), literals | names),
    st.builds("{} = {}".format, literals, names),
    st.builds("{} = {} = FALSE".format, names, literals),
    st.builds("{} {}IN ('x', '5', 'x')".format, names, st.sampled_from(["", "NOT "])),
    st.builds("{} {}".format, names, st.sampled_from(["LIKE '%x%'", "IS NULL", "> 1"])),
)
conditions = st.recursive(
    clauses,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["AND", "OR"]), inner)
        | st.builds("NOT ({})".format, inner)
    ),
    max_leaves=4,
)
messages = st.builds(
    message,
    st.fixed_dictionaries({"a": values, "b": values}),
    type=st.sampled_from([None, "x", "5"]),
    priority=st.sampled_from([2, 5]),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(st.builds(str.__add__, st.sampled_from(PREFIXES), conditions), min_size=6),
    st.lists(messages, min_size=5),
    st.sets(st.integers(0, 5)),
    st.sampled_from([0, budget.MAX_STEPS]),
)
def test_the_candidates_include_all_that_match_once_each(texts, sent, leaving, max_steps):
    selectors = dict(enumerate(compiled(texts)))
    index = index_of(selectors.values())
    for item in leaving:
        index.remove(item)
        del selectors[item]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "MAX_STEPS", max_steps)
        for each in sent:
            found = list(index.candidates(each))
            assert len(found) == len(set(found))
            assert set(found) <= set(selectors)
            for item, selector in selectors.items():
                if selector.matches(each.content) or selector.matches(each.content, 1):
                    assert item in found, selector
    assert list(index) == list(selectors)


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("count", [10, 1_000])
@pytest.mark.parametrize(
    "pattern",
    [
        "customer = '{0}'",
        "{0} = number",
        "debt = -{0}",
        "wide = 900719925474099{0:04}",
        "JMSCorrelationID = '{0}'",
        "customer IN ('{0}', 'x{0}')",
        "customer = 'x{0}' OR number = {0}",
        "type = 'order' AND customer = '{0}'",
        "urgent AND number = {0} AND type IN ('order', 'refund')",
        "type LIKE '%rd%' AND number + 1 > 0 AND customer = '{0}'",
        "(type = 'order' AND customer = '{0}') OR (type = 'refund' AND number = {0})",
    ],
)
def test_a_message_takes_a_few_evaluations_however_many_selectors_there_are(pattern, count, prefix):
    selectors = compiled(prefix + pattern.format(n) for n in range(count))
    properties = {"type": "order", "urgent": True, "customer": "7", "number": 7, "debt": -7}
    sent = message(properties | {"wide": 9007199254740990007}, correlation_id="7")
    evaluated = list(index_of(selectors).candidates(sent))
    assert [n for n in evaluated if selectors[n].matches(sent.content)] == [7]
    assert len(evaluated) <= 3


def test_text_finds_the_one_number_that_it_converts_to():
    index = index_of(compiled(f"{CONVERT_STRINGS}a = {n}" for n in range(1_000)))
    assert list(index.candidates(message({"a": "7"}))) == [7]


def test_an_overrun_selects_unless_an_equality_rules_the_message_out():
    slow = " OR ".join(["long LIKE '%b%'"] * 200)
    selectors = compiled(f"({slow}) AND a = {n}" for n in range(5))
    sent = message({"long": "a" * 10**6, "a": 3})
    assert [n for n, each in enumerate(selectors) if each.matches(sent.content)] == [3]
    assert list(index_of(selectors).candidates(sent)) == [3]


def test_a_message_is_not_decoded_while_no_item_is_indexed():
    index = index_of([None, *compiled(["", "a > 1", "JMSRedelivered", "a = 1 OR b > 1", "a = 1"])])
    index.remove(5)
    undecodable = EncodedMessage()
    assert list(index.candidates(undecodable)) == [0, 1, 2, 3, 4]


def test_an_item_that_is_added_again_has_only_its_new_selector():
    index = index_of(compiled(f"a = {n}" for n in range(5)))
    index.add(0, Selector("a = 9", LIMITS))
    assert (list(index), len(index), 0 in index, 9 in index) == ([1, 2, 3, 4, 0], 5, True, False)
    assert list(index.candidates(message({"a": 0}))) == []
    assert list(index.candidates(message({"a": 9}))) == [0]
    with pytest.raises(KeyError):
        index.remove(9)


def test_an_index_keeps_no_closures_and_nothing_of_those_who_left():
    def traced():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        index, before = SelectorIndex(), traced()
        selectors = compiled(f"type = 'order' AND customer = '{n}'" for n in range(500))
        for item, selector in enumerate(selectors):
            selector.free_closures()
            index.add(item, selector)
        assert 7 in index.candidates(message({"type": "order", "customer": "7"}))
        assert traced() - before < 500 * 1_500
        for item in range(500):
            index.remove(item)
        selectors.clear()
        assert traced() - before < 5_000
    finally:
        tracemalloc.stop()
    assert sys.getsizeof(index) < 100
