"""Answer the questions of Mantou's client; see extensions.py. None: there is no such thing."""

from mantou.core.broker import Broker
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.access import Right
from mantou.core.model.address import Address
from mantou.core.model.subscription_key import Namespace, SubscriptionKey
from mantou.core.sessions.client import Client
from mantou.wire.openwire import extensions
from mantou.wire.openwire.commands import BrokerSubscriptionInfo, ConsumerInfo


def subscription(
    broker: Broker, client: Client, question: BrokerSubscriptionInfo
) -> ConsumerInfo | None:
    """Only a client and a user who could resume it are told."""
    if not question.subscription_infos:
        return None
    asked = question.subscription_infos[0]
    namespace = extensions.namespace_of(asked.broker_path)
    client_id = client.client_id if namespace is Namespace.UNSHARED else None
    key = SubscriptionKey(client_id or "", asked.subscription_name or "", namespace)
    if (found := _readable(broker, client, key)) is None:
        return None
    text = None
    if found.selector is not None:  # To resume an unshared one in another spelling changes it.
        text = found.selector.expression if found.is_shared else found.selector.text
    return ConsumerInfo(destination=found.address, selector=text, no_local=found.no_local)


def destination(broker: Broker, client: Client, address: Address) -> Address | None:
    """The refusal comes first, so that it does not tell whether the name is in use."""
    if (named := broker.destinations.shared_by(address)) is not None:
        key, topic = named
        is_there = _readable(broker, client, key) and broker.subscriptions.shared_on(key, topic)
        return address if is_there else None
    for part in address.parts():
        client.require(Right.READ, part)
    return address if all(map(broker.destinations.read_through, address.parts())) else None


def _readable(broker: Broker, client: Client, key: SubscriptionKey) -> Subscription | None:
    if key.is_shared:
        client.require(Right.READ, key.queue)
    if (found := broker.subscriptions.answering_to(key)) is not None:
        broker.subscriptions.rights.check_may_read(found, client.user)
        broker.subscriptions.rights.check_may_read_topics(found, client.user)
    return found
