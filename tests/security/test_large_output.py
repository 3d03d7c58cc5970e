"""Large output arrives whole and in its place: from memory or disk, with TLS, before a close."""

import asyncio
import ssl
from random import Random
from unittest.mock import Mock

import pytest

from mantou.core.model.settings import KB, MB, BrokerSettings, Limits
from mantou.core.persistence.log import MessageRef
from mantou.protocols.deflated import Deflated
from mantou.server import unsent
from mantou.server.clock import new_event_loop
from mantou.server.connection import Connection
from mantou.server.outbox import Outbox
from tests.core.harness import Harness
from tests.security.certificates import client_context
from tests.support.process import PATIENCE_S

BODY = Random(0).randbytes(100_000) + bytes(30 * MB)


class Port:
    """Real connections on a real core, whose clock stands still until it is moved."""

    def __init__(self, core, folder, tls):
        self.core = core
        self.memory = core.broker.memory
        self._tls = tls
        self._accepted = asyncio.Queue()
        self._ends = []
        self.mock = Mock(outbox=Outbox(lambda: True), admit=self._accepted.put_nowait)
        self.mock.unsent = unsent.Unsent(core.broker, folder)
        self.mock.context.broker.limits = Limits()

    async def connect(self):
        number = self.server.sockets[0].getsockname()[1]
        reader, peer = await asyncio.open_connection("localhost", number, ssl=self._tls)
        link = await self._accepted.get()
        self._ends.append((peer, link))
        return link, reader

    async def want_memory(self):
        """Return once another large message has been given its turn."""
        turn = Mock()
        self.core.broker.pages.large.wait(turn, MessageRef(None, 99, 0, 0, MB))
        while not turn.take_turn.called:
            await self.core.advance(100)

    def close(self):
        for peer, link in self._ends:
            peer.transport.abort()
            link.abort()
        self.server.close()


@pytest.fixture(params=[new_event_loop, asyncio.new_event_loop])
def loop_factory(request):
    return request.param


@pytest.fixture(params=["plain", "tls"])
def run(request, loop_factory, keys, tmp_path):
    tls = request.param == "tls"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / "broker.crt", keys / "broker.key")

    async def with_port(test):
        core = await Harness(limits=Limits(max_memory_bytes=8 * MB)).start()
        port = Port(core, tmp_path, client_context(keys) if tls else None)
        port.server = await asyncio.get_running_loop().create_server(
            lambda: Connection(port.mock), "127.0.0.1", 0, ssl=context if tls else None
        )
        try:
            await asyncio.wait_for(test(port), PATIENCE_S)
        finally:
            port.close()
            await core.stop()
        assert port.memory.outgoing_bytes == port.memory.unsent_file_bytes == 0

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        yield lambda test: runner.run(with_port(test))


@pytest.mark.parametrize("form", [bytes, Deflated])
@pytest.mark.parametrize("ending", ["close", "hang_up"])
def test_it_is_written_as_the_peer_reads(run, form, ending):
    async def test(port):
        (link, reader), written, body = await port.connect(), asyncio.Event(), form(BODY)
        link.write_large(1, b"first", body)
        link.after_write(written.set)
        assert await reader.readexactly(5) == b"first"
        assert link._transport.get_write_buffer_size() < MB and not written.is_set()
        link.reply(b"answer")
        assert await reader.readexactly(len(BODY) + 6) == BODY + b"answer"
        await written.wait()
        assert port.memory.outgoing_bytes == 0

        link.write_large(2, b"", body, b"last")
        getattr(link, ending)()
        assert await reader.read() == BODY + b"last"

    run(test)


def test_a_peer_that_stops_writing_after_its_last_request_gets_all_of_it(run):
    async def test(port):
        link, reader = await port.connect()
        link.write_large(1, b"", BODY)
        link.reply(b"receipt")
        link.close()
        if (peer := port._ends[0][0]).can_write_eof():
            peer.write_eof()
        assert await reader.read() == BODY + b"receipt"

    run(test)


def test_peers_share_one_copy_which_moves_to_disk_when_another_needs_the_memory(run):
    async def test(port):
        ends = [await port.connect() for _ in range(3)]
        for start, (link, reader) in enumerate(ends):
            link.write_large(1, b"", memoryview(bytes(bytearray(BODY)))[start:])
            assert await reader.readexactly(KB) == BODY[start : start + KB]
        await port.core.advance(5_000)
        assert port.memory.outgoing_bytes == len(BODY)

        await port.want_memory()

        assert port.memory.outgoing_bytes == 0
        assert port.core.broker.spill_bytes == len(BODY)
        for start, (_, reader) in enumerate(ends):
            assert await reader.readexactly(len(BODY) - start - KB) == BODY[start + KB :]

    run(test)


@pytest.mark.parametrize("lack", ["disk", "max_spill_bytes"])
def test_with_no_room_a_peer_that_does_not_read_is_cut_off_in_the_end(run, monkeypatch, lack):
    async def test(port):
        if lack == "disk":
            monkeypatch.setattr(unsent, "free_bytes", lambda folder: 0)
        else:
            limits = Limits(max_memory_bytes=8 * MB, max_spill_bytes=MB)
            port.core.broker.reconfigure(BrokerSettings(limits=limits))
        link, _ = await port.connect()
        link.write_large(1, b"", BODY)

        await port.want_memory()

        assert port.core.clock.elapsed_ms >= 30_000 and link._transport.is_closing()

    run(test)
