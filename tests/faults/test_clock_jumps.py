"""Heartbeats and leases run on the monotonic clock, so a step of the wall clock is harmless.

libfaketime moves the wall clock of a real process, below Python, and leaves the other one alone.
"""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from mantou.core.model.address import queue
from tests.faults.connections import PROTOCOLS, Gone, OpenWire, Stomp
from tests.support.databases import SERVERS
from tests.support.requirements import require

DAY_S = 86_400
HEARTBEAT_MS = LEASE_MS = 2_000


class WallClock:
    def __init__(self, folder):
        library = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)
        require(library, "libfaketime: apt-get install libfaketime")
        self._file = folder / "offset"
        self.environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        self.set(0)

    def set(self, offset_s):
        (draft := self._file.with_suffix(".new")).write_text(f"{offset_s:+d}\n")
        draft.replace(self._file)


@pytest.fixture
def clock():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # a database server runs as another user
        yield WallClock(Path(folder))


def offset_seen_by(connection):
    """How far the broker's clock is from ours, going by a message that it stamps."""
    consumer = connection.subscribe(queue("time"))
    connection.send(queue("time"), b"")
    connection.ack(delivery := connection.receive())
    connection.stop(consumer)
    return int(delivery.headers["timestamp"]) / 1000 - time.time()


def test_heartbeats_go_on_and_silence_is_still_noticed(serve, connect, clock):
    broker = serve(env=clock.environment)
    witness = connect(Stomp, broker)
    for offset_s in DAY_S, -DAY_S:
        beating, silent = (
            [connect(protocol, broker, heartbeat_ms=HEARTBEAT_MS) for protocol in PROTOCOLS]
            for _ in range(2)
        )
        clock.set(offset_s)
        assert offset_seen_by(witness) == pytest.approx(offset_s, abs=600)

        unheard, deadline = set(beating), time.monotonic() + 60
        while silent or unheard:
            assert time.monotonic() < deadline
            for connection in beating:
                connection.beat()
                with suppress(TimeoutError):
                    connection.read(timeout=0.05)
                    unheard.discard(connection)
            for connection in list(silent):
                try:
                    connection.read(timeout=0.05)
                except TimeoutError:
                    pass
                except Gone:
                    silent.remove(connection)

        for connection in beating:
            connection.close()


@pytest.mark.parametrize("scheme", SERVERS)
def test_a_lease_is_neither_lost_nor_stuck(serve, connect, clock, tmp_path, scheme, monkeypatch):
    with SERVERS[scheme]() as server:
        flags = "--store", f"{server.create_database()}?lease_ms={LEASE_MS}"
        for name, value in clock.environment.items():
            monkeypatch.setenv(name, value)
        server.restart()
        active = serve(*flags)
        standby = serve(*flags, data=tmp_path / "standby", wait="standby")
        witness = connect(Stomp, active)

        for offset_s in DAY_S, -DAY_S:
            clock.set(offset_s)
            now = {"postgresql": "extract(epoch FROM now())", "mysql": "unix_timestamp()"}[scheme]
            database_s = float(server.sql(f"SELECT {now}")[0])
            assert database_s - time.time() == pytest.approx(offset_s, abs=600)
            term_ends = time.monotonic() + 1.2 * LEASE_MS / 1000
            while time.monotonic() < term_ends:
                assert offset_seen_by(witness) == pytest.approx(offset_s, abs=600)
                time.sleep(0.1)
        assert "Mantou is ready." not in standby.log
        witness.send(queue("orders"), b"confirmed")

        active.kill()
        clock.set(-2 * DAY_S)  # by the wall clock, the dead broker's lease has a day to run

        standby.wait_for("ready")
        heir = connect(OpenWire, standby)
        heir.subscribe(queue("orders"))
        assert heir.receive().body == b"confirmed"
