"""Work out Spring's `#{...}`, as far as that needs no Java: arithmetic, text and look-ups."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

_Value = int | float | str | None
_Tables = Mapping[str, Callable[[str], str | None]]
_LITERAL = re.compile(r"""((?:'[^']*')+|(?:"[^"]*")+)|\b([0-9]+)[lL]\b""")
_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], _Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a / b if float in (type(a), type(b)) else _quotient(a, b),
    ast.Mod: lambda a, b: a - b * _quotient(a, b),
}
_NEEDS_JAVA = "needs Java. Write its value, or use ${...}"
_MAX_LENGTH = 1_000


def evaluate(expression: str, tables: _Tables) -> str:
    """Raises ValueError with a reason that completes "The expression ..."."""
    if len(expression) > _MAX_LENGTH:
        raise ValueError(f"is longer than {_MAX_LENGTH:,} characters. Write its value")
    for choice in expression.split("?:"):
        source = _LITERAL.sub(_in_python, choice.strip())
        try:
            value, _ = _value(ast.parse(" ".join(source.splitlines()), mode="eval").body, tables)
        except (SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(_NEEDS_JAVA) from None
        except ZeroDivisionError:
            raise ValueError("divides by zero. Correct it") from None
        if value not in (None, ""):
            return str(value)
    return ""


def _in_python(literal: re.Match[str]) -> str:
    """In Spring's text a backslash is itself, and a quote is written twice."""
    if text := literal[1]:
        return repr(text[1:-1].replace(text[0] * 2, text[0]))
    return f"long({literal[2]})"


def _value(node: ast.expr, tables: _Tables) -> tuple[_Value, int]:
    """The value, and how many bits Java gives it if it is a whole number."""
    match node:
        case ast.Constant(value=int() | float() | str() as value) if not isinstance(value, bool):
            return _fitted(value, 32)
        case ast.Call(func=ast.Name(id="long"), args=[ast.Constant(value=int() as value)]):
            return _fitted(value, 64)
        case ast.Subscript(value=ast.Name(id=table), slice=ast.Constant(value=str() as key)):
            if table in tables:
                return tables[table](key), 32
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _value(ast.BinOp(ast.Constant(0), ast.Sub(), operand), tables)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            (first, bits), (second, other_bits) = _value(left, tables), _value(right, tables)
            if not isinstance(first, str) and not isinstance(second, str):
                return _fitted(_OPERATORS[type(op)](first, second), max(bits, other_bits))
            if isinstance(op, ast.Add) and None not in (first, second):
                return f"{first}{second}", 32
    raise ValueError(_NEEDS_JAVA)


def _fitted(value: _Value, bits: int) -> tuple[_Value, int]:
    if isinstance(value, int) and not -(2 ** (bits - 1)) <= value < 2 ** (bits - 1):
        raise ValueError(
            f"overflows Java's {bits} bits, so ActiveMQ does not get the number that it shows. "
            "Write the number, or put L after the first one"
        )
    return value, bits


def _quotient(dividend: int, divisor: int) -> int:
    """Java rounds towards zero."""
    return abs(dividend) // abs(divisor) * (1 if (dividend < 0) == (divisor < 0) else -1)
