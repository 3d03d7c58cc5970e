"""A Spring Boot application, configured as it would be for ActiveMQ."""

from pathlib import Path

from tests.support.java import compile_java, pom_jars
from tests.support.process import wait_until

APPLICATION = Path(__file__).with_name("spring")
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
