"""Search, sort and page a long list without holding up message traffic."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from mantou.admin.errors import InvalidRequest
from mantou.admin.views import Page

T = TypeVar("T")

MAX_PAGE = 1_000
_SLICE = 250


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    search: str = ""
    # A column's name, after a minus sign for the largest first. Empty for the first column.
    sort: str = ""
    offset: int = 0
    limit: int = 50


async def slices(items: Iterable[T]) -> AsyncIterator[list[T]]:
    """Walk a snapshot of `items`, and let the loop turn between slices."""
    snapshot = list(items)
    for start in range(0, len(snapshot), _SLICE):
        if start:
            await asyncio.sleep(0)
        yield snapshot[start : start + _SLICE]


async def select(
    items: Iterable[T],
    query: Query,
    *,
    keep: Callable[[T], bool],
    text: Callable[[T], str],
    columns: Mapping[str, Callable[[T], Any]],
) -> Page[T]:
    column = query.sort.removeprefix("-") or next(iter(columns))
    if column not in columns:
        raise InvalidRequest(f"Cannot sort by {column!r}. Choose from: {', '.join(columns)}.")
    wanted = query.search.casefold()
    found: list[T] = []
    keys: list[Any] = []
    async for part in slices(items):
        kept = [i for i in part if (not wanted or wanted in text(i).casefold()) and keep(i)]
        found += kept
        keys += map(columns[column], kept)
    first = heapq.nlargest if query.sort.startswith("-") else heapq.nsmallest
    order = first(query.offset + query.limit, range(len(found)), key=keys.__getitem__)
    return Page([found[i] for i in order[query.offset :]], len(found), query.offset, query.limit)
