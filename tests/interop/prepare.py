"""Download and compile ahead of the tests, where a slow network would count against a time limit.

Run as `python -m tests.interop.prepare`. Without it, each test gets what it needs on first use.
"""

from concurrent.futures import ThreadPoolExecutor

from benchmarks import trial
from tests.config import test_placeholders
from tests.differential import jvm
from tests.interop import test_camel, test_spring_boot, test_stompit, test_web_page
from tests.interop.amqp import test_spring_boot as test_spring_boot_on_qpid
from tests.interop.amqp import test_workers
from tests.interop.jms import Runner
from tests.interop.mqtt import test_devices
from tests.store.test_tls import DRIVERS
from tests.support.java import CLIENTS, maven_jars
from tests.support.node import node_modules

if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        jobs = [
            *(pool.submit(Runner, client) for client in (*CLIENTS, "qpid")),
            pool.submit(jvm.build),
            pool.submit(maven_jars, *DRIVERS),
            pool.submit(test_camel.build),
            pool.submit(test_placeholders.build),
            pool.submit(test_spring_boot.build),
            pool.submit(test_spring_boot_on_qpid.build),
            pool.submit(test_workers.build),
            pool.submit(trial.build, "AmqpBench"),
            pool.submit(test_devices.build),
            pool.submit(node_modules, test_workers.NODE_PROGRAM),
            pool.submit(node_modules, test_devices.NODE_PROGRAM),
            pool.submit(node_modules, test_stompit.PROGRAM),
            pool.submit(node_modules, test_web_page.EXAMPLE),
        ]
    for job in jobs:
        job.result()
