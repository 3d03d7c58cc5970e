"""Which dead letters a retry would send back, for the question that comes before it."""

from dataclasses import dataclass, field

from mantou.admin import views
from mantou.admin.service import snapshots
from mantou.admin.service.caller import Caller
from mantou.admin.service.selection import Budget, Selection, filter_for, queue_of
from mantou.core.destinations import backlog
from mantou.core.destinations.queue import Queue
from mantou.core.model.access import Right
from mantou.core.model.address import Address, queue, topic
from mantou.core.model.errors import AccessDenied, BrokerError, InvalidDestination
from mantou.core.model.subscription_key import is_reserved
from mantou.core.operations import actions
from mantou.core.persistence.log import Message


@dataclass(slots=True)
class RetryPreview:
    """`count` leaves out those that `stay`, of which the first does so for `reason`."""

    count: views.Count
    stay: int = 0
    forbidden: int = 0  # of those
    reason: str = ""
    creates: set[Address] = field(default_factory=set)


class Retries:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    async def preview(self, source: Address, which: int | Selection) -> RetryPreview:
        letters = queue_of(self._caller, source, Right.ADMIN)
        count = views.Count(messages=0, through=await letters.commits.last_shown_seq())
        preview, budget = RetryPreview(count), Budget()
        if isinstance(which, int):
            if letter := await backlog.find(letters, which):
                self._add(preview, letters, letter)
            return preview
        accepts = filter_for(self._caller, letters, which, Right.ADMIN)
        async for letter in backlog.scan([letters]):
            if letter.seq > count.through:
                break
            if budget.is_spent:
                count.messages += max(0, letters.count - budget.examined)
                count.upper_bound = True
                break
            budget.spend(letter)
            if accepts is None or accepts(letter):
                self._add(preview, letters, letter)
        return preview

    async def are_forbidden(self, source: Address, selection: Selection) -> bool:
        """Whether there are such letters, and the caller may send none of them back."""
        may = self._caller.may
        if not may(Right.ADMIN, source):
            return True
        if may(Right.WRITE, topic(">")) and all(may(right, queue(">")) for right in Right):
            return False
        preview = await self.preview(source, selection)
        return preview.forbidden > 0 and not preview.count.messages

    def check_rights(self, origin: Address) -> None:
        self._caller.require(Right.WRITE, origin)
        if self._is_gone(origin) and not origin.is_temporary:
            self._caller.require(Right.ADMIN, origin)
            if is_reserved(origin):
                raise InvalidDestination(
                    f"{str(origin)!r} is gone, and such a name now stands for a shared "
                    "subscription. Move the message instead."
                )

    def _is_gone(self, origin: Address) -> bool:
        return origin.is_queue and self._caller.broker.destinations.get(origin) is None

    def _add(self, preview: RetryPreview, letters: Queue, letter: Message) -> None:
        broker = self._caller.broker
        try:
            origin = actions.origin_of(letter.content)
            self.check_rights(origin)
            if not origin.is_queue:
                broker.actions.missed_by(letter.content, origin, None)
            elif origin.is_temporary:
                broker.destinations.open(origin)  # which never creates one
        except BrokerError as error:
            preview.stay += 1
            preview.forbidden += isinstance(error, AccessDenied)
            preview.reason = preview.reason or str(error)
            return
        preview.count.messages += 1
        if snapshots.is_in_flight(letters, letter):
            preview.count.in_flight += 1
        elif self._is_gone(origin):
            preview.creates.add(origin)
