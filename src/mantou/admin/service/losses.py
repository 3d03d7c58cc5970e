"""What damage has taken. A loss may name any destination, so only some users learn where it was."""

from mantou.admin import views
from mantou.admin.formats import lost
from mantou.admin.service.caller import Caller
from mantou.core.model.access import Right
from mantou.core.model.address import QUARANTINE, queue, topic
from mantou.core.persistence.loss import Loss


class Losses:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def report(self) -> views.Losses:
        caller = self._caller
        found, quarantine = dict(caller.broker.losses), caller.broker.destinations.get(QUARANTINE)
        shown = reversed(found.items()) if caller.sees_totals else ()
        return views.Losses(
            count=len(found),
            messages=_known(list(found.values())),
            uncounted=any(loss.messages is None for loss in found.values()),
            quarantined=quarantine.count if quarantine and caller.sees(QUARANTINE) else 0,
            through=max(found, default=0),
            items=[views.Loss(**loss._asdict()) for _, loss in shown],
        )

    def check_may_dismiss(self) -> None:
        self._caller.require_operator()
        for everything in queue(">"), topic(">"):
            self._caller.require(Right.ADMIN, everything)

    async def dismiss(self, through: int) -> views.Dismissed:
        self.check_may_dismiss()
        gone = await self._caller.broker.losses.dismiss(through)
        if gone:
            what = lost(_known(gone), any(loss.messages is None for loss in gone))
            self._caller.log(f"dismissed the loss of {what}")
        return views.Dismissed(dismissed=len(gone), left=self.report().count)


def _known(losses: list[Loss]) -> int:
    return sum(loss.messages or 0 for loss in losses)
