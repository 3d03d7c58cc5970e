"""Take in a request's body, within the limits on its size, its time and the broker's memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import BodyPartReader, MultipartReader, StreamReader, web
from yarl import query_to_pairs

from mantou.admin.errors import InvalidRequest, NotActive
from mantou.core.model.settings import KB, MB, Limits
from mantou.protocols.inflow import UNCOUNTED_BYTES, Arrival, Inflow

BODY = web.RequestKey("body", bytes)

_MAX_FIELDS = 1_000
_PARSED_AT_ONCE_BYTES = 64 * KB


@asynccontextmanager
async def taken_in(
    request: web.Request, limits: Limits, inflow: Inflow | None
) -> AsyncIterator[None]:
    """Inside, the body is `request[BODY]`, and counts as memory. A standby has no `inflow`."""
    turn = asyncio.Event()
    arrival = Arrival(turn.set)

    async def make_room(size: int) -> None:
        if inflow is None:
            raise NotActive("This node is not serving, so it takes no large request.")
        inflow.count(arrival, size)
        while not (request.content.at_eof() or inflow.may_go_on(arrival)):
            turn.clear()
            await turn.wait()

    try:
        _check_size(request.content_length or 0, limits)
        body = bytearray()
        while not request.content.at_eof():
            async for chunk in _next_megabyte(request, limits):
                body += chunk
                _check_size(len(body), limits)
                if len(body) > UNCOUNTED_BYTES:
                    await make_room(len(body))
        request[BODY] = bytes(body)
        del body
        if inflow is not None:
            inflow.step_aside(arrival)  # Its handler may wait for long.
        yield
    finally:
        request.pop(BODY, None)
        if inflow is not None:
            inflow.end(arrival)


async def _next_megabyte(request: web.Request, limits: Limits) -> AsyncIterator[bytes]:
    """Only the time spent waiting for the sender counts against it."""
    now = asyncio.get_running_loop().time
    size, waited_s = 0, 0.0
    while size < MB and not request.content.at_eof():
        began = now()
        left_s = limits.frame_timeout_ms / 1000 - waited_s if limits.frame_timeout_ms else None
        try:
            async with asyncio.timeout(left_s):
                chunk = await request.content.readany()
        except TimeoutError:
            request.protocol.force_close()
            raise ConnectionAbortedError from None
        except web.RequestPayloadError:
            raise InvalidRequest(
                "The body is not in the Content-Encoding or Transfer-Encoding that it states."
            ) from None
        waited_s += now() - began
        size += len(chunk)
        yield chunk


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.max_frame_bytes:
        raise web.HTTPRequestEntityTooLarge(
            limits.max_frame_bytes,
            text=f"The body is larger than {limits.max_frame_bytes:,} bytes. Send less, or raise "
            "max_frame_bytes.",
        )


async def posted_fields(request: web.Request) -> dict[str, str]:
    """The text fields of a form, or none if the body is no form."""
    try:
        if request.content_type == "multipart/form-data":
            return await _multipart_fields(request)
        if request.content_type not in ("", "application/x-www-form-urlencoded"):
            return {}
        charset = request.charset or "utf-8"
        text = request[BODY].rstrip().decode(charset)
        _check_count(text.count("&") + 1)
        return dict(query_to_pairs(text, encoding=charset))
    except (ValueError, LookupError) as error:
        raise InvalidRequest(f"The form cannot be read: {error}") from None


async def _multipart_fields(request: web.Request) -> dict[str, str]:
    body = request[BODY]
    stream = StreamReader(request.protocol, len(body) + 1)

    async def feed() -> None:
        for start in range(0, len(body), _PARSED_AT_ONCE_BYTES):
            stream.feed_data(body[start : start + _PARSED_AT_ONCE_BYTES])
            await asyncio.sleep(0)  # The parser gives way to others only when it runs dry.
        stream.feed_eof()

    feeding = asyncio.create_task(feed())
    try:
        return await _text_parts(MultipartReader(request.headers, stream))
    finally:
        feeding.cancel()


async def _text_parts(reader: MultipartReader) -> dict[str, str]:
    fields, count = {}, 0
    async for part in reader:
        _check_count(count := count + 1)
        if not isinstance(part, BodyPartReader) or part.name is None:
            raise ValueError("each part must be a field with a name")
        if not part.filename and part.headers.get("Content-Type", "text/").startswith("text/"):
            fields[part.name] = await part.text()
    return fields


def _check_count(count: int) -> None:
    if count > _MAX_FIELDS:
        raise ValueError(f"it has more than {_MAX_FIELDS:,} fields")
