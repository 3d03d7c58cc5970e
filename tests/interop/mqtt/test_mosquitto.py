"""What a site that runs Mosquitto brings along: a bridge, and a password file."""

import os
import shutil
import subprocess
from contextlib import closing

import pytest

from mantou.config.accounts import read_users
from mantou.config.report import Report
from mantou.security import passwords
from tests.interop.mqtt.paho_client import PahoClient
from tests.support.process import Process, accepts, free_port, wait_until
from tests.support.requirements import require


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    require(found, "Mosquitto: apt-get install mosquitto")
    return found


@pytest.mark.parametrize("dialect", ["mqttv31", "mqttv311", "mqttv50"])
def test_a_bridge_with_default_options_carries_each_message_once(broker, paho, tmp_path, dialect):
    port, settings = free_port(), tmp_path / "edge.conf"
    settings.write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nconnection up\n"
        f"address 127.0.0.1:{broker.mqtt_port}\nremote_clientid {dialect}\n"
        f"bridge_protocol_version {dialect}\ntopic {dialect}/# both 1\n"
    )
    centre, monitor = paho(), paho()
    centre.subscribe(f"{dialect}/up")
    monitor.subscribe(f"$SYS/broker/connection/{dialect}/state")
    with Process([program("mosquitto"), "-c", settings]) as mosquitto:
        wait_until(lambda: accepts(port), "Mosquitto listens")
        assert monitor.receive().payload == b"1"
        with closing(PahoClient(port, "5")) as edge:
            edge.subscribe(f"{dialect}/#")
            edge.publish(f"{dialect}/up", "reading")
            assert centre.receive().payload == b"reading"
            centre.publish(f"{dialect}/down", "command")
            assert edge.take(2) == ["reading", "command"]
        mosquitto.kill()
        assert monitor.receive().payload == b"0"


@pytest.mark.parametrize("scheme", ["sha512", "sha512-pbkdf2"])
def test_its_password_file_serves_as_it_is(tmp_path, scheme):
    path = tmp_path / "passwords"
    command = [program("mosquitto_passwd"), "-H", scheme, "-c", "-b", path, "meter", "sécret"]
    subprocess.run(command, check=True)

    [account] = read_users(path, None, Report())

    guesses = "sécret", "secret", account.password
    assert [passwords.verify(account.password, each) for each in guesses] == [True, False, False]
