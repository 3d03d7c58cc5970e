"""Heartbeats that the broker has not read are seen, also where TLS has taken them in."""

import asyncio
import ssl

import pytest

from mantou.server.buffers import measure
from mantou.server.clock import new_event_loop
from tests.security.certificates import client_context
from tests.support.process import PATIENCE_S


@pytest.mark.parametrize("loop_factory", [new_event_loop, asyncio.new_event_loop])
@pytest.mark.parametrize("tls", [False, True])
def test_each_unread_heartbeat_shows(keys, loop_factory, tls):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / "broker.crt", keys / "broker.key")

    async def run():
        accepted = asyncio.Queue()
        server = await asyncio.start_server(
            lambda _, writer: accepted.put_nowait(writer),
            "127.0.0.1",
            0,
            ssl=context if tls else None,
        )
        port = server.sockets[0].getsockname()[1]
        _, peer = await asyncio.open_connection(
            "localhost", port, ssl=client_context(keys) if tls else None
        )
        ours = await accepted.get()
        ours.transport.pause_reading()
        for _ in range(3):
            before = measure(ours.transport).unread_bytes
            peer.write(b"\n")
            await asyncio.sleep(0.02)
            while measure(ours.transport).unread_bytes <= before:
                await asyncio.sleep(0.01)
        peer.transport.abort()
        ours.transport.abort()
        server.close()

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(asyncio.wait_for(run(), PATIENCE_S))
