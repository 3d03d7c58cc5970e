"""What an operator should look at."""

from collections.abc import Iterator

from mantou.admin import names
from mantou.admin.formats import counted, lost, size, span
from mantou.admin.service.caller import Caller
from mantou.admin.service.listing import largest, slices, topic_count
from mantou.admin.service.losses import Losses
from mantou.admin.service.monitor import GROWTH_MINUTES, Monitor
from mantou.admin.service.sources import shown_topic
from mantou.admin.views import Concern, namespace_of
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.address import QUARANTINE, Address, Kind

_NEARLY_FULL = 0.8
_LONG_AWAY_MS = 3_600_000
_CONCERNS_OF_A_KIND = 5
# A send that waits for room looks again ten times a second.
_STILL_WAITING_MS = 2_000


async def concerns(caller: Caller, monitor: Monitor, waiting: dict[Address, int]) -> list[Concern]:
    return [
        *_damage(caller),
        *_shortages(caller),
        *await _full(caller),
        *await _stuck_queues(caller, waiting),
        *await _growing(caller, monitor, waiting),
        *await _long_away(caller),
    ]


def _damage(caller: Caller) -> Iterator[Concern]:
    losses = Losses(caller).report()
    if losses.count:
        text = f"Damage to the store has cost {lost(losses.messages, losses.uncounted)}."
        yield Concern(kind="loss", text=text)
    if losses.quarantined:
        text = f"{QUARANTINE.name} holds {counted(losses.quarantined, 'damaged message')}."
        yield Concern(kind="quarantine", text=text, destination=str(QUARANTINE))


def _shortages(caller: Caller) -> Iterator[Concern]:
    broker = caller.broker
    store, limits = broker.store, broker.limits
    if not store.healthy:
        yield Concern(kind="store", text="The store is failing, so sends are refused. See the log.")
    for what, used, limit in (
        ("The store", store.size_bytes, limits.max_store_bytes),
        ("The spill file", store.spill_bytes, limits.max_spill_bytes),
        ("The log of retained messages", broker.retained.index.volume, limits.max_retained_bytes),
        ("Memory", broker.memory.used_bytes, limits.max_memory_bytes),
    ):
        if used > _NEARLY_FULL * limit:
            state = (
                f"holds {size(used)} of its {size(limit)}"
                if caller.sees_totals
                else "is filling up"
            )
            yield Concern(kind="memory" if what == "Memory" else "store", text=f"{what} {state}.")


async def _full(caller: Caller) -> list[Concern]:
    since_ms = caller.broker.clock.monotonic_ms() - _STILL_WAITING_MS
    found: dict[Destination, tuple[bool, float]] = {}  # whether it holds sends up, and how full
    async for destinations in slices(caller.broker.destinations):
        for each in destinations:
            holds_up = each.no_room_at_ms is not None and each.no_room_at_ms > since_ms
            limit = each.policy.max_bytes
            share = 0.0 if limit is None else each.volume / max(limit, 1)
            if (holds_up or share > _NEARLY_FULL) and caller.sees(each.address):
                found[each] = holds_up, share
    listed = []
    for each in await largest(_CONCERNS_OF_A_KIND, found):
        name, limit = each.address.name, each.policy.max_bytes
        texts = [f"Sends to {name} find no room, so they wait or are refused."] * found[each][0]
        if limit is not None:
            texts.append(
                f"{'It' if texts else name} holds {size(each.volume)} of its {size(limit)}."
            )
        where = None if each.address.is_temporary else str(each.address)
        listed.append(Concern(kind="full", text=" ".join(texts), destination=where))
    return listed


async def _stuck_queues(caller: Caller, waiting: dict[Address, int]) -> list[Concern]:
    broker = caller.broker
    dead: dict[Address, int] = {}
    paused: dict[Address, int] = {}
    async for addresses in slices(waiting):
        for address in addresses:
            found = broker.destinations.get(address)
            if found is not None and address.kind == Kind.QUEUE:
                if broker.dead_letters.is_dead_letter_destination(address):
                    dead[address] = waiting[address]
                elif found.paused and address != QUARANTINE:
                    paused[address] = waiting[address]
    concerns = []
    for address in await largest(_CONCERNS_OF_A_KIND, dead, caller.sees):
        text = f"{address.name} holds {counted(dead[address], 'dead letter')}."
        concerns.append(Concern(kind="dead_letters", text=text, destination=str(address)))
    for address in await largest(_CONCERNS_OF_A_KIND, paused, caller.sees):
        text = f"{address.name} is paused, with {counted(paused[address], 'message')} waiting."
        concerns.append(Concern(kind="paused", text=text, destination=str(address)))
    return concerns


async def _growing(caller: Caller, monitor: Monitor, waiting: dict[Address, int]) -> list[Concern]:
    def is_shown(address: Address) -> bool:
        return address in waiting and not address.is_temporary and caller.sees(address)

    growth, concerns = monitor.growth, []
    for address in await largest(_CONCERNS_OF_A_KIND, growth, is_shown):
        if caller.broker.destinations.get(address):
            gained = counted(growth[address], "message")
            text = f"{address.name} gained {gained} in {GROWTH_MINUTES} minutes."
            concerns.append(Concern(kind="growing", text=text, destination=str(address)))
    return concerns


async def _long_away(caller: Caller) -> list[Concern]:
    now_ms = caller.now_ms()
    pending: dict[Subscription, int] = {}
    async for subscriptions in slices(caller.broker.subscriptions, topic_count):
        for each in subscriptions:
            away = not each.is_connected and now_ms - each.last_seen_ms >= _LONG_AWAY_MS
            if away and (count := each.pending()[0]) and caller.sees_subscription(each):
                pending[each] = count
    return [
        Concern(
            kind="away",
            text=f"{names.label(each.key)} has "
            f"{'been away for' if each.has_connected else 'not connected in its first'} "
            f"{span(now_ms - each.last_seen_ms)}, with {counted(pending[each], 'message')} kept.",
            destination=str(shown_topic(each)),
            client_id=each.client_id,
            subscription=each.name,
            namespace=namespace_of(each.key),
        )
        for each in await largest(_CONCERNS_OF_A_KIND, pending)
    ]
