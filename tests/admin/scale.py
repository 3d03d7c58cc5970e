"""Time the console on a crowded broker: `python -m tests.admin.scale [DEPTH]`. It is no test."""

import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import mantou
from tests.admin.web import Web
from tests.support.serve import MantouProcess

QUEUES = 10_000
SUBSCRIPTIONS = 5_000
MBEAN = "/api/jolokia/read/org.apache.activemq:type=Broker,brokerName=*,destinationType=Queue"


class Bystander(threading.Thread):
    """Sends a persistent message fifty times a second, and notes its longest wait."""

    def __init__(self, queue):
        super().__init__()
        self.worst_s = 0
        self.stopped = threading.Event()
        self._queue = queue

    def run(self):
        while not self.stopped.wait(0.02):
            started = time.perf_counter()
            self._queue.send("ping")
            self.worst_s = max(self.worst_s, time.perf_counter() - started)


def cpu_ms(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e6


def fill(web, connection, depth):
    for first in range(0, QUEUES, 500):
        connection.queue(",".join(f"q.{n}" for n in range(first, first + 500))).send("x")
    paths = [f"/subscriptions/client{n}/s" for n in range(SUBSCRIPTIONS)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(partial(web.api, "PUT", topic="users"), paths))
    connection.topic("users").send_many(["x"] * 100)
    drafts = (mantou.Draft("x" * 200, properties={"n": n}) for n in range(depth))
    connection.queue("deep").send_many(drafts)


def jobs(web, depth):
    """Each is a label, a function, and how many times to run it."""

    def get(path):
        assert web.get(path).status == 200

    browse = "/admin/browse.jsp?JMSDestination=deep"
    near_the_end = web.messages("/queues/deep")[0]["seq"] + depth - 100
    yield "Nothing, for 3 s", partial(time.sleep, 3), 1
    yield "Metrics, the first time", partial(get, "/metrics"), 1
    for label, path in {
        "Metrics": "/metrics",
        "Overview": "/admin/index.jsp",
        "Queues, sorted by backlog": "/admin/queues.jsp?sort=-pending",
        "Queues, searched": "/admin/queues.jsp?search=q.77",
        "Subscribers, sorted by backlog": "/admin/subscribers.jsp?sort=-pending",
        "Deep queue, first page": browse,
        "Deep queue, near the end": f"{browse}&after={near_the_end}",
        "Deep queue, no match in 20,000": f"{browse}&selector=n%3C0",
        "xml/queues.jsp": "/admin/xml/queues.jsp",
        "Jolokia, one queue": f"{MBEAN},destinationName=deep/QueueSize".replace("*", "localhost"),
        "Jolokia, every queue": f"{MBEAN},destinationName=*/QueueSize",
    }.items():
        yield label, partial(get, path), 5
    purge = partial(web.api, "POST", "/queues/deep/purge")
    yield "Deep queue, purge by selector", partial(purge, selector="n < 1000"), 1
    yield "Deep queue, purge", purge, 1


def main(depth=1_000_000):
    with (
        tempfile.TemporaryDirectory() as data,
        MantouProcess(data) as broker,
        mantou.connect(broker.url) as connection,
    ):
        web = Web(broker.http_url, timeout=None)
        fill(web, connection, depth)
        bystander = Bystander(connection.queue("ping"))
        bystander.start()
        print(f"{'Median, in ms':32}{'time':>9}{'CPU':>9}{'worst send':>12}")
        try:
            for label, job, runs in jobs(web, depth):
                rows = []
                for _ in range(runs):
                    bystander.worst_s, cpu, started = 0, cpu_ms(broker.pid), time.perf_counter()
                    job()
                    elapsed_ms = (time.perf_counter() - started) * 1000
                    rows.append((elapsed_ms, cpu_ms(broker.pid) - cpu, bystander.worst_s * 1000))
                wall, cpu, worst = map(median, zip(*rows, strict=True))
                print(f"{label:32}{wall:9,.0f}{cpu:9,.0f}{worst:12,.0f}", flush=True)
        finally:
            bystander.stopped.set()
            bystander.join()
        print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
