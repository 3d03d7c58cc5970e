"""Whom a scheduled message is bound for, by its own address or by the routes from there."""

from enum import Enum

from mantou.core.destinations import dead_letter_headers
from mantou.core.destinations.routes import Routes
from mantou.core.model.address import Address
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.persistence.log import Message
from mantou.core.publishing import job_headers

Recipient = Address | SubscriptionKey


class Tie(Enum):
    HELD = "It left this backlog, and comes back for a retry."
    OWN = "It is addressed to this destination alone, or arrives nowhere else."
    SHARED = "Others wait for it too. It makes this destination if that is missing."
    MIRRORED = "A virtual topic copies it to the queues that exist. The recipient is their pattern."


def ties(routes: Routes, job: Message) -> dict[Recipient, Tie]:
    address = job.content.destination
    if job_headers.is_held(job):
        return {dead_letter_headers.subscriber(job.content) or address: Tie.HELD}
    targets, mirrors = routes.foresee(address, job)
    found: dict[Recipient, Tie] = dict.fromkeys(mirrors, Tie.MIRRORED)
    for names in targets, set(address.parts()):
        for name in names:
            if found.get(name) is not Tie.OWN:
                found[name] = Tie.OWN if len(names) == 1 else Tie.SHARED
    return found


def tie(routes: Routes, job: Message, address: Address) -> Tie | None:
    found = ties(routes, job)
    is_mirrored = any(
        each is Tie.MIRRORED and covers(name, address) for name, each in found.items()
    )
    return found.get(address) or (Tie.MIRRORED if is_mirrored else None)


def covers(pattern: Recipient, whom: Recipient) -> bool:
    return isinstance(pattern, Address) and isinstance(whom, Address) and pattern.overlaps(whom)
