"""Output that waits deflated arrives whole and in its place, with TLS too, and before a close."""

import asyncio
import ssl
from random import Random
from unittest.mock import Mock

import pytest

from mantou.core.model.settings import MB, Limits
from mantou.protocols.deflated import Deflated
from mantou.server.clock import new_event_loop
from mantou.server.connection import Connection
from mantou.server.outbox import Outbox
from tests.security.certificates import client_context
from tests.support.process import PATIENCE_S

BODY = Random(0).randbytes(100_000) + bytes(30 * MB)


@pytest.mark.parametrize("loop_factory", [new_event_loop, asyncio.new_event_loop])
@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("ending", ["close", "hang_up"])
def test_it_is_inflated_as_the_peer_reads(keys, loop_factory, tls, ending):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / "broker.crt", keys / "broker.key")

    async def run():
        accepted, written = asyncio.Queue(), asyncio.Event()
        port = Mock(outbox=Outbox(lambda: True), admit=accepted.put_nowait)
        port.context.broker.limits = Limits()
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(port), "127.0.0.1", 0, ssl=context if tls else None
        )
        reader, peer = await asyncio.open_connection(
            "localhost",
            server.sockets[0].getsockname()[1],
            ssl=client_context(keys) if tls else None,
        )
        link = await accepted.get()
        link.write(b"first", Deflated(BODY))
        link.after_write(written.set)
        assert await reader.readexactly(5) == b"first"
        assert link._transport.get_write_buffer_size() < MB and not written.is_set()
        link.reply(b"answer")
        assert await reader.readexactly(len(BODY) + 6) == BODY + b"answer"
        await written.wait()

        link.write(Deflated(BODY), b"last")
        getattr(link, ending)()
        assert await reader.read() == BODY + b"last"
        peer.transport.abort()
        link.abort()
        server.close()

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(asyncio.wait_for(run(), PATIENCE_S))
