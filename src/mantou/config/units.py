"""Read values as people write them. Each function raises ValueError with the form that it wants."""

import re

_SIZE_UNITS = {"": 1, "k": 1024, "m": 1024**2, "g": 1024**3, "t": 1024**4}
_TIME_UNITS = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_TIME_WORDS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d"}
_FLAGS = {"true": True, "yes": True, "on": True, "1": True}
_FLAGS |= {"false": False, "no": False, "off": False, "0": False}
# Three decimals are left out on purpose: 1.024 may be a thousand and twenty-four.
_AMOUNT = r"([0-9]{1,19}(?:\.[0-9]{1,2})?)\s*"


def size(text: str) -> int:
    match = re.fullmatch(_AMOUNT + r"(?:([kmgt])(?:i?b)?|b)?", text.strip().lower())
    if not match or ("." in match[1] and not match[2]):
        raise ValueError("a size, such as 512 kb, 64 mb or 100 gb")
    return _times(match[1], _SIZE_UNITS[match[2] or ""])


def duration_ms(text: str) -> int:
    """A time with its unit. Only zero needs none."""
    if text.strip() == "0":
        return 0
    if match := re.fullmatch(_AMOUNT + "([a-z]+)", text.strip().lower()):
        unit = _TIME_WORDS.get(match[2].removesuffix("s"), match[2])
        if unit in _TIME_UNITS:
            return _times(match[1], _TIME_UNITS[unit])
    raise ValueError("a time with its unit, such as 500ms, 30s, 15m, 12h or 7d")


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


def _times(amount: str, unit: int) -> int:
    whole, _, fraction = amount.partition(".")
    return int(whole + fraction) * unit // int("1" + "0" * len(fraction))
