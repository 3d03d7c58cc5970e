"""JMS message selectors, with ActiveMQ's extensions.

A selector is parsed once into closures. Evaluating it never raises: whatever cannot be
computed is SQL's "unknown", and only "true" selects a message.
"""

from dataclasses import replace

from mantou.core.model.content import Content
from mantou.core.model.errors import InvalidSelector
from mantou.core.model.settings import Limits
from mantou.core.selector.fields import DELIVERY_FIELDS, Evaluate
from mantou.core.selector.lexer import tokenize
from mantou.core.selector.parser import Parser

CONVERT_STRINGS = "convert_string_expressions:"
"""A prefix that lets text compare with numbers and booleans. STOMP's properties are all text."""


class Selector:
    """A compiled selector. A blank one selects everything."""

    __slots__ = (
        "_evaluate",
        "_is_route",
        "_limits",
        "counts_deliveries",
        "expression",
        "requirement",
        "text",
    )

    def __init__(self, text: str, limits: Limits, *, is_route: bool = False) -> None:
        self.text = text
        self._is_route = is_route
        # The same condition reads the same here, whichever protocol it came by.
        self.expression = text.removeprefix(CONVERT_STRINGS)
        if len(self.expression) > limits.max_selector_length:
            raise InvalidSelector(
                f"The selector has {len(self.expression):,} characters, and the limit is "
                f"{limits.max_selector_length:,}. Shorten it, or raise max_selector_length."
            )
        self._limits = limits
        parser = self._parser()
        self._evaluate: Evaluate | None = parser.parse(is_route=is_route)
        # Whether the answer for one message can change from one delivery to the next.
        self.counts_deliveries = not DELIVERY_FIELDS.isdisjoint(parser.identifiers)
        # The equalities without which it selects nothing, by which an index finds it.
        self.requirement = parser.requirement

    @property
    def converts_strings(self) -> bool:
        return self.expression != self.text

    def matches(self, content: Content, redeliveries: int | None = None) -> bool:
        """`redeliveries`, if given, stands in for the content's own count."""
        if redeliveries is not None and self.counts_deliveries:
            content = replace(content, redeliveries=redeliveries)
        try:
            if self._evaluate is None:
                self._evaluate = self._parser().parse(is_route=self._is_route)
            return self._evaluate(content) is True
        except (RecursionError, InvalidSelector):  # Only if max_selector_depth is very high.
            return False

    def says_the_same_as(self, other: "Selector") -> bool:
        """Whether they differ at most in spacing, comments and the case of keywords."""
        return self.expression == other.expression or _words(self) == _words(other)

    def free_closures(self) -> None:
        """Free the closures, which take kilobytes, until they are next needed."""
        self._evaluate = None

    def _parser(self) -> Parser:
        return Parser(self.expression, self._limits, convert_strings=self.converts_strings)

    def __repr__(self) -> str:
        return f"Selector({self.text!r})"


def _words(selector: Selector) -> list[tuple[str, type, object]]:
    return [(token.kind, type(token.value), token.value) for token in tokenize(selector.expression)]
