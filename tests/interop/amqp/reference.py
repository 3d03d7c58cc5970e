"""The broker of `--reference` in this folder. Debian's ActiveMQ comes without AMQP."""

from tests.support.activemq import ActiveMQ
from tests.support.java import maven_jars
from tests.support.process import free_port

VERSION = "6.3.1"
MODULES = ("console", "spring", "kahadb-store", "stomp", "amqp")


class ActiveMQ6(ActiveMQ):
    def __init__(self, folder, **options):
        self.amqp_port = free_port()
        self.amqp_url = f"amqp://127.0.0.1:{self.amqp_port}"
        super().__init__(folder, **options)

    def _jars(self):
        return maven_jars(
            *(f"org.apache.activemq:activemq-{module}:{VERSION}" for module in MODULES),
            "org.slf4j:slf4j-simple:2.0.17",
            "org.springframework:spring-context:6.2.12",
        )

    def _more_connectors(self):
        # By default, other protocols get an AMQP message as the bytes of its encoding.
        options = "transport.transformer=jms&amp;wireFormat.allowNonSaslConnections=true"
        return f'<transportConnector name="amqp" uri="{self.amqp_url}?{options}"/>'
