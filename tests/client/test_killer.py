"""A message that kills its worker is dead-lettered, and those handled beside it are not."""

import subprocess
import sys

import mantou
from tests.client.steps import drain, numbers
from tests.support.process import PATIENCE_S

WORKER = """
import os, sys, time, mantou

def handle(message):
    time.sleep(0.01)
    if message.body == "killer":
        os._exit(9)
    connection.queue("done").send(message.body)

with mantou.connect(sys.argv[1]) as connection:
    with connection.queue("jobs").subscribe().listen(handle, concurrency=8) as subscription:
        while list(connection.queue("jobs").browse()):
            subscription.wait(0.05)
"""


def test_only_the_message_that_kills_a_concurrent_worker_is_dead_lettered(mantou_broker):
    innocents = numbers(200)
    with mantou.connect(mantou_broker.url) as connection:
        connection.queue("jobs").send_many([*innocents[:100], "killer", *innocents[100:]])
        command = [sys.executable, "-c", WORKER, mantou_broker.url]
        for _ in range(30):
            if (code := subprocess.run(command, timeout=PATIENCE_S).returncode) != 9:
                break
        assert code == 0
        assert drain(connection.queue("ActiveMQ.DLQ")) == ["killer"]
        assert set(drain(connection.queue("done"))) == set(innocents)
