import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantou.core.model.address import queue, topic
from mantou.core.model.content import Byte, Char, Content, Long, Short
from mantou.core.model.errors import InvalidSelector
from mantou.core.model.settings import Limits
from mantou.core.selector import CONVERT_STRINGS, Selector
from mantou.core.selector.like import Like
from mantou.core.selector.values import to_single

MESSAGE = Content(
    destination=topic("buns"),
    producer_id="ID:a:1:1",
    producer_sequence=7,
    priority=6,
    timestamp_ms=1_000,
    correlation_id="c1",
    type="order",
    reply_to=queue("replies"),
    group_id="g",
    group_sequence=2,
    properties={
        "name": "O'Brien",
        "n": 5,
        "tiny": Byte(5),
        "small": Short(5),
        "wide": Long(5),
        "tenth": to_single(0.1),
        "half": 2.5,
        "yes": True,
        "no": False,
        "letter": Char("x"),
        "digits": "12",
        "word": "true",
        "blob": b"\x00",
        "a-b.c": 1,
        "馒头": 1,
        "$x_1": 1,
    },
)


def verdict(text):
    """True, False, or None for "unknown", which neither a selector nor its negation selects."""
    prefix = CONVERT_STRINGS if text.startswith(CONVERT_STRINGS) else ""
    if Selector(text, Limits()).matches(MESSAGE):
        return True
    negated = Selector(f"{prefix}NOT ({text.removeprefix(prefix)})", Limits())
    return False if negated.matches(MESSAGE) else None


TRUE = [
    "",
    "name = 'O''Brien'",
    "n = 5 and tiny = small AnD small = wide AND wide = 5.0",
    "n <> 6 AND n < 6 AND n <= 5 AND n > 4 AND n >= 5",
    "n = 0x5 AND n = 05 AND n = 5L AND n = 5. AND n = .5e1 AND n = 50E-1 AND 8 = 010",
    "1 + 2 * 3 = 7 AND (1 + 2) * 3 = 9 AND 7 - 2 - 1 = 4 AND -n = -5 AND +n = - -5",
    "n / 2 = half AND n % 2 = 1 AND -n % 2 = -1",
    "n / 0 > 1e308 AND -n / 0 < 0",
    "2147483647 + 1 < 0 AND 2147483647 + wide > 0 AND 9223372036854775807 + 1 < 0",
    "-9223372036854775808 < 0",
    "tenth = 0.1f AND tenth <> 0.1 AND 16777217 = 16777216f AND 16777217 <> 16777216d",
    "yes AND NOT no AND yes = TRUE AND no = false",
    "yes OR no AND no",
    "NOT n = 6",
    "yes = NOT no",
    "missing IS NULL AND n IS NOT NULL",
    "missing = 1 OR yes",
    "n BETWEEN 5 AND 6 AND n BETWEEN 4 AND 2 + 3 AND n NOT BETWEEN 6 AND 7",
    "n NOT BETWEEN 6 AND missing",
    "name IN ('a', 'O''Brien') AND name NOT IN ('a') AND letter = 'x'",
    "name LIKE 'O_B%' AND name NOT LIKE 'o%' AND '5%' LIKE '_!%' ESCAPE '!'",
    "name + '!' + n + yes = 'O''Brien!5true'",
    '"a-b.c" = 1 AND 馒头 = 1 AND $x_1 = 1',
    "n /* five */ = -- a comment\n 5",
    "inlist(MAKELIST(1, n, 'a'), 5)",
    "name <> 5",
    "JMSPriority = 6 AND JMSDeliveryMode = 'PERSISTENT' AND JMSType = 'order'",
    "JMSMessageID = 'ID:a:1:1:7' AND JMSCorrelationID = 'c1' AND JMSTimestamp = 1000",
    "JMSDestination = 'topic://buns' AND JMSReplyTo = 'queue://replies' AND JMSExpiration = 0",
    "JMSXGroupID = 'g' AND JMSXGroupSeq = 2 AND JMSXUserID IS NULL",
    "NOT JMSRedelivered AND JMSXDeliveryCount = 1",
    CONVERT_STRINGS + "digits = 12 AND digits > 11.5 AND 13 > digits AND digits BETWEEN 2 AND 20",
    CONVERT_STRINGS + "word = TRUE AND n = '5' AND tenth = '0.1' AND digits * 2 + digits = 36",
]
FALSE = [
    "digits = 12",
    "yes = 1",
    "name > 1",
    "name NOT BETWEEN 1 AND 2",
    "n",
    "blob = 'a'",
    "N IS NOT NULL",
    "n LIKE '5'",
    "missing = 1 AND no",
    "0 / 0 = 0 / 0",
    "n % 0 >= 0",
    "INLIST(MAKELIST(1, 2), n)",
    CONVERT_STRINGS + "name = 12",
]
UNKNOWN = [
    "missing",
    "NULL",
    "missing = 1",
    "1 <> missing",
    "missing = absent",
    "missing + 1 > 0",
    "name * 2 > 0",
    "missing = 1 AND yes",
    "missing = 1 OR no",
    "missing IN ('a')",
    "n NOT IN ('a')",
    "missing NOT LIKE '%'",
    "n BETWEEN 1 AND missing",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [(t, True) for t in TRUE] + [(t, False) for t in FALSE] + [(t, None) for t in UNKNOWN],
)
def test_a_selector_is_true_false_or_unknown(text, expected):
    assert verdict(text) is expected


