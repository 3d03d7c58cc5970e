"""`/api/message`: send with POST, and receive with GET or DELETE.

A message is acknowledged only once its reply is written, so a reader that gave up loses nothing.
"""

import re
import secrets
from collections.abc import Mapping
from urllib.parse import quote

from aiohttp import web

from mantou.admin.errors import InvalidRequest
from mantou.admin.exchange import form_fields, management, number, text_reply
from mantou.admin.guard import refuse_cross_site
from mantou.admin.intake import BODY
from mantou.admin.service.caller import Caller
from mantou.admin.service.drafts import NewMessage
from mantou.admin.service.messages import raw_body
from mantou.admin.service.receiver import Receiver
from mantou.admin.service.snapshots import plain
from mantou.core.model.address import Address, Kind
from mantou.core.model.content import BodyKind, Content
from mantou.core.model.errors import LimitExceeded

MAX_READERS = 1_000
_MAX_READ_TIMEOUT_MS = 20_000
_IDLE_MS = 30 * 60_000
# A reader that has never shown its cookie again probably keeps none.
_IDLE_WITHOUT_NAME_MS = 60_000
_COOKIE = "JSESSIONID"

_NO_PROPERTIES = frozenset(
    {"body", "destination", "type"}
    | {"JMSCorrelationID", "JMSDeliveryMode", "JMSPriority", "JMSReplyTo", "JMSTimeToLive"}
    | {"JMSType", "JMSXGroupID", "JMSXGroupSeq"}
)
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.$-]{1,200}")
# A property must not be able to steer the browser or the proxy that reads the reply.
_RESERVED_HEADER = re.compile(
    r"(access-control|content|cross-origin|proxy|x-accel|x-frame|x-content|x-sendfile)(-.*)?|"
    r"alt-svc|cache-control|clear-site-data|connection|date|destination|expires|id|keep-alive|"
    r"link|location|nel|referrer-policy|refresh|report-to|server|set-cookie2?|"
    r"strict-transport-security|te|trailer|transfer-encoding|upgrade|vary|www-authenticate",
    re.IGNORECASE,
)
_UNFIT_FOR_HEADER = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_XML_DECLARATION = re.compile(rb"<\?xml[^>]*\?>")

_ReaderKey = tuple[str | None, str, Address]


class MessageRoute:
    def __init__(self) -> None:
        self._readers: dict[_ReaderKey, Receiver] = {}

    async def post(self, request: web.Request) -> web.Response:
        admin = management(request)
        fields = await form_fields(request)
        if fields.get("action") == "unsubscribe" and "clientId" in fields:
            for key in [
                k for k in self._readers if k[:2] == _owner(admin.caller, fields["clientId"])
            ]:
                self._readers.pop(key).close()
            return text_reply("")
        draft = NewMessage(
            body=fields["body"] if "body" in fields else _text(request),
            properties={
                name: value
                for name, value in (fields if "body" in fields else request.query).items()
                if name not in _NO_PROPERTIES
            },
            persistent=fields.get("JMSDeliveryMode", "persistent").strip().lower() == "persistent",
            priority=number(fields, "JMSPriority", 5),
            time_to_live_ms=number(fields, "JMSTimeToLive", 0),
            correlation_id=fields.get("JMSCorrelationID"),
            type=fields.get("JMSType"),
            reply_to=fields.get("JMSReplyTo"),
            group_id=fields.get("JMSXGroupID"),
            group_sequence=number(fields, "JMSXGroupSeq", 0, low=-1),
        )
        message_id = await admin.messages.send(_destination(request, fields), draft)
        response = text_reply("Message sent")
        response.headers["messageID"] = message_id
        return response

    async def receive(self, request: web.Request) -> web.StreamResponse:
        refuse_cross_site(request)
        caller, query = management(request).caller, request.query
        address = _destination(request, query)
        wait_ms = number(query, "readTimeout", _MAX_READ_TIMEOUT_MS, low=-1)
        name = query.get("clientId") or request.cookies.get(_COOKIE)
        key = (*_owner(caller, name or secrets.token_hex(16)), address)
        # A queue keeps its messages itself, so only a topic needs a consumer between requests.
        stays = not address.is_queue and query.get("oneShot", "").lower() != "true"
        reader = self._reader(caller, key, request.headers.get("selector"), shared=stays)
        async with reader.next(min(wait_ms % 2**63, _MAX_READ_TIMEOUT_MS)) as message:
            response = (
                web.Response(status=204) if message is None else _reply(message.content, query)
            )
            if stays and not name:
                response.set_cookie(_COOKIE, key[1], path="/api", httponly=True, samesite="Strict")
            if request.transport is None or request.transport.is_closing():
                raise ConnectionResetError
            await response.prepare(request)
            await response.write_eof()
        if stays:
            reader.close_after(_IDLE_MS if name else _IDLE_WITHOUT_NAME_MS)
        else:
            reader.close()
        return response

    def _reader(
        self, caller: Caller, key: _ReaderKey, selector: str | None, *, shared: bool
    ) -> Receiver:
        known = self._readers.get(key)
        if known is not None and known.broker is caller.broker:
            usable = not known.closed and (known.selector == selector or known.is_busy)
            if usable or known.has_failed:
                return known
            known.close()
        if shared and len(self._readers) >= MAX_READERS:
            self._readers = {k: reader for k, reader in self._readers.items() if not reader.closed}
            if len(self._readers) >= MAX_READERS:
                raise LimitExceeded(
                    f"{MAX_READERS:,} HTTP clients are subscribed to topics already. Give yours a "
                    "clientId and keep to it, or add oneShot=true."
                )
        reader = Receiver(caller, key[2], selector)
        if shared:
            self._readers[key] = reader
        return reader


