"""A listing that is made in slices says what one made in a single step would."""

import asyncio
import json
import random

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from mantou.admin.long_replies import long_json_reply
from mantou.admin.service import listing
from mantou.admin.service.listing import Query, largest, select, slices


@pytest.mark.parametrize("sort", ["size", "-size"])
@pytest.mark.parametrize("offset", [0, 30, 250, 990, 5_000])
async def test_page_is_cut_from_a_stable_sort_of_all_slices(sort, offset):
    rng = random.Random(offset)
    rows = [(number, rng.randrange(40)) for number in range(1_500)]
    page = await select(
        rows,
        Query(sort=sort, offset=offset, limit=50),
        keep=lambda row: row[0] % 3 > 0,
        text=str,
        columns={"size": lambda row: row[1]},
    )
    kept = [row for row in rows if row[0] % 3]
    kept.sort(key=lambda row: row[1], reverse=sort == "-size")
    assert (page.items, page.total) == (kept[offset : offset + 50], 1_000)


async def test_largest_are_found_in_any_slice():
    sizes = {number: number * 7 % 1_000 for number in range(1_000)}
    assert await largest(2, sizes, lambda number: number != 857) == [714, 571]


async def test_other_work_runs_between_two_slices(monkeypatch):
    monkeypatch.setattr(listing, "_WORK_S", 0)
    order = []
    async for part in slices(range(300)):
        order.append(len(part))
        asyncio.get_running_loop().call_soon(order.append, "other")
    assert order == [100, "other"] * 3


@pytest.mark.parametrize("count", [0, 1, 101, 20_000])
async def test_long_json_is_what_the_encoder_would_write(count):
    beans = {f"q.{n}": {"Name": "é\ud800", "Empty": [], "List": [{"n": n}]} for n in range(count)}
    value = [{"value": beans, "numbers": list(range(count)), "status": 200}]

    async def answer(request):
        return await long_json_reply(value, "application/json")

    app = web.Application()
    app.router.add_get("/", answer)
    async with TestClient(TestServer(app)) as client:
        reply = await client.get("/")
        assert await reply.text() == json.dumps(value) + "\n"
        assert (await client.head("/")).content_length == reply.content_length
