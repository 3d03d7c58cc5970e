"""Cron expressions, read as Unix reads them, and where ActiveMQ's reading is another."""

from datetime import datetime
from typing import TYPE_CHECKING

from mantou.core.model.errors import MalformedMessage

if TYPE_CHECKING:
    from cronsim import CronSim

CRON = "AMQ_SCHEDULED_CRON"

_FIELDS = {
    "minute": range(60),
    "hour": range(24),
    "day": range(1, 32),
    "month": range(1, 13),
    "weekday": range(7),
}
_SHORT_MONTHS = ((2, 28), (2, 29), (4, 30), (6, 30), (9, 30), (11, 30))


def next_ms(expression: str, after_ms: int) -> int:
    for due in _read(expression, datetime.fromtimestamp(after_ms / 1000)):
        # When the clocks go back, a local time comes twice, and the first may be over.
        for fold in (0, 1):
            if (due_ms := int(due.replace(fold=fold).timestamp() * 1000)) > after_ms:
                return due_ms
    raise _no_schedule(expression, "never due")


def warning(expression: str) -> str | None:
    """Say how ActiveMQ's times for it differ, if they do. Raises MalformedMessage."""
    times = _read(expression, datetime.min)
    if any(each.isalpha() or each == "#" for each in expression):
        return None  # ActiveMQ refuses it, so no program relies on its reading.
    if (reason := _difference(expression.replace("?", "*").split(), times)) is None:
        return None
    return f"The cron expression {expression[:100]!r} has other times in ActiveMQ. {reason}"


def _difference(texts: list[str], times: "CronSim") -> str | None:
    weekdays = {day % 7 for day in times.weekdays if isinstance(day, int)}
    ours = (times.minutes, times.hours, times.days, times.months, weekdays)
    for (field, every), text, values in zip(_FIELDS.items(), texts, ours, strict=True):
        if "/" in text and values != _multiples(text, every):
            return (
                f"Here the {field} {text[:40]!r} counts steps from its first value, and there it "
                "keeps the multiples of the step. List the values that you mean."
            )
    some_days, some_weekdays = len(times.days) < 31, len(weekdays) < 7
    if (some_days and some_weekdays) or (not times.day_and and (some_days or some_weekdays)):
        needed = "both" if times.day_and else "either"
        return (
            f"Here it is due on a date that fits {needed} of its day and weekday, which ActiveMQ "
            "does not keep to. Write * for one of them."
        )
    if 7 in times.weekdays and 0 not in times.weekdays:
        return "Here the weekday 7 is every Sunday, and ActiveMQ skips Sundays. Write 0."
    if _overshoots(times.days, times.months):
        return (
            "Here a day that a month lacks is left out, and ActiveMQ runs on into the next month, "
            "so that it fires on a wrong day or misses one."
        )
    return None


def _multiples(text: str, every: range) -> set[int] | None:
    """ActiveMQ's reading of a field with a step. None if it has none."""
    terms, _, step = text.partition("/")
    if not step.isdecimal():
        return None
    values: set[int] = set()
    for term in terms.split(","):
        first, _, last = term.partition("-")
        values.update(every if term == "*" else range(int(first), int(last or first) + 1))
    return {value for value in values if value % int(step) == 0}


def _overshoots(days: set[int], months: set[int]) -> bool:
    """Whether ActiveMQ goes wrong by counting on to a day beyond the end of a month."""
    for month, length in _SHORT_MONTHS:
        beyond = [day - length for day in days if day > length]
        if beyond and length not in days:
            misses_one = month + 1 in months and min(days) < min(beyond)
            begins_there = month in months and month - 1 not in months and min(days) > length
            if misses_one or begins_there:
                return True
    return False


def _read(expression: str, start: datetime) -> "CronSim":
    from cronsim import CronSim, CronSimError

    if len(expression.split()) != 5 or len(expression) > 1_000:
        raise _no_schedule(expression, "It needs five fields")
    try:
        return CronSim(expression.replace("?", "*"), start)
    except CronSimError as error:
        raise _no_schedule(expression, str(error)) from None


def _no_schedule(expression: str, reason: str) -> MalformedMessage:
    return MalformedMessage(
        f"{CRON} is {expression[:100]!r}, which is no schedule ({reason}). "
        "Write minute, hour, day, month and weekday, as in '0 3 * * *'."
    )
