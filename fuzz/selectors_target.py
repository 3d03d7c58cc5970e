"""A selector either is refused, or can be evaluated on any message."""

import math

from mantou.core.model.address import queue
from mantou.core.model.content import Byte, Char, Content, Float, Long
from mantou.core.model.errors import InvalidSelector
from mantou.core.model.settings import Limits
from mantou.core.selector import CONVERT_STRINGS, Selector

TOKENS = [
    f" {word} ".encode()
    for word in (
        *("AND", "OR", "NOT", "BETWEEN", "LIKE", "ESCAPE", "IN", "IS", "NULL", "TRUE", "FALSE"),
        *("INLIST(", "MAKELIST(", "XPATH", "<>", ">=", "/*", "*/", "--", "1e308", "0x7fffffff"),
        *("9223372036854775808", "0.0f", "'%_'", "JMSPriority", "JMSXDeliveryCount", "JMSReplyTo"),
    )
]

_LIMITS = Limits()
_VALUES = [5, "12", "a%b_" * 200, True, math.nan, Float(math.inf), Long(-(2**63)), Byte(0)]
_VALUES += [b"\0", [1, "a"], {"a": None}, Char("\ud800"), "1e999", -0.0, None]
# Each of the names a, b and c has each of the values in one of the messages.
_MESSAGES = [
    Content(
        destination=queue("q"),
        properties={
            name: _VALUES[turn * step % 15] for name, step in zip("abc", (1, 2, 7), strict=True)
        },
    )
    for turn in range(15)
]


def seeds():
    texts = [
        "a = 5 AND b <> 'it''s' OR NOT c",
        "(a + b) * -c / 2 % 3 >= 1.5e3 - 017 + 0xFFL",
        "a NOT BETWEEN b AND c AND JMSPriority > 4",
        "a LIKE '%a!%_%' ESCAPE '!' OR b NOT LIKE '%" + "a_b_" * 70 + "%'",
        "a IN ('12', 'b') AND \"b\" IS NOT NULL /* c */ -- d\n",
        "INLIST(MAKELIST(a, 1, 'x'), b) = TRUE",
    ]
    return [(prefix + text).encode() for text in texts for prefix in ("", CONVERT_STRINGS)]


def check(data):
    text = data.decode(errors="surrogateescape")
    try:
        selector = Selector(text, _LIMITS)
    except InvalidSelector as error:
        assert "position" in str(error) or "max_selector_length" in str(error)
        return
    selected = [message for message in _MESSAGES if selector.matches(message, 1)]
    prefix = text.removesuffix(selector.expression)
    try:
        negation = Selector(f"{prefix}NOT ({selector.expression})", _LIMITS)
    except InvalidSelector:  # It was blank, or at the depth limit.
        return
    assert not any(negation.matches(message, 1) for message in selected)
