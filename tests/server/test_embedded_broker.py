import json
import socket
import tempfile
from urllib.request import urlopen

import pytest

import mantou
from mantou.testing import Broker


def test_a_restart_keeps_the_ports_and_the_persistent_messages(mantou_broker):
    url = mantou_broker.url
    with mantou.connect(url) as connection:
        connection.queue("orders").send("lost", persistent=False)
        connection.queue("orders").send("kept")
    mantou_broker.restart()
    with mantou.connect(url) as connection:
        assert [message.body for message in connection.queue("orders").browse()] == ["kept"]


def test_the_api_starts_when_asked_for_and_survives_a_restart(mantou_broker):
    url = mantou_broker.http_url
    mantou_broker.restart()
    with urlopen(url + "/readyz") as response:
        assert json.load(response)["ready"]


def test_closing_frees_the_ports_and_deletes_only_a_temporary_store(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Broker() as temporary, Broker(data=tmp_path / "mine"):
        assert len(list(tmp_path.iterdir())) == 2
    assert [folder.name for folder in tmp_path.iterdir()] == ["mine"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", temporary.stomp_port))


def test_a_broker_that_cannot_start_raises_in_the_test(tmp_path):
    with Broker(data=tmp_path), pytest.raises(Exception, match="in use"), Broker(data=tmp_path):
        pass
