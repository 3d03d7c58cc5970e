"""A Spring Boot application, configured as it would be for ActiveMQ."""

from pathlib import Path

import pytest

from tests.support.java import compile_java, pom_jars
from tests.support.process import wait_until

APPLICATION = Path(__file__).with_name("spring")
BILLING = "/queue/Mantou.Shared.billing.spring.orders.>"
DURABLE = {"activemq.subscriptionName": "directory"}


def build():
    return compile_java(APPLICATION, jars=pom_jars((APPLICATION / "pom.xml").read_text()))


def test_transacted_durable_listener_misses_nothing_across_a_crash(broker, stomp_py, name):
    program = build()
    settings = [
        f"--spring.activemq.broker-url=failover:({broker.url})?maxReconnectDelay=100",
        f"--spring.jms.client-id={name}",
        "--spring.jms.pub-sub-domain=true",
        "--spring.jms.subscription-durable=true",
        "--spring.jms.listener.session.transacted=true",
    ]

    def audit():
        client = stomp_py(client_id=f"{name}-audit")
        client.subscribe("/topic/spring.synchronized", DURABLE)
        return client

    # The subscription exists from an earlier run, and has a backlog.
    earlier_run = stomp_py(client_id=name)
    earlier_run.subscribe("/topic/spring.updates", DURABLE)
    earlier_run.disconnect()
    auditor = audit()
    auditor.send("/topic/spring.updates", "early")

    with program.start("directory.UserDirectory", *settings) as application:
        application.expect("^started$", timeout=150)
        application.tell("flaky")
        application.tell("steady")
        assert auditor.take(3) == ["early", "flaky", "steady"]
        wait_until(lambda: "fails on purpose" in application.log, "the failure to be logged")
        auditor.disconnect()

        broker.crash_and_restart()

        auditor = audit()
        auditor.send("/topic/spring.updates", "from outside")
        assert auditor.take(1) == ["from outside"]
        application.tell("from the template")
        assert auditor.take(1) == ["from the template"]


@pytest.mark.usefixtures("mantou_only")
def test_ten_concurrent_listeners_share_a_subscription_by_a_queues_name(broker, stomp_py):
    def publish_until_ten_are_busy():
        live.append(f"live {len(live)}")
        client.send("/topic/spring.orders.eu", live[-1])
        return "ten at once" in application.log

    program, client = build(), stomp_py()
    url = f"--spring.activemq.broker-url={broker.url}"
    live, missed = [], [f"missed {number}" for number in range(30)]
    earlier_run = stomp_py()
    earlier_run.subscribe(BILLING)
    earlier_run.disconnect()
    client.subscribe("/queue/spring.invoices")

    with program.start("billing.Billing", url) as application:
        application.expect("^started$", timeout=150)
        wait_until(publish_until_ten_are_busy, "ten listeners")
        assert sorted(client.take(len(live))) == sorted(live)
        application.stop()
    for order in missed:
        client.send("/topic/spring.orders.eu", order)
    broker.crash_and_restart()

    client = stomp_py()
    client.subscribe(BILLING)
    assert client.take(30) == missed
