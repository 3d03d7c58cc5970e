"""Read values as people write them. Each function raises ValueError with the form that it wants."""

import math
import re
from datetime import UTC, datetime
from fractions import Fraction

_SIZE_UNITS = {"": 1, "k": 1024, "m": 1024**2, "g": 1024**3, "t": 1024**4}
_TIME_UNITS = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_TIME_WORDS = {
    word: length_ms
    for words, length_ms in {
        "ms msec msecs millis millisecond milliseconds": _TIME_UNITS["ms"],
        "s sec secs second seconds": _TIME_UNITS["s"],
        "m min mins minute minutes": _TIME_UNITS["m"],
        "h hr hrs hour hours": _TIME_UNITS["h"],
        "d day days": _TIME_UNITS["d"],
        "w wk wks week weeks": 7 * _TIME_UNITS["d"],
    }.items()
    for word in words.split()
}
_FLAGS = {"true": True, "yes": True, "on": True, "1": True}
_FLAGS |= {"false": False, "no": False, "off": False, "0": False}
_AMOUNT = r"((?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,6}|[0-9]{1,19})(?:\.[0-9]{1,9})?)\s*"
_SIZE = re.compile(_AMOUNT + r"(?:([kmgt])i?b?|b|bytes?)?")
_TIME_PART = re.compile(_AMOUNT + r"([A-Za-z]+)\s*")
# In one country this is a little over one, and in another over a thousand.
_FRACTION_OR_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_A_SIZE = "a size, such as 512 kb, 64 mb or 100 gb"
_A_TIME = "a time with its unit, such as 500ms, 30s, 15m, 1h30m or 7d"


def size(text: str) -> int:
    match = _SIZE.fullmatch(text.strip().lower())
    if not match or ("." in match[1] and not match[2]):
        raise ValueError(_A_SIZE)
    return math.floor(_times(match[1], _SIZE_UNITS[match[2] or ""], "a size"))


def duration_ms(text: str) -> int:
    """A time with its unit, or with several from the largest down. Only zero needs none."""
    if text.strip() == "0":
        return 0
    parts = _TIME_PART.findall(text)
    if not parts or _TIME_PART.sub("", text).strip():
        raise ValueError(_A_TIME)
    total_ms, previous_ms = Fraction(0), math.inf
    for amount, word in parts:
        if word == "M" and previous_ms != _TIME_UNITS["h"]:
            raise ValueError("a time in m or d, since M may mean minutes or months")
        unit_ms = _TIME_WORDS.get(word.lower())
        if unit_ms is None or unit_ms >= previous_ms:
            raise ValueError(_A_TIME)
        total_ms += _times(amount, unit_ms, "a time")
        previous_ms = unit_ms
    return math.ceil(total_ms)  # Zero often means never, so a short time must not round to it.


def grouped(text: str) -> int:
    """A whole number, which may have commas between its thousands."""
    is_grouped = re.fullmatch(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+", text.strip())
    return int(text.replace(",", "") if is_grouped else text)


def milliseconds(text: str) -> int:
    """A time in a place where a bare number counts milliseconds."""
    try:
        value = grouped(text)
    except ValueError:
        return duration_ms(text)
    if value < 0:
        raise ValueError("a time that is not negative")
    return value


def moment_ms(text: str) -> int:
    """An ISO 8601 time, which is in UTC unless it names a zone."""
    try:
        moment = datetime.fromisoformat(re.sub(" ?(UTC|GMT)$", "Z", text.strip().upper()))
    except ValueError:
        raise ValueError("a time such as 2025-03-01T09:00") from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


def past_ms(text: str, now_ms: int) -> int:
    """A moment, or the age of one."""
    age = re.sub(r"(?i)\sago$", "", text.strip())
    if _TIME_PART.match(age) and not re.match(r"(?i)[0-9]{8}T|[0-9]{4}W[0-9]", age):
        return max(now_ms - duration_ms(age), 0)
    try:
        return moment_ms(text)
    except ValueError as wanted:
        raise ValueError(f"an age such as 90m, or {wanted}") from None


def integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,19}", text.strip()):
        raise ValueError("a whole number, in digits only")
    return int(text)


def count(text: str) -> int:
    if (value := integer(text)) < 0:
        raise ValueError("a whole number that is not negative")
    return value


def positive(text: str) -> int:
    if (value := integer(text)) <= 0:
        raise ValueError("a whole number above zero")
    return value


def number(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,19}(\.[0-9]*)?|\.[0-9]+", text.strip()):
        raise ValueError("a number, such as 2 or 1.5")
    return float(text)


def port(text: str) -> int:
    if not re.fullmatch("[0-9]{1,5}", text.strip()) or int(text) > 65_535:
        raise ValueError("a port from 0 to 65535")
    return int(text)


def flag(text: str) -> bool:
    if (value := _FLAGS.get(text.strip().lower())) is None:
        raise ValueError("true or false")
    return value


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def show_size(value: int) -> str:
    unit = max((u for u, n in _SIZE_UNITS.items() if value % n == 0), key=_SIZE_UNITS.__getitem__)
    return f"{value // _SIZE_UNITS[unit]} {unit}b" if value and unit else str(value)


def show_duration(value_ms: int) -> str:
    unit = [unit for unit, length in _TIME_UNITS.items() if value_ms % length == 0][-1]
    return f"{value_ms // _TIME_UNITS[unit]}{unit}" if value_ms else "0"


def _times(amount: str, unit: int, what: str) -> Fraction:
    is_whole = unit == 1 and "," in amount  # Nobody writes a part of a byte or of a millisecond.
    if _FRACTION_OR_THOUSANDS.fullmatch(amount) and not is_whole:
        raise ValueError(f"{what} in plain digits, since {amount} may be a fraction or thousands")
    return Fraction(amount.replace(",", "")) * unit
