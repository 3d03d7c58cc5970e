"""Search, sort and page a long list without holding up message traffic."""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from mantou.admin.errors import InvalidRequest
from mantou.admin.views import Page
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import subscriptions_of
from mantou.core.sessions.client import Client

T = TypeVar("T")

MAX_PAGE = 1_000
_SLICE = 100
# A loop that turns without ever resting can keep the store's thread from the interpreter's lock.
_WORK_S = 0.003
_REST_S = 0.001


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    search: str = ""
    # A column's name, after a minus sign for the largest first. Empty for the first column.
    sort: str = ""
    offset: int = 0
    limit: int = 50


class Pace:
    """Rests for the traffic, between the steps of one long job."""

    def __init__(self) -> None:
        self._rested_s = time.monotonic()

    async def rest_if_due(self) -> None:
        if time.monotonic() - self._rested_s >= _WORK_S:
            await self.rest()

    async def rest(self) -> None:
        await asyncio.sleep(_REST_S)
        self._rested_s = time.monotonic()


async def slices(
    items: Iterable[T], weight: Callable[[T], int] = lambda item: 1
) -> AsyncIterator[list[T]]:
    """Walk a snapshot of `items`, in slices of about equal weight, with rests for the traffic.

    The snapshot is taken in one step, so `items` must be a collection, not a filter over one.
    """
    part: list[T] = []
    room, pace, is_long = _SLICE, Pace(), False
    left = list(items)
    left.reverse()
    while left:  # Letting go of them all at the end would be a long step too.
        if room <= 0:
            yield part
            await pace.rest_if_due()
            part, room, is_long = [], _SLICE, True
        part.append(item := left.pop())
        room -= weight(item) or 1
    yield part
    if is_long:
        await pace.rest()  # or walks that follow each other would add up


async def largest(
    count: int, sizes: Mapping[T, Any], keep: Callable[[T], bool] = lambda item: True
) -> list[T]:
    found: list[T] = []
    async for part in slices(sizes):
        found = heapq.nlargest(count, [*found, *filter(keep, part)], key=sizes.__getitem__)
    return found


def topic_count(subscription: Subscription) -> int:
    """Its weight, since a wildcard's figures are sums over all its topics."""
    return len(subscription.topics)


def subscriber_count(destination: Destination) -> int:
    """Its weight, since a topic's figures are sums over all who read it."""
    return len(subscriptions_of(destination)) + len(destination.consumers)


def consumer_count(client: Client) -> int:
    return len(client.consumers)


async def select(
    items: Iterable[T],
    query: Query,
    *,
    keep: Callable[[T], bool],
    text: Callable[[T], str],
    columns: Mapping[str, Callable[[T], Any]],
    weight: Callable[[T], int] = lambda item: 1,
) -> Page[T]:
    column = query.sort.removeprefix("-") or next(iter(columns))
    if column not in columns:
        raise InvalidRequest(f"Cannot sort by {column!r}. Choose from: {', '.join(columns)}.")
    wanted = query.search.casefold()
    end, reverse = query.offset + query.limit, query.sort.startswith("-")
    found: list[T] = []
    keys: list[Any] = []
    runs: list[list[int]] = []  # places in `found`, each in order
    async for part in slices(items, weight):
        kept = [i for i in part if (not wanted or wanted in text(i).casefold()) and keep(i)]
        places = range(len(found), len(found) + len(kept))
        found += kept
        keys += map(columns[column], kept)
        if kept:
            runs.append(sorted(places, key=keys.__getitem__, reverse=reverse)[:end])
    order, pace = heapq.merge(*runs, key=keys.__getitem__, reverse=reverse), Pace()
    for passed in range(0, min(query.offset, len(found)), _SLICE):
        list(islice(order, min(_SLICE, query.offset - passed)))
        await pace.rest_if_due()
    page = [found[place] for place in islice(order, query.limit)]
    return Page(page, len(found), query.offset, query.limit)
