"""Search, sort and page a long list without holding up message traffic."""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from mantou.admin.errors import InvalidRequest
from mantou.admin.views import Page
from mantou.core.destinations.subscription import Subscription

T = TypeVar("T")

MAX_PAGE = 1_000
_SLICE = 250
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


async def slices(
    items: Iterable[T], weight: Callable[[T], int] = lambda item: 1
) -> AsyncIterator[list[T]]:
    """Walk a snapshot of `items`, in slices of about equal weight, with rests for the traffic."""
    part: list[T] = []
    room, rested_s = _SLICE, time.monotonic()
    for item in list(items):
        if room <= 0:
            yield part
            if time.monotonic() - rested_s > _WORK_S:
                await asyncio.sleep(_REST_S)
                rested_s = time.monotonic()
            part, room = [], _SLICE
        part.append(item)
        room -= weight(item) or 1
    yield part


def topic_count(subscription: Subscription) -> int:
    """Its weight, since a wildcard's figures are sums over all its topics."""
    return len(subscription.topics)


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
    found: list[T] = []
    keys: list[Any] = []
    async for part in slices(items, weight):
        kept = [i for i in part if (not wanted or wanted in text(i).casefold()) and keep(i)]
        found += kept
        keys += map(columns[column], kept)
    first = heapq.nlargest if query.sort.startswith("-") else heapq.nsmallest
    order = first(query.offset + query.limit, range(len(found)), key=keys.__getitem__)
    return Page([found[i] for i in order[query.offset :]], len(found), query.offset, query.limit)
