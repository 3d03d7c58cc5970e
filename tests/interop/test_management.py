"""What an operator does and sees, while a Java client is connected. See java/Steps.java."""

import json
import re
import urllib.request

import pytest

pytestmark = pytest.mark.usefixtures("mantou_only")


def rejected_repeats(broker):
    with urllib.request.urlopen(f"{broker.http_url}/metrics") as response:
        metrics = response.read().decode()
    return sum(map(float, re.findall(r"^mantou_\w*duplicate\w*_total\S* (\S+)$", metrics, re.M)))


@pytest.mark.parametrize("client", ["5.17", "6.x"])
def test_connected_failover_consumer_sees_every_rewind(java, broker, name):
    def rewind():
        request = urllib.request.Request(
            f"{broker.http_url}/api/v1/subscriptions/{name}/sub/seek",
            data=json.dumps({"to": "start"}).encode(),
            headers={"Content-Type": "application/json"},
        )
        urllib.request.urlopen(request).close()

    java("Steps.stayConnectedThroughRewinds", rewind=rewind)


@pytest.mark.parametrize("client", ["5.17", "6.x"])
def test_repeat_that_a_client_rejects_is_counted_and_is_no_dead_letter(java, broker):
    before = rejected_repeats(broker)
    java("Steps.rejectARepeatAsAlreadySeen")
    assert rejected_repeats(broker) == before + 1
