"""What a program asks to receive, and the OpenWire consumer that it becomes."""

from typing import TypedDict

from mantou.client.runtime import Duration
from mantou.client.session import SESSION_NUMBER, ReconnectingSession
from mantou.client.url import BrokerUrl
from mantou.core.model.address import Address
from mantou.core.model.errors import InvalidDestination
from mantou.core.model.subscription_key import (
    Namespace,
    SubscriptionKey,
    check_shared_name,
    named_by,
)
from mantou.wire.openwire import commands, extensions
from mantou.wire.openwire.ids import ConsumerId

MAX_PREFETCH = 32_767
QUEUE_PREFETCH = 1_000
_BROWSER_PREFETCH = 500


class RetryOptions(TypedDict, total=False):
    max_redeliveries: int | None
    redelivery_delay: Duration
    backoff: float
    max_redelivery_delay: Duration
    overtake: bool | None


class SubscribeOptions(RetryOptions, total=False):
    """The keyword arguments of `subscribe`, on a queue or a topic."""

    selector: str | None
    prefetch: int | None


def subscription_key(durable: str | None, shared: bool | str) -> SubscriptionKey | None:
    """What these arguments of `subscribe` name. The client ID is left to the connection."""
    if not isinstance(shared, bool | str):
        raise TypeError(f"shared must be True, False or a name, not {shared!r}.")
    if durable is None:
        if shared is True:
            raise ValueError(
                'A shared subscription needs a name. Write durable="NAME", shared=True, or '
                'shared="NAME" for one that ends with its last member.'
            )
        return None if shared is False else _shared_key(shared, Namespace.SHARED_NON_DURABLE)
    return durable_key(durable, shared)


def durable_key(durable: str, shared: bool | str) -> SubscriptionKey:
    if not durable:
        raise ValueError("durable is the subscription's name, and cannot be empty.")
    if not isinstance(durable, str):
        raise TypeError(f"durable is the subscription's name, a str, not {durable!r}.")
    if isinstance(shared, str):
        raise ValueError(
            f"durable={durable!r} and shared={shared!r} are two names for one subscription. Write "
            "shared=True, or leave out durable for one that ends with its last member."
        )
    return _shared_key(durable, Namespace.SHARED) if shared else SubscriptionKey("", durable)


def key_in(queue: Address) -> SubscriptionKey | None:
    """The shared subscription that a queue's name stands for, unless such a queue is stored."""
    try:
        named = named_by(queue)
    except InvalidDestination:  # The broker refuses it, unless they all are stored queues.
        return None
    return None if named is None else named[0]


def consumer_info(
    session: ReconnectingSession,
    address: Address,
    key: SubscriptionKey | None,
    *,
    selector: str | None,
    prefetch: int | None,
    no_local: bool,
    exclusive: bool,
    browser: bool,
) -> commands.ConsumerInfo:
    is_shared = key is not None and key.is_shared
    if is_shared and no_local:
        raise ValueError(
            "A shared subscription cannot have no_local, since it belongs to no connection. Tell "
            "your own messages apart by a property and a selector."
        )
    if exclusive and not (is_shared or address.is_queue):
        raise ValueError(
            "exclusive is for a queue or a shared subscription, and any other has one consumer "
            "anyway. Leave it out, or give shared."
        )
    if key is not None and not is_shared:
        session.require_client_id()
    url = session.url
    if prefetch is None:
        prefetch = _BROWSER_PREFETCH if browser else _usual_prefetch(url, address, key)
    if prefetch is not None and not 0 <= prefetch <= MAX_PREFETCH:
        raise ValueError(f"prefetch must be from 0 to {MAX_PREFETCH:,}, not {prefetch!r}.")
    return commands.ConsumerInfo(
        consumer_id=ConsumerId(session.id.value, SESSION_NUMBER, next(session.numbers)),
        destination=address,
        browser=browser,
        prefetch_size=1 if prefetch is None else prefetch,
        # ActiveMQ reads this only of a non-durable topic subscriber.
        maximum_pending_message_limit=QUEUE_PREFETCH if prefetch is None else 0,
        dispatch_async=True,
        selector=selector or None,
        subscription_name=None if key is None else key.name,
        broker_path=None if key is None else extensions.path_for(key.namespace),
        no_local=no_local,
        exclusive=exclusive or (url.exclusive and (address.is_queue or is_shared) and not browser),
        retroactive=url.retroactive,
    )


def _shared_key(name: str, namespace: Namespace) -> SubscriptionKey:
    try:
        check_shared_name(name)
    except InvalidDestination as error:
        raise ValueError(str(error)) from None
    return SubscriptionKey("", name, namespace)


def _usual_prefetch(url: BrokerUrl, address: Address, key: SubscriptionKey | None) -> int | None:
    """The URL's, or else ActiveMQ's default, which a broker's policy may replace.

    None where consumers compete for messages: it is to follow the program's speed.
    """
    choices: tuple[int | None, ...]
    if address.is_queue:
        choices = url.queue_prefetch, url.prefetch, QUEUE_PREFETCH if address.is_temporary else None
    elif key is None:
        choices = url.topic_prefetch, url.prefetch, MAX_PREFETCH
    elif key.is_shared:
        choices = url.durable_prefetch, url.queue_prefetch, url.prefetch
    else:
        choices = url.durable_prefetch, url.prefetch, 100
    return next((min(each, MAX_PREFETCH) for each in choices if each is not None), None)
