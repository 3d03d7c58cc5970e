"""Bound the work of one selector on one message.

Both have a limit on their size, but a selector can read a long property once for each of its
clauses. So an operator whose work grows with a value pays for it first, in steps of about one
character. The rest of the work is in proportion to the selector's length.
"""

import logging
from collections.abc import Callable
from typing import Any

from mantou.core.model.content import Content, Value
from mantou.core.selector.equalities import Requirement, may_hold
from mantou.core.selector.fields import Evaluate

logger = logging.getLogger("mantou.selector")

# Enough to search the largest property once, or one of 64 KB two thousand times.
MAX_STEPS = 2**27


class _Spent(Exception):
    pass


class Budget:
    def __init__(self) -> None:
        self.is_needed = False
        self._steps_left = MAX_STEPS
        self._overruns = 0

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise _Spent

    def metered(
        self, operand: Evaluate, steps_for: Callable[[Any], int] = len, kind: type = str
    ) -> Evaluate:
        """The same operand, which pays whenever its value is of this kind."""
        self.is_needed = True

        def evaluate(content: Content) -> Value:
            value = operand(content)
            if isinstance(value, kind):
                self.spend(steps_for(value))
            return value

        return evaluate

    def enforced(
        self, selector: Evaluate, requirement: Requirement | None, text: str, is_route: bool
    ) -> Evaluate:
        """If the budget runs out, give the answer that loses no message.

        A topic's or a route's would be gone if it were passed over. A queue's waits for another
        consumer. One that fails an equality that the selector requires is known not to match.
        """

        def evaluate(content: Content) -> Value:
            self._steps_left = MAX_STEPS
            try:
                return selector(content)
            except _Spent:
                selects = is_route or not content.destination.is_queue
                if selects and requirement is not None:
                    selects = may_hold(requirement, content)
                self._report(text, content, selects)
                return selects

        return evaluate if self.is_needed else selector

    def _report(self, text: str, content: Content, selects: bool) -> None:
        self._overruns += 1
        if self._overruns.bit_count() == 1:
            logger.warning(
                "The selector %r would take over %s steps on a message of %r, so it %s (%d so "
                "far). Shorten the selector, or the properties that it reads.",
                text[:100],
                f"{MAX_STEPS:,}",
                str(content.destination),
                "selects it" if selects else "passes it over",
                self._overruns,
            )