def _owner(caller: Caller, name: str) -> tuple[str | None, str]:
    return caller.user.name if caller.user else None, name


def _destination(request: web.Request, fields: Mapping[str, str]) -> Address:
    kind = Kind.TOPIC if fields.get("type", "topic").lower() == "topic" else Kind.QUEUE
    if name := fields.get("destination"):
        return Address.parse(name, kind)
    kind, name = Address.parse(request.match_info.get("tail", ""), kind)
    if not name:
        raise InvalidRequest("Name a destination, as in /api/message/orders?type=queue.")
    return Address(kind, name.replace("/", "."))


def _text(request: web.Request) -> str:
    if request.content_type == "multipart/form-data":
        raise InvalidRequest("Put the message's text in a field named body.")
    try:
        return request[BODY].decode(request.charset or "utf-8")
    except (UnicodeError, LookupError):
        raise InvalidRequest(
            "The body is not text in the charset of its Content-Type, or in UTF-8. Send bytes "
            "through /api/v1."
        ) from None


def _reply(content: Content, query: Mapping[str, str]) -> web.Response:
    body, kind = raw_body(content), content.body.kind
    if kind in (BodyKind.BYTES, BodyKind.OBJECT):
        content_type = "application/octet-stream"
    elif query.get("xml", "").lower() == "true":
        content_type = "application/xml; charset=utf-8"
    elif query.get("json", "").lower() == "true" or kind in (BodyKind.MAP, BodyKind.STREAM):
        content_type = "application/json"
    else:
        content_type = f"{'application/xml' if body[:1] == b'<' else 'text/plain'}; charset=utf-8"
    if kind is BodyKind.TEXT and (declaration := _XML_DECLARATION.match(body)):
        body = body[declaration.end() :]
    headers = {
        name: _header(value)
        for name, value in plain(content.properties).items()
        if _HEADER_NAME.fullmatch(name) and not _RESERVED_HEADER.fullmatch(name)
    }
    headers |= {
        "destination": _header(content.destination),
        "id": _header(content.message_id),
        "Content-Type": content_type,
        # XML can carry a page, and this one would have the console's origin.
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return web.Response(body=body, headers=headers)


def _header(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
    return _UNFIT_FOR_HEADER.sub(lambda match: quote(match[0], errors="replace"), text)