@pytest.mark.parametrize(
    ("text", "position", "words"),
    [
        ("n =", 4, "found the end"),
        ("n == 1", 4, "found '='"),
        ("n != 1", 3, "write <>"),
        ("(n = 1", 7, "expected ')'"),
        ("n = 1 m", 7, "found 'm'"),
        ("name = 'abc", 8, "no closing quote"),
        ("n /* = 1", 3, "never closed"),
        ("a.b = 1", 2, "double quotes"),
        ("n + 1", 1, "expected a condition"),
        ("yes AND 'a'", 9, "expected a condition"),
        ("n = NULL", 5, "IS NULL"),
        ("name > 'a'", 8, "only numbers"),
        ("n IN (1)", 7, "a string"),
        ("n NOT 1", 7, "LIKE, BETWEEN or IN"),
        ("name LIKE 'a' ESCAPE 'ab'", 22, "one character"),
        ("n = 09", 5, "octal"),
        ("n = " + "9" * 5_000, 5, "64 bits"),
        ("XPATH '//a'", 1, "XPATH is not supported"),
        ("xquery '//a'", 1, "XQUERY is not supported"),
        ("yes AND REGEX('a', name)", 9, "REGEX is not supported"),
        ("upper(name) = 'A'", 1, "no function 'upper'"),
        ("JMSActiveMQBrokerInTime > 0", 1, "JMSActiveMQBrokerInTime is not supported"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_gives_the_position_and_the_cause(text, position, words):
    with pytest.raises(InvalidSelector, match=f"position {position} .*{re.escape(words)}"):
        Selector(text, Limits())


def test_the_length_limit_is_exact():
    limits = Limits(max_selector_length=5)
    assert Selector("n = 5", limits).matches(MESSAGE)
    with pytest.raises(InvalidSelector, match="max_selector_length"):
        Selector("n = 55", limits)


@pytest.mark.parametrize(
    "nest",
    [
        lambda depth: "(" * depth + "yes" + ")" * depth,
        lambda depth: "(no OR yes AND 1 + 1 * " * depth + "1" + " IS NULL OR yes)" * depth,
        lambda depth: "NOT " * depth + "yes",
        lambda depth: "- " * depth + "n = 5",
        lambda depth: "yes" + " = yes" * (depth + 1),
    ],
)
def test_the_depth_limit_is_exact(nest):
    with pytest.raises(InvalidSelector, match="max_selector_depth"):
        Selector(nest(51), Limits(max_selector_depth=50))
    assert Selector(nest(50), Limits(max_selector_depth=50)).matches(MESSAGE)


def test_a_depth_that_python_cannot_hold_is_refused_whatever_the_limit():
    with pytest.raises(InvalidSelector, match="nested too deeply"):
        Selector("(" * 20_000 + "yes" + ")" * 20_000, Limits(max_selector_depth=10**6))


@pytest.mark.parametrize(
    "text",
    [
        " OR ".join(f"n = {n}" for n in range(4_000, 0, -1)),
        " AND ".join(["(n = 5)"] * 4_000),
        "digits IN (" + ", ".join(f"'{n}'" for n in range(4_000)) + ")",
        " + ".join(["1"] * 4_000) + " = 4000",
    ],
    ids=["or", "and", "in", "sum"],
)
def test_a_long_chain_is_not_deep(text):
    assert Selector(text, Limits(max_selector_depth=1)).matches(MESSAGE)


def test_the_delivery_count_can_be_given_for_each_delivery():
    selector = Selector("JMSRedelivered AND JMSXDeliveryCount = 3", Limits())
    assert selector.matches(MESSAGE, redeliveries=2)
    assert not selector.matches(MESSAGE, redeliveries=1)


def like_by_backtracking(pattern, text):
    meanings = {"%": ".*", "_": ".", "!%": "%", "!_": "_", "!!": "!"}
    source = re.sub(r"![%_!]|[%_]", lambda match: meanings[match[0]], pattern)
    return re.fullmatch(source, text, re.DOTALL) is not None


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.text("ab%%_!", max_size=6), st.text("aab%_!\n", max_size=6))
def test_like_agrees_with_a_regular_expression(pattern, text):
    assert Like(pattern, "!").matches(text) == like_by_backtracking(pattern, text)


def test_like_finds_a_long_piece_with_gaps_wherever_it_lies():
    chance = random.Random(1)
    text = "".join(chance.choices("a\0😀", k=1_000))
    for start in (0, 1, 299, 300, 301, 599, 600, 700):
        piece = "".join(chance.choice((c, "_")) for c in text[start : start + 300])
        assert Like(f"%{piece}%", None).matches(text)
        assert not Like(f"%{piece[:-1]}b%", None).matches(text)
        assert not Like(f"%{piece}%" + "_" * (701 - start), None).matches(text)


def test_like_finishes_on_a_pattern_that_makes_backtracking_explode():
    like = Like("%a" * 10_000 + "%b%", None)
    assert not like.matches("a" * 60_000)
    assert like.matches("a" * 60_000 + "b")


@pytest.mark.parametrize("line_end", ["", "\n"])
def test_two_minus_signs_are_a_comment_only_before_a_line_end(line_end):
    assert Selector("n = 4--1" + line_end, Limits()).matches(MESSAGE) == (not line_end)
    assert Selector("-- which\rn = 4--1", Limits()).matches(MESSAGE)


def test_a_run_of_minus_signs_is_read_once():
    """At this length, a search for a line end from each would outlast the test's time limit."""
    with pytest.raises(InvalidSelector, match="max_selector_depth"):
        Selector("-" * 400_000 + "1 = n", Limits(max_selector_length=10**6))


LONG = {"a": "a" * 10**6, "b": "a" * 10**6, "digits": "1" * 10**6, "list": [0] * 10**5}


@pytest.mark.parametrize(
    "clause",
    [
        "a LIKE '%b%'",
        "a LIKE '%" + "a_" * 100 + "b%'",
        "a LIKE '%" + "_" * 200 + "b%'",
        "a <> b",
        "digits = 1",
        "digits BETWEEN 1 AND 2",
        "digits * 2 = 1",
        "-digits = 1",
        "a + '!' IN ('')",
        "INLIST(list, 1)",
        "INLIST(MAKELIST(a, b), 1)",
    ],
    ids=lambda clause: clause[:20],
)
def test_a_selector_that_would_take_too_long_is_given_up_without_losing_the_message(clause, caplog):
    selector = Selector(CONVERT_STRINGS + " OR ".join([clause] * 200) + " OR TRUE", Limits())
    assert not selector.matches(Content(destination=queue("q"), properties=LONG))
    assert "passes it over" in caplog.text
    assert selector.matches(Content(destination=queue("q"), properties={"a": "short"}))


def test_a_topics_message_is_then_selected():
    selector = Selector(" OR ".join(["a LIKE '%b%'"] * 200), Limits())
    assert selector.matches(Content(destination=topic("t"), properties=LONG))
    assert not selector.matches(Content(destination=topic("t"), properties={"a": "short"}))


@pytest.mark.parametrize(
    ("clause", "count"), [("a LIKE '%error_code%'", 40), ("a LIKE 'b%'", 1_000), ("a = 'b'", 1_000)]
)
def test_ordinary_clauses_on_a_long_property_stay_exact(clause, count):
    selector = Selector(CONVERT_STRINGS + " OR ".join([clause] * count), Limits())
    assert not selector.matches(Content(destination=topic("t"), properties=LONG))
