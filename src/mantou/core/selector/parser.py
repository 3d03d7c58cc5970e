"""Parse a selector by precedence climbing, straight into closures.

From the loosest binding: OR; AND; NOT; = <> IS; < <= > >= LIKE BETWEEN IN; + -; * / %; signs.
"""

from enum import Enum
from typing import NamedTuple

from mantou.core.model.content import Value
from mantou.core.model.errors import InvalidSelector
from mantou.core.model.settings import Limits
from mantou.core.selector import equalities, fields, operators, values
from mantou.core.selector.budget import Budget
from mantou.core.selector.equalities import Requirement
from mantou.core.selector.fields import Evaluate
from mantou.core.selector.lexer import Token, error_at, tokenize
from mantou.core.selector.like import Like

_OR, _AND, _EQUALITY, _RELATION, _SUM, _PRODUCT, _SIGN = range(1, 8)

_BINDING = {
    "OR": _OR,
    "AND": _AND,
    **dict.fromkeys(("=", "<>", "IS"), _EQUALITY),
    **dict.fromkeys(("<", "<=", ">", ">=", "LIKE", "BETWEEN", "IN", "NOT"), _RELATION),
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/%", _PRODUCT),
}


class _Type(Enum):
    """What is known about an expression before any message is seen."""

    CONDITION = "a condition"
    TEXT = "a string"
    COMPUTED = "a value"
    NULL = "NULL"
    IDENTIFIER = "an identifier"


class _Term(NamedTuple):
    evaluate: Evaluate
    type: _Type
    start: int
    is_literal: bool = False
    constant: Value = None  # of a literal, with or without a sign
    name: str = ""  # of an identifier
    requirement: Requirement | None = None  # what must hold for it to be true


