"""What a program asks to receive, and the OpenWire consumer that it becomes."""

from typing import TypedDict

from mantou.client.runtime import Duration
from mantou.client.session import SESSION_NUMBER, ReconnectingSession
from mantou.client.url import BrokerUrl
from mantou.core.model.address import Address
from mantou.wire.openwire import commands
from mantou.wire.openwire.ids import ConsumerId

MAX_PREFETCH = 32_767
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


def consumer_info(
    session: ReconnectingSession,
    address: Address,
    *,
    selector: str | None,
    prefetch: int | None,
    durable: str | None,
    no_local: bool,
    exclusive: bool,
    browser: bool,
) -> commands.ConsumerInfo:
    if durable is not None:
        if not durable:
            raise ValueError("durable is the subscription's name, and cannot be empty.")
        if not isinstance(durable, str):
            raise TypeError(f"durable is the subscription's name, a str, not {durable!r}.")
        session.require_client_id()
    url = session.url
    if prefetch is None:
        prefetch = _BROWSER_PREFETCH if browser else _usual_prefetch(url, address, durable)
    if not 0 <= prefetch <= MAX_PREFETCH:
        raise ValueError(f"prefetch must be from 0 to {MAX_PREFETCH:,}, not {prefetch!r}.")
    return commands.ConsumerInfo(
        consumer_id=ConsumerId(session.id.value, SESSION_NUMBER, next(session.numbers)),
        destination=address,
        browser=browser,
        prefetch_size=prefetch,
        dispatch_async=True,
        selector=selector or None,
        subscription_name=durable,
        no_local=no_local,
        exclusive=exclusive or (url.exclusive and address.is_queue and not browser),
        retroactive=url.retroactive,
    )


def _usual_prefetch(url: BrokerUrl, address: Address, durable: str | None) -> int:
    """The URL's, or else ActiveMQ's default, which a broker's policy may replace."""
    if address.is_queue:
        choices = url.queue_prefetch, url.prefetch, 1_000
    elif durable:
        choices = url.durable_prefetch, url.prefetch, 100
    else:
        choices = url.topic_prefetch, url.prefetch, MAX_PREFETCH
    return min(next(each for each in choices if each is not None), MAX_PREFETCH)
