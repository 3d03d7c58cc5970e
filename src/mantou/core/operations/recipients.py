"""Whom a scheduled message is bound for, by its own address or by the routes from there."""

from enum import Enum

from mantou.core.destinations.routes import Routes
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.address import Address
from mantou.core.persistence.log import Message
from mantou.core.publishing import job_headers

Recipient = Address | tuple[str, str]  # or a subscription's client ID and name


class Tie(Enum):
    HELD = "It left this backlog, and comes back for a retry."
    OWN = "It is addressed to this destination alone, or arrives nowhere else."
    SHARED = "Others wait for it too. It makes this destination if that is missing."
    MIRRORED = "A virtual topic copies it to the queues that exist. The recipient is their pattern."


def recipient(whom: Address | Subscription) -> Recipient:
    return (whom.client_id, whom.name) if isinstance(whom, Subscription) else whom


def ties(routes: Routes, job: Message) -> dict[Recipient, Tie]:
    address = job.content.destination
    if job_headers.is_held(job):
        return {job_headers.subscriber(job) or address: Tie.HELD}
    targets, mirrors = routes.foresee(address, job)
    found: dict[Recipient, Tie] = dict.fromkeys(mirrors, Tie.MIRRORED)
    for names in targets, set(address.parts()):
        for name in names:
            if found.get(name) is not Tie.OWN:
                found[name] = Tie.OWN if len(names) == 1 else Tie.SHARED
    return found


def tie(routes: Routes, job: Message, whom: Address | Subscription) -> Tie | None:
    if isinstance(whom, Subscription) and whom.id > job.seq:  # It was for an earlier namesake.
        return None
    found, key = ties(routes, job), recipient(whom)
    is_mirrored = any(each is Tie.MIRRORED and covers(name, key) for name, each in found.items())
    return found.get(key) or (Tie.MIRRORED if is_mirrored else None)


def covers(pattern: Recipient, whom: Recipient) -> bool:
    return isinstance(pattern, Address) and isinstance(whom, Address) and pattern.overlaps(whom)
