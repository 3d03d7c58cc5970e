from itertools import pairwise

import pytest

from mantou.core.model.settings import MB, Limits
from mantou.server.buffers import Buffered
from mantou.server.watchdog import Watchdog
from tests.core.harness import FakeClock


class Peer:
    def __init__(self):
        self.clock = FakeClock()
        self.received_bytes = self.partial_bytes = 0
        self.has_written = False
        self.is_reading = True
        self.keeps_us_waiting = self.is_unused = False
        self.unread_bytes = self.unsent_bytes = 0
        self.writes_ms = []
        self.dropped = None
        self.watchdog = Watchdog(
            self, self.clock, Limits(login_timeout_ms=1_000, frame_timeout_ms=2_000)
        )

    def reply(self, data):
        self.has_written = True
        self.writes_ms.append(self.clock.elapsed_ms)

    def buffered(self):
        return Buffered(self.unread_bytes, self.unsent_bytes)

    def lies_unused(self):
        self.is_unused = True

    def drop(self, error):
        self.dropped = str(error)

    def wait(self, ms):
        until_ms = self.clock.elapsed_ms + ms
        while self.clock.fire_next(until_ms):
            pass

    def add_to_frame(self, size):
        self.received_bytes += size
        self.partial_bytes += size


@pytest.fixture
def peer():
    peer = Peer()
    peer.watchdog.excuse_login()
    return peer


def test_a_login_has_its_time_and_no_more():
    peer = Peer()
    peer.wait(999)
    assert peer.dropped is None
    peer.wait(1)
    assert "did not log in within 1,000 ms" in peer.dropped


def test_silence_counts_from_the_end_of_the_grace(peer):
    peer.watchdog.keep_alive(400, 0, b"", 1_000)
    peer.wait(1_399)
    assert peer.dropped is None
    peer.wait(1)
    assert "no heartbeat for 400 ms" in peer.dropped


def test_a_late_login_is_allowed_only_to_a_peer_that_reads_its_answers():
    peer = Peer()
    peer.watchdog.allow_late_login()
    peer.wait(999)
    assert not peer.is_unused
    peer.wait(100_000)
    assert peer.is_unused and peer.dropped is None
    peer.is_reading, peer.keeps_us_waiting = False, True
    peer.wait(250)
    assert "login_timeout" in peer.dropped


def test_heartbeats_that_we_do_not_read_count_and_so_does_their_absence(peer):
    peer.watchdog.keep_alive(400, 0, b"", 0)
    peer.is_reading = False
    for _ in range(20):
        peer.unread_bytes += 1
        peer.wait(300)
    assert peer.dropped is None
    peer.wait(200)
    assert "no heartbeat for 400 ms" in peer.dropped


def test_silence_does_not_count_while_we_leave_no_room_for_a_heartbeat(peer):
    peer.watchdog.keep_alive(400, 0, b"", 0)
    peer.is_reading, peer.unread_bytes = False, MB
    peer.wait(10_000)
    assert peer.dropped is None


def test_a_peer_for_which_we_wait_lives_for_as_long_as_it_reads(peer):
    peer.watchdog.keep_alive(400, 0, b"", 0)
    peer.is_reading, peer.keeps_us_waiting = False, True
    peer.unread_bytes = peer.unsent_bytes = MB
    for _ in range(20):
        peer.unsent_bytes -= 1
        peer.wait(300)
    assert peer.dropped is None
    peer.unsent_bytes += 1  # our own heartbeat
    peer.wait(200)
    assert "read nothing" in peer.dropped


@pytest.mark.parametrize("write_at_ms", [1, 249, 250, 251, 499, 700])
def test_we_are_never_silent_for_as_long_as_we_promised(peer, write_at_ms):
    peer.watchdog.keep_alive(0, 1_000, b"\n", 0)
    peer.wait(write_at_ms)
    peer.reply(b"a frame")
    peer.wait(10_000)
    moments = [0, *peer.writes_ms, peer.clock.elapsed_ms]
    assert max(later - earlier for earlier, later in pairwise(moments)) < 1_000


def test_a_frame_that_trickles_is_cut_off(peer):
    for _ in range(6):
        peer.add_to_frame(1)
        peer.wait(500)
    assert "incomplete after 2,000 ms" in peer.dropped


def test_a_large_frame_has_its_time_again_for_each_megabyte(peer):
    for _ in range(20):
        peer.add_to_frame(MB // 2)
        peer.wait(500)
    assert peer.dropped is None
