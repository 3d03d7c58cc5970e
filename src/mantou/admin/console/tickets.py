"""Make what a form asks for happen once, however often the browser sends it.

Each form that is shown has a ticket. A ticket is good only in the process that gave it out, and
only while that remembers what came of it. So a repeat gets the first answer, or is refused.
"""

import asyncio
import hashlib
import secrets
from collections.abc import Awaitable, Callable, Mapping

from mantou.admin.errors import InvalidRequest, NotActive
from mantou.core.model.errors import BrokerError

Outcome = tuple[str, str]
"""The page to go to, and what to say there."""

INPUT_IS_KEPT = " Your input is kept."
STALE = (
    "This form is out of date: the broker has restarted or changed since it was opened. It did "
    f"nothing this time. If you had sent it before, check whether that worked.{INPUT_IS_KEPT}"
)
_REMEMBERED = 10_000


class Tickets:
    def __init__(self) -> None:
        self._prefix = secrets.token_hex(8)
        self._issued = 0
        self._forgotten_through = 0
        self._outcomes: dict[tuple[int, bytes], asyncio.Future[Outcome | BrokerError]] = {}

    def issue(self) -> str:
        self._issued += 1
        return f"{self._prefix}-{self._issued}"

    async def once(self, form: Mapping[str, str], run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """A form with other values is another request. A script's form has no ticket."""
        if "ticket" not in form:
            return await run()
        digest = hashlib.sha256(ascii(sorted(form.items())).encode()).digest()
        key = self._number(form["ticket"]), digest
        if key in self._outcomes:
            first = await asyncio.shield(self._outcomes[key])
            if isinstance(first, BrokerError):
                raise _bare(first)
            return first[0], f"{first[1]} The form came twice, and counted once."
        if key[0] <= self._forgotten_through:
            raise InvalidRequest(STALE)
        future = self._outcomes[key] = asyncio.get_running_loop().create_future()
        if len(self._outcomes) > _REMEMBERED:
            oldest = next(iter(self._outcomes))
            self._forgotten_through = max(self._forgotten_through, oldest[0])
            del self._outcomes[oldest]
        result: Outcome | BrokerError = NotActive(
            "This form was sent before, and cut short. Check what it did before you send it again."
        )
        try:
            result = outcome = await run()
        except BrokerError as error:
            result = _bare(error)
            raise
        finally:
            future.set_result(result)
        return outcome

    def _number(self, ticket: str) -> int:
        prefix, _, number = ticket.partition("-")
        if prefix != self._prefix or not (number.isdecimal() and len(number) < 20):
            raise InvalidRequest(STALE)
        if int(number) > self._issued:
            raise InvalidRequest(STALE)
        return int(number)


def _bare(error: BrokerError) -> BrokerError:
    """A copy without the traceback, which would keep the whole form in memory."""
    copy = BrokerError.__new__(type(error), *error.args)
    vars(copy).update(vars(error))
    return copy