class Parser:
    def __init__(self, text: str, limits: Limits, *, convert_strings: bool) -> None:
        self.identifiers: set[str] = set()
        self.requirement: Requirement | None = None
        self._text = text
        self._max_depth = limits.max_selector_depth
        self._convert = convert_strings
        self._tokens = tokenize(text)[::-1]
        self._next = self._tokens.pop()
        self._depth = 0
        self._budget = Budget()

    def parse(self, *, is_route: bool = False) -> Evaluate:
        if self._next.kind == "end":
            return operators.constant(True)
        try:
            term = self._expression(_OR)
        except RecursionError:
            raise self._error(0, "it is nested too deeply to compile; flatten it") from None
        self._expect("end", "an operator or the end")
        self.requirement = term.requirement
        return self._budget.enforced(self._condition(term), term.requirement, self._text, is_route)

    def _expression(self, weakest: int) -> _Term:
        """Parse for as long as the operators bind at least as tightly as `weakest`."""
        term = self._operand(weakest)
        depth = self._depth
        compared = False
        while (binding := _BINDING.get(self._next.kind, 0)) >= weakest:
            if binding <= _AND:
                self._depth = depth
                term = self._junction(term, binding)
            elif binding >= _SUM:
                term = self._arithmetic(term, binding)
            else:
                if compared:  # `a = b = c` nests, though it shows no brackets.
                    self._descend(self._next)
                compared = True
                evaluate, requirement = self._predicate(term, binding)
                term = _Term(evaluate, _Type.CONDITION, term.start, requirement=requirement)
        self._depth = depth
        return term

    def _junction(self, first: _Term, binding: int) -> _Term:
        operands, required = [self._condition(first)], [first.requirement]
        while self._accept("OR" if binding == _OR else "AND"):
            term = self._expression(binding + 1)
            operands.append(self._condition(term))
            required.append(term.requirement)
        evaluate = operators.junction(operands, decided_by=binding == _OR)
        combine = equalities.any_of if binding == _OR else equalities.all_of
        return _Term(evaluate, _Type.CONDITION, first.start, requirement=combine(required))

    def _arithmetic(self, first: _Term, binding: int) -> _Term:
        steps = []
        while _BINDING.get(self._next.kind) == binding:
            steps.append((self._take().kind, self._number(self._expression(binding + 1))))
        evaluate = operators.arithmetic(self._number(first), steps, self._convert, self._budget)
        return _Term(evaluate, _Type.COMPUTED, first.start)

    def _predicate(self, left: _Term, binding: int) -> tuple[Evaluate, Requirement | None]:
        requirement = None
        negated = self._accept("NOT")
        if negated and self._next.kind not in ("LIKE", "BETWEEN", "IN"):
            raise self._unexpected(self._next, "LIKE, BETWEEN or IN")
        match symbol := self._take().kind:
            case "IS":
                negated = self._accept("NOT")
                self._expect("NULL", "NULL")
                evaluate = operators.is_null(left.evaluate)
            case "LIKE":
                evaluate = operators.like(
                    left.evaluate, Like(self._string(), self._escape()), self._budget
                )
            case "IN":
                members = self._members()
                evaluate = operators.membership(left.evaluate, frozenset(members))
                if left.name and not negated:
                    requirement = equalities.equals(left.name, members, False)
            case "BETWEEN":
                low = self._ordered(self._expression(_SUM))
                self._expect("AND", "AND")
                high = self._ordered(self._expression(_SUM))
                operand = self._compared(self._ordered(left), low, high)
                bounds = self._compared(low, left), self._compared(high, left)
                return operators.between(operand, *bounds, self._convert, outside=negated), None
            case _:
                check = self._equatable if binding == _EQUALITY else self._ordered
                right = self._expression(binding + 1)
                operands = self._compared(check(left), right), self._compared(check(right), left)
                evaluate = operators.comparison(symbol, *operands, self._convert)
                named, other = (left, right) if left.name else (right, left)
                if symbol == "=" and named.name and other.constant is not None:
                    requirement = equalities.equals(named.name, (other.constant,), self._convert)
        return operators.negation(evaluate) if negated else evaluate, requirement

    def _operand(self, weakest: int) -> _Term:
        token = self._take()
        if token.kind == "literal":
            known = {bool: _Type.CONDITION, str: _Type.TEXT}.get(type(token.value), _Type.COMPUTED)
            evaluate = operators.constant(token.value)
            return _Term(evaluate, known, token.start, is_literal=True, constant=token.value)
        if token.kind == "NULL":
            return _Term(operators.constant(None), _Type.NULL, token.start)
        if token.kind == "name" and self._next.kind != "(":
            return self._identifier(token)
        if token.kind in ("XPATH", "XQUERY"):
            raise self._error(
                token.start,
                f"{token.kind} is not supported, since Mantou never reads a body to route it; "
                "copy the value into a property and select on that",
            )
        if token.kind not in ("name", "(", "NOT", "+", "-"):
            raise self._unexpected(token, "a value, a name or '('")
        self._descend(token)
        term = self._nested(token, weakest)
        self._depth -= 1
        return term

    def _nested(self, token: Token, weakest: int) -> _Term:
        if token.kind == "name":
            return self._call(token)
        if token.kind == "(":
            term = self._expression(_OR)
            self._expect(")", "')'")
            return term
        if token.kind == "NOT":
            operand = self._condition(self._expression(max(weakest, _EQUALITY)))
            return _Term(operators.negation(operand), _Type.CONDITION, token.start)
        term = self._operand(_SIGN)
        if token.kind == "+":
            return term
        evaluate = operators.minus(self._number(term), self._convert)
        constant = values.negate(term.constant, self._convert)
        return _Term(evaluate, _Type.COMPUTED, token.start, constant=constant)

    def _identifier(self, token: Token) -> _Term:
        name = str(token.value)
        if name in fields.UNRECORDED_FIELDS:
            raise self._error(token.start, f"{name} is not supported; select on a property")
        self.identifiers.add(name)
        is_true = equalities.equals(name, (True,), False)
        return _Term(
            fields.reader(name), _Type.IDENTIFIER, token.start, name=name, requirement=is_true
        )

    def _call(self, token: Token) -> _Term:
        name = str(token.value).upper()
        if name in ("REGEX", "REPLACE", "SPLIT"):
            raise self._error(
                token.start,
                f"the function {name} is not supported, since one regular expression could "
                "stall the broker; use LIKE or IN",
            )
        if name not in ("INLIST", "MAKELIST"):
            raise self._error(token.start, f"there is no function {token.text[:40]!r}")
        self._take()
        arguments = [self._expression(_SUM).evaluate]
        while self._accept(","):
            arguments.append(self._expression(_SUM).evaluate)
        self._expect(")", "',' or ')'")
        if name == "MAKELIST":
            return _Term(operators.make_list(arguments, self._budget), _Type.COMPUTED, token.start)
        if len(arguments) != 2:
            raise self._error(token.start, "INLIST takes a list and a value")
        members, wanted = arguments
        return _Term(operators.in_list(members, wanted, self._budget), _Type.CONDITION, token.start)

    def _members(self) -> tuple[str, ...]:
        self._expect("(", "'('")
        members = [self._string()]
        while self._accept(","):
            members.append(self._string())
        self._expect(")", "',' or ')'")
        return tuple(members)

    def _escape(self) -> str | None:
        if not self._accept("ESCAPE"):
            return None
        start = self._next.start
        if len(escape := self._string()) != 1:
            raise self._error(start, "ESCAPE takes exactly one character")
        return escape

    def _string(self) -> str:
        token = self._take()
        if token.kind != "literal" or not isinstance(token.value, str):
            raise self._unexpected(token, "a string in single quotes")
        return token.value

    def _condition(self, term: _Term) -> Evaluate:
        if term.type is _Type.IDENTIFIER:
            return operators.truth(term.evaluate)
        if term.type not in (_Type.CONDITION, _Type.NULL):
            raise self._error(term.start, f"expected a condition, but found {term.type.value}")
        return term.evaluate

    def _equatable(self, term: _Term) -> _Term:
        if term.type is _Type.NULL:
            raise self._error(term.start, "nothing equals NULL; write IS NULL or IS NOT NULL")
        return term

    def _ordered(self, term: _Term) -> _Term:
        if term.type not in (_Type.COMPUTED, _Type.IDENTIFIER):
            raise self._error(term.start, f"only numbers have an order, not {term.type.value}")
        return term

    def _compared(self, term: _Term, *others: _Term) -> Evaluate:
        """A comparison with a literal reads no further than that, unless it has to convert."""
        is_bounded = term.is_literal or all(
            other.is_literal and (other.type is _Type.TEXT or not self._convert) for other in others
        )
        return term.evaluate if is_bounded else self._budget.metered(term.evaluate)

    def _number(self, term: _Term) -> Evaluate:
        converts = self._convert and not term.is_literal
        return self._budget.metered(term.evaluate) if converts else term.evaluate

    def _descend(self, token: Token) -> None:
        self._depth += 1
        if self._depth > self._max_depth:
            raise self._error(
                token.start,
                f"it is nested more than {self._max_depth} deep; "
                "flatten it, or raise max_selector_depth",
            )

    def _take(self) -> Token:
        token = self._next
        if self._tokens:
            self._next = self._tokens.pop()
        return token

    def _accept(self, kind: str) -> bool:
        found = self._next.kind == kind
        if found:
            self._take()
        return found

    def _expect(self, kind: str, description: str) -> None:
        if not self._accept(kind):
            raise self._unexpected(self._next, description)

    def _unexpected(self, token: Token, wanted: str) -> InvalidSelector:
        found = "the end" if token.kind == "end" else repr(token.text[:40])
        return self._error(token.start, f"expected {wanted}, but found {found}")

    def _error(self, index: int, problem: str) -> InvalidSelector:
        return error_at(self._text, index, problem)
