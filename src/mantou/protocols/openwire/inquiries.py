"""Answer the questions of Mantou's client; see extensions.py. None: there is no such thing."""

from mantou.core.broker import Broker
from mantou.core.model.access import Right
from mantou.core.model.address import Address
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.sessions.client import Client
from mantou.wire.openwire.commands import BrokerSubscriptionInfo, ConsumerInfo


def subscription(
    broker: Broker, client: Client, question: BrokerSubscriptionInfo
) -> ConsumerInfo | None:
    """Only its own client is told, and only a user who could resume it."""
    name = next((info.subscription_name for info in question.subscription_infos or ()), None)
    found = broker.subscriptions.get(SubscriptionKey(client.client_id or "", name or ""))
    if found is None:
        return None
    broker.subscriptions.rights.check_may_read(found, client.user)
    for part in found.address.parts():
        client.require(Right.READ, part)
    return ConsumerInfo(
        destination=found.address,
        selector=found.selector.text if found.selector else None,
        no_local=found.no_local,
    )


def destination(broker: Broker, client: Client, address: Address) -> Address | None:
    """The refusal comes first, so that it does not tell whether the name is in use."""
    for part in address.parts():
        client.require(Right.READ, part)
    return address if all(map(broker.destinations.read_through, address.parts())) else None
