"""Replies that grow with the broker. They are encoded and sent in blocks, with rests between."""

import json
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Any

from aiohttp import web

from mantou.admin.exchange import view_fields
from mantou.admin.service.listing import Pace

_BLOCK_LENGTH = 64 * 1024
_SHORT_ITEMS = 100
# Deep enough for a list in an attribute of an MBean, in the value of one answer of several.
_SPLIT_LEVELS = 5

_encode = json.JSONEncoder(default=view_fields).encode


async def gathered_reply(chunks: AsyncIterator[str], content_type: str) -> web.Response:
    """Send a long text once all of it is made, so that a refusal halfway still gets its status."""
    blocks: deque[bytes] = deque()
    block, pace = bytearray(), Pace()
    async for chunk in chunks:
        block += chunk.encode(errors="replace")
        if len(block) >= _BLOCK_LENGTH:
            blocks.append(bytes(block))
            block.clear()
            await pace.rest_if_due()
    if not blocks:
        return web.Response(body=bytes(block), headers={"Content-Type": content_type})
    blocks.append(bytes(block))
    headers = {"Content-Type": content_type, "Content-Length": str(sum(map(len, blocks)))}
    return web.Response(body=_paced(blocks), headers=headers)


async def long_json_reply(value: object, content_type: str) -> web.Response:
    async def chunks() -> AsyncIterator[str]:
        for chunk in _json_chunks(value, _SPLIT_LEVELS):
            yield chunk
        yield "\n"

    return await gathered_reply(chunks(), f"{content_type}; charset=utf-8")


async def _paced(blocks: deque[bytes]) -> AsyncIterator[bytes]:
    """A write waits only for a reader that is slow."""
    pace = Pace()
    while blocks:
        yield blocks.popleft()
        await pace.rest_if_due()


def _json_chunks(value: Any, levels: int) -> Iterator[str]:
    if not levels or _is_short(value):
        yield _encode(value)
    elif isinstance(value, dict):
        for at, (key, item) in enumerate(value.items()):
            yield f"{', ' if at else '{'}{_encode(str(key))}: "
            yield from _json_chunks(item, levels - 1)
        yield "}"
    else:
        for at, item in enumerate(value):
            yield ", " if at else "["
            yield from _json_chunks(item, levels - 1)
        yield "]"


def _is_short(value: object) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return len(items) <= _SHORT_ITEMS and not any(
        each and isinstance(each, dict | list) for each in items
    )
