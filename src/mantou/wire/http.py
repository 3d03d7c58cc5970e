"""Recognise HTTP on a messaging port, and refuse it in a way that a browser or curl will show."""

import re

from mantou.core.model.errors import ProtocolError

_REQUEST = re.compile(rb"(?:GET|HEAD|POST|PUT|DELETE|OPTIONS|PATCH) ")
LONGEST_OPENING_BYTES = len("OPTIONS ")


class HttpRequest(ProtocolError):
    def __init__(self, protocols: str) -> None:
        super().__init__(
            f"This port takes {protocols}, not HTTP or WebSocket. The console and the HTTP API "
            "have a port of their own, 8161 by default."
        )

    def response(self) -> bytes:
        return (
            "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n"
            f"Content-Length: {len(str(self)) + 1}\r\n\r\n{self}\n"
        ).encode()


def is_request(opening: bytes | bytearray) -> bool:
    return _REQUEST.match(opening) is not None
