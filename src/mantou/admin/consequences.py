"""What is at stake in a change, in the words that the console and the commands both use."""

from collections.abc import Collection
from dataclasses import replace

from mantou.admin.formats import counted, outcome
from mantou.admin.names import in_full, label
from mantou.admin.views import Affected, Count, Share, key_of
from mantou.core.model.address import Address
from mantou.core.model.subscription_key import SubscriptionKey

_MAX_NAMED = 5


def amount(count: Count, noun: str = "message") -> str:
    return "up to " * (count.upper_bound and count.messages > 0) + counted(count.messages, noun)


def and_held(count: Count) -> str:
    return f" plus {count.held:,} held for a retry" if count.held else ""


def with_held(count: Count, noun: str = "message") -> str:
    return amount(count, noun) + and_held(count)


def in_flight(
    number: int, verb: str = "may still process", how: str = "", *, more: bool = False
) -> list[str]:
    these = f"{number:,}" + " more" * more
    if number == 1:
        return [f"{these} is in flight: a consumer has it, and {verb} it{how}."]
    return [f"{these} are in flight: consumers have them, and {verb} them{how}."] * (number > 0)


def waiting(count: Count) -> Count:
    """What is taken by a change that leaves the messages in flight to their consumers."""
    return replace(count, messages=count.messages - count.in_flight, in_flight=0)


def left_in_flight(count: Count) -> list[str]:
    return in_flight(count.in_flight, "will keep", more=count.messages > count.in_flight)


def made_again(queues: Collection[Address]) -> list[str]:
    named = ", ".join(sorted(map(in_full, queues))[:_MAX_NAMED])
    if len(queues) == 1:
        return [f"{named} no longer exists, and is created again."]
    named += f" and {len(queues) - _MAX_NAMED:,} more" * (len(queues) > _MAX_NAMED)
    return [f"{named} no longer exist, and are created again."] * bool(queues)


def still_to_come(count: Count, *, held: bool = False) -> list[str]:
    lines = []
    if held and count.held:
        lines.append(f"{counted(count.held, 'message')} held for a retry will still come back.")
    if scheduled := count.scheduled + count.shared + count.mirrored:
        lines.append(f"{counted(scheduled, 'scheduled message')} will still arrive.")
    return lines


def of_purge(count: Count, *, is_whole: bool) -> list[str]:
    flying = in_flight(count.in_flight) if is_whole else left_in_flight(count)
    return flying + still_to_come(count)


def of_deletion(count: Count) -> list[str]:
    """What goes with a queue or a topic, besides its messages."""
    lines = [_loss(share) for share in count.subscriptions[:_MAX_NAMED]]
    if others := len(count.subscriptions[_MAX_NAMED:]):
        lines.append(f"{counted(others, 'more subscriber')} will lose messages too.")
    lines += in_flight(count.in_flight)
    if count.scheduled:
        lines.append(
            f"It cancels {counted(count.scheduled, 'scheduled message')}, with any repeats."
        )
    if count.mirrored:
        mirrored = counted(count.mirrored, "scheduled message")
        lines.append(f"It will miss {mirrored} for its virtual topic, which others still get.")
    return lines + _shared(count)


def of_deleting(key: SubscriptionKey) -> list[str]:
    """What goes with a subscription, besides its backlog."""
    if not key.is_mqtt:
        return []
    if key.is_shared:
        return ["It starts afresh when one of its sessions connects."]
    return ["Its filters and QoS 2 state go too, and a will that waits for its delay is sent now."]


def how_to_join(queue: str, selector: str | None) -> str:
    """For a shared subscription."""
    selecting = f", with the selector {selector}" if selector else ""
    return f"Programs join by consuming from the queue {queue}{selecting}"


def gone(name: str, count: Count) -> str:
    """For a queue or a topic that was deleted."""
    jobs = count.held + count.scheduled
    cancelled = f", and {counted(jobs, 'message')} that waited in the schedule" if jobs else ""
    return " ".join([f"Deleted {name}{cancelled}.", *_shared(count)])


def deleted(affected: Affected) -> str:
    held = f", {affected.held:,} of them held for a retry" if affected.held else ""
    text = outcome("Deleted", affected.messages, affected.skipped, affected.reason, held)
    return " ".join([text, *in_flight(affected.in_flight)])


def _shared(count: Count) -> list[str]:
    shared = counted(count.shared, "scheduled message")
    return [f"{shared} for other destinations too will stay, and make it again."] * bool(
        count.shared
    )


def _loss(share: Share) -> str:
    who = label(key_of(share.client_id, share.name, share.namespace))
    return f"The subscriber {who} loses {counted(share.messages, 'pending message')}."
