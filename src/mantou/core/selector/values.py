"""Compare and compute with Java's types. None is NULL, and "unknown" as well."""

import math
import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from mantou.core.model.content import Float, Long, Value

Comparison = Callable[[Any, Any], bool]

COMPARISONS: dict[str, Comparison] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

# A selector must not be able to build a huge string out of a modest message.
MAX_COMPUTED_TEXT = 1024 * 1024

_SINGLE = struct.Struct(">f")
_WHOLE = re.compile(r"[+-]?[0-9]{1,19}")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")


def to_single(number: float) -> Float:
    """Round to the nearest 32-bit float."""
    try:
        return Float(_SINGLE.unpack(_SINGLE.pack(number))[0])
    except OverflowError:
        return Float(math.inf if number > 0 else -math.inf)


def compare(test: Comparison, left: Value, right: Value, convert_strings: bool) -> bool | None:
    """Values of unlike types are unequal, and neither is the greater."""
    if left is None or right is None:
        return None
    if isinstance(left, str):
        if isinstance(right, str):
            return test(left, right)
        if convert_strings:
            left = _converted(left, like=right)
    elif convert_strings and isinstance(right, str):
        right = _converted(right, like=left)
    if isinstance(left, bool) or isinstance(right, bool):
        if type(left) is type(right):
            return test(left, right)
    elif isinstance(left, int | float) and isinstance(right, int | float):
        if isinstance(left, int) and isinstance(right, int):
            return test(left, right)
        if type(left) is float or type(right) is float:
            return test(float(left), float(right))
        return test(to_single(left), to_single(right))
    return test is operator.ne


def calculate(symbol: str, left: Value, right: Value, convert_strings: bool) -> Value:
    """Apply + - * / or %. As in ActiveMQ, + joins text, and / and % work in doubles."""
    if left is None or right is None:
        return None
    if symbol == "+" and isinstance(left, str):
        adds_a_number = convert_strings and not isinstance(right, str)
        if not adds_a_number or to_number(left, True) is None:
            return _joined(left, right)
    a, b = to_number(left, convert_strings), to_number(right, convert_strings)
    if a is None or b is None:
        return None
    if symbol == "/":
        if b == 0:
            return a * math.copysign(math.inf, b)  # Zero times infinity is NaN, as is 0/0.
        return float(a) / float(b)
    if symbol == "%":
        return math.nan if b == 0 or math.isinf(a) else math.fmod(a, b)
    result = a + b if symbol == "+" else a - b if symbol == "-" else a * b
    if isinstance(result, float):
        return result
    return _wrapped(result, wide=_is_long(a) or _is_long(b))


def negate(value: Value, convert_strings: bool) -> Value:
    number = to_number(value, convert_strings)
    if isinstance(number, int):
        return _wrapped(-number, wide=_is_long(number))
    return None if number is None else type(number)(-number)


def to_number(value: Value, convert_strings: bool) -> int | float | None:
    if isinstance(value, str) and convert_strings:
        if _WHOLE.fullmatch(value):
            return int(value)
        return float(value) if _DECIMAL.fullmatch(value) else None
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def to_boolean(text: str) -> bool:
    return text.lower() == "true"


def _converted(text: str, like: Value) -> Value:
    if isinstance(like, bool):
        return to_boolean(text)
    number = to_number(text, True)
    return to_single(number) if number is not None and isinstance(like, Float) else number


def _joined(left: str, right: Value) -> str | None:
    if not isinstance(right, str | int | float):
        return None
    tail = str(right).lower() if isinstance(right, bool) else str(right)
    return left + tail if len(left) + len(tail) <= MAX_COMPUTED_TEXT else None


def _is_long(number: float) -> bool:
    return isinstance(number, Long) or not -(2**31) <= number < 2**31


def _wrapped(number: int, *, wide: bool) -> int:
    """Overflow as Java does."""
    if wide:
        return Long((number + 2**63) % 2**64 - 2**63)
    return (number + 2**31) % 2**32 - 2**31
