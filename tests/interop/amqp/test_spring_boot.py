"""A Spring Boot application on Qpid JMS."""

from pathlib import Path

import pytest

from tests.support.java import compile_java, pom_jars

APPLICATION = Path(__file__).with_name("spring")


def build():
    return compile_java(APPLICATION, jars=pom_jars((APPLICATION / "pom.xml").read_text()))


@pytest.mark.usefixtures("mantou_only")
def test_transacted_listeners_share_a_durable_subscription_across_a_crash(broker, stomp_py, name):
    def order(*texts):
        client = stomp_py()
        client.subscribe(f"/queue/{name}.shipped")
        for text in texts:
            client.send(f"/topic/{name}.orders", text)
        return client

    # With no prefetch, the first listener to start cannot take the whole backlog.
    options = "failover.maxReconnectDelay=100&jms.prefetchPolicy.all=0"
    settings = [f"--url=failover:({broker.amqp_url})?{options}", f"--name={name}"]
    earlier_run = stomp_py()
    earlier_run.subscribe(f"/queue/Mantou.Shared.{name}.{name}.orders")
    earlier_run.disconnect()
    client = order("a", "b", "flaky")

    with build().start("shipping.Shipping", *settings) as application:
        application.expect("fails on purpose", timeout=150)
        assert sorted(client.take(3)) == ["a", "b", "flaky"]
        client.disconnect()

        broker.crash_and_restart()

        assert sorted(order("c", "d").take(2)) == ["c", "d"]
