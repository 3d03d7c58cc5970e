"""A Java connection logs in when it is first used, and hears why if that is refused."""

import socket
import time
from contextlib import ExitStack

import pytest

from mantou.wire.openwire import commands
from tests.faults.connections import LATER, OpenWire, Refused, Stomp


@pytest.fixture
def broker(serve, tmp_path):
    (tmp_path / "users").write_text("ann=correct-horse\n")
    settings = {"USERS_FILE": tmp_path / "users", "LOGIN_TIMEOUT": "500ms", "MAX_CONNECTIONS": 5}
    return serve(env={f"MANTOU_{name}": str(value) for name, value in settings.items()})


@pytest.fixture
def connect(broker, monkeypatch):
    with ExitStack() as stack:

        def negotiated(host="127.0.0.1"):
            class Bound(socket.socket):
                def connect(self, address):
                    self.bind((host, 0))
                    super().connect(address)

            with monkeypatch.context() as patch:
                patch.setattr(socket, "socket", Bound)
                return stack.enter_context(OpenWire(broker)).negotiate()

        yield negotiated


def log_in(connection, password="correct-horse"):
    info = commands.ConnectionInfo(connection_id=connection.id, user_name="ann", password=password)
    connection.request(info)


def outlast_the_login_timeout(broker, *connections):
    for connection in connections:
        connection.read()  # its offer, so the broker has accepted this one
    time.sleep(0.05)  # Their time must start first, and it starts anew at their own offers.
    with Stomp(broker) as silent:
        assert "login_timeout" in silent.last_words()


def test_unused_connections_stay_until_their_places_are_needed(broker, connect):
    early = connect()
    strangers = [connect("127.0.0.2") for _ in range(3)]
    outlast_the_login_timeout(broker, early, *strangers)

    for _ in range(3):
        log_in(connect())

    assert all("made way" in stranger.last_words() for stranger in strangers[:2])
    log_in(early)


def test_a_refused_login_leaves_the_client_time_to_hang_up_first(connect):
    refused = connect()
    with pytest.raises(Refused):
        log_in(refused, "wrong")

    # By the time another client has been served, a close would have come.
    log_in(connect())
    refused.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        refused.socket.recv(1)

    info = commands.ConnectionInfo(
        connection_id=refused.id, user_name="ann", password="correct-horse"
    )
    refused.request(info, LATER)
    refused.last_words()
    assert not refused.answers
