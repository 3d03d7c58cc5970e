"""Accept HTTP connections, and give each only so long to begin its request."""

import asyncio
import logging
import os

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from mantou.config.settings import HttpSettings
from mantou.core.model.settings import Limits

log = logging.getLogger(__name__)

# Longer than monitors poll and proxies idle, so that they never race with a close.
_IDLE_S = 75
# Two names of the greatest length, in a script that takes nine bytes a letter in an address.
_MAX_LINE_BYTES = 32 * 1024
_MAX_CONNECTIONS = 1_000


class _CloseAtOnce(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class HttpListener:
    def __init__(self, app: web.Application, http: HttpSettings, limits: Limits) -> None:
        self._http = http
        self._patience_s = limits.login_timeout_ms / 1000
        # Most open files are left to the messaging ports.
        open_files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
        self._room = min(_MAX_CONNECTIONS, open_files // 4) if open_files > 0 else _MAX_CONNECTIONS
        self._runner = web.AppRunner(
            app,
            access_log=None,
            logger=log,
            keepalive_timeout=_IDLE_S,
            shutdown_timeout=0.2,
            max_line_size=_MAX_LINE_BYTES,
            max_field_size=_MAX_LINE_BYTES,
        )
        self._server: asyncio.Server | None = None
        self._silent: dict[object, asyncio.TimerHandle] = {}

    async def open(self) -> int:
        """Listen, and return the port. Raises OSError if the address cannot be had."""
        http = self._http
        await self._runner.setup()
        try:
            self._server = await asyncio.get_running_loop().create_server(
                self._accept,
                http.host,
                http.port,
                ssl=http.tls,
                ssl_handshake_timeout=self._patience_s if http.tls else None,
            )
        except OSError:
            await self._runner.cleanup()
            raise
        port: int = self._server.sockets[0].getsockname()[1]
        return port

    def heard(self, request: web.Request) -> None:
        if (timer := self._silent.pop(request.protocol, None)) is not None:
            timer.cancel()

    async def close(self) -> None:
        if self._server is not None:
            self._server.close()
            self._server = None
            await self._runner.cleanup()

    def _accept(self) -> asyncio.Protocol:
        assert self._runner.server is not None
        if len(self._runner.server.connections) >= self._room:
            return _CloseAtOnce()
        connection = self._runner.server()

        def give_up() -> None:
            del self._silent[connection]
            connection.force_close()

        self._silent[connection] = asyncio.get_running_loop().call_later(self._patience_s, give_up)
        return connection


def _hide_malformed_request(record: logging.LogRecord) -> bool:
    """aiohttp quotes the line that it could not parse, and that may hold a password."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
        record.msg = "Refused a malformed HTTP request" + (" from %s." if record.args else ".")
        record.exc_info = None
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return True


log.addFilter(_hide_malformed_request)
