import json
import socket
import tempfile
from urllib.request import urlopen

import pytest

import mantou
from mantou.config.errors import ConfigError
from mantou.testing import Broker


def forwarding(target):
    """A configuration under which the queue `in` leads to another."""
    return f"""
    <broker><destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
      <compositeQueue name="in">
        <forwardTo><queue physicalName="{target}"/></forwardTo>
      </compositeQueue>
    </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors></broker>
    """


def forwards_to(broker, target):
    with mantou.connect(broker.url) as connection:
        connection.queue("in").send("bun")
        return [message.body for message in connection.queue(target).browse()] == ["bun"]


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


@pytest.mark.mantou_config(forwarding("marked"))
def test_a_marker_configures_the_fixture_also_after_a_restart(mantou_broker):
    mantou_broker.restart()
    assert forwards_to(mantou_broker, "marked")


class TestAnOverriddenFixture:
    @pytest.fixture(params=[str, lambda path: path], ids=["str", "Path"])
    def mantou_config(self, request, tmp_path):
        file = tmp_path / "activemq.xml"
        file.write_text(forwarding("filed"))
        return request.param(file)

    def test_configures_the_broker(self, mantou_broker):
        assert forwards_to(mantou_broker, "filed")

    @pytest.mark.mantou_config(forwarding("marked"))
    def test_gives_way_to_a_marker(self, mantou_broker):
        assert forwards_to(mantou_broker, "marked")


@pytest.mark.parametrize("start", ["\ufeff", "\n  ", ""])
@pytest.mark.parametrize("encoding", ["ISO-8859-1", "UTF-16"])
def test_text_means_the_same_whatever_encoding_its_file_had(start, encoding):
    text = f'{start}<?xml version="1.0" encoding="{encoding}"?>\r\n{forwarding("café")}'
    with Broker(config=text) as broker:
        assert forwards_to(broker, "café")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("<broker>\n<plugins>\n</broker>", "activemq.xml:3: .* not well-formed"),
        ("no.xml", "no.xml"),
    ],
)
def test_a_wrong_configuration_raises_with_its_place(config, cause):
    with pytest.raises(ConfigError, match=cause), Broker(config=config):
        pass
