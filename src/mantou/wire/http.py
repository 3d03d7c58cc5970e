"""Recognise HTTP on a messaging port, and refuse it in a way that a browser or curl will show."""

import re
from http import HTTPStatus

from mantou.core.model.errors import ProtocolError

_REQUEST = re.compile(rb"(?:GET|HEAD|POST|PUT|DELETE|OPTIONS|PATCH) ")
LONGEST_OPENING_BYTES = len("OPTIONS ")


class HttpRequest(ProtocolError):
    def __init__(self, protocols: str) -> None:
        super().__init__(
            f"This port takes {protocols}, not HTTP or WebSocket. The console and the HTTP API "
            "have a port of their own, 8161 by default, and --ws-port opens one for WebSocket."
        )

    def response(self) -> bytes:
        return last_response(HTTPStatus.BAD_REQUEST, f"{self}\n")


def last_response(status: HTTPStatus, text: str = "", *headers: str) -> bytes:
    body = text.encode(errors="replace")
    lines = (
        f"HTTP/1.1 {status.value} {status.phrase}",
        "Content-Type: text/plain; charset=utf-8",
        "X-Content-Type-Options: nosniff",
        "Connection: close",
        f"Content-Length: {len(body)}",
        *headers,
    )
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


def is_request(opening: bytes | bytearray) -> bool:
    return _REQUEST.match(opening) is not None
