"""Build the closure for each operator. A chain of operands is one loop, however long it is."""

from mantou.core.model.content import Content, Value
from mantou.core.selector import values
from mantou.core.selector.budget import Budget
from mantou.core.selector.fields import Evaluate
from mantou.core.selector.like import Like

# In steps of the budget: comparing with one member of a list, and keeping one character in memory.
_MEMBER_STEPS = 300
_KEPT_STEPS = 4


def constant(value: Value) -> Evaluate:
    return lambda content: value


def truth(operand: Evaluate) -> Evaluate:
    """Use a property as a condition. Anything but a boolean is false."""
    return lambda content: None if (value := operand(content)) is None else value is True


def negation(operand: Evaluate) -> Evaluate:
    return lambda content: None if (value := operand(content)) is None else not value


def junction(operands: list[Evaluate], *, decided_by: bool) -> Evaluate:
    """OR is decided by one true operand, and AND by one false one."""

    def evaluate(content: Content) -> Value:
        result: bool | None = not decided_by
        for operand in operands:
            value = operand(content)
            if value is decided_by:
                return decided_by
            if value is None:
                result = None
        return result

    return evaluate


def comparison(symbol: str, left: Evaluate, right: Evaluate, convert_strings: bool) -> Evaluate:
    test, compare = values.COMPARISONS[symbol], values.compare
    return lambda content: compare(test, left(content), right(content), convert_strings)


def between(
    operand: Evaluate, low: Evaluate, high: Evaluate, convert_strings: bool, *, outside: bool
) -> Evaluate:
    """JMS defines NOT BETWEEN as `a < low OR a > high`, which for text is not BETWEEN negated."""
    low_test = values.COMPARISONS["<" if outside else ">="]
    high_test = values.COMPARISONS[">" if outside else "<="]

    def evaluate(content: Content) -> Value:
        value = operand(content)
        first = values.compare(low_test, value, low(content), convert_strings)
        second = values.compare(high_test, value, high(content), convert_strings)
        if outside in (first, second):
            return outside
        return None if None in (first, second) else not outside

    return evaluate


def is_null(operand: Evaluate) -> Evaluate:
    return lambda content: operand(content) is None


def membership(operand: Evaluate, members: frozenset[str]) -> Evaluate:
    return lambda content: value in members if isinstance(value := operand(content), str) else None


def like(operand: Evaluate, pattern: Like, budget: Budget) -> Evaluate:
    test = pattern.matches
    if pattern.searches:
        operand = budget.metered(operand, pattern.steps_for)

    def evaluate(content: Content) -> Value:
        value = operand(content)
        return None if value is None else isinstance(value, str) and test(value)

    return evaluate


def arithmetic(
    first: Evaluate, steps: list[tuple[str, Evaluate]], convert: bool, budget: Budget
) -> Evaluate:
    budget.is_needed = True

    def evaluate(content: Content) -> Value:
        result = first(content)
        for symbol, operand in steps:
            result = values.calculate(symbol, result, operand(content), convert)
            if isinstance(result, str):
                budget.spend(len(result))
        return result

    return evaluate


def minus(operand: Evaluate, convert_strings: bool) -> Evaluate:
    return lambda content: values.negate(operand(content), convert_strings)


def make_list(items: list[Evaluate], budget: Budget) -> Evaluate:
    items = [budget.metered(item, lambda text: _KEPT_STEPS * len(text)) for item in items]
    return lambda content: [item(content) for item in items]


def in_list(items: Evaluate, wanted: Evaluate, budget: Budget) -> Evaluate:
    equal = values.COMPARISONS["="]
    items = budget.metered(items, _steps_for_list, list)

    def evaluate(content: Content) -> Value:
        members, value = items(content), wanted(content)
        if not isinstance(members, list):
            return None
        return any(values.compare(equal, member, value, False) for member in members)

    return evaluate


def _steps_for_list(members: list[Value]) -> int:
    return _MEMBER_STEPS * len(members) + sum(len(m) for m in members if isinstance(m, str))
