"""The redelivery plugin's arithmetic: how often a message has been tried, and when it is next."""

from random import Random
from typing import NamedTuple

from mantou.core.model.content import Content
from mantou.core.model.settings import RedeliveryPolicy

MAX_REDELIVERIES = 2**31 - 1
# How much of its count is the redelivery plugin's doing, once a message has been held.
PLUGIN_RETRIES = "mantouPluginRetries"


class Retry(NamedTuple):
    delay_ms: int
    due_ms: int
    redeliveries: int  # the message's count from then on


def plugin_retries(content: Content) -> int:
    """The property may have been copied from another message, so the count bounds it."""
    stated = content.properties.get(PLUGIN_RETRIES)
    if isinstance(stated, int) and 0 <= stated < content.redeliveries:
        return int(stated)
    return content.redeliveries


def delay_for(policy: RedeliveryPolicy, attempts: int, random: Random) -> int:
    delay: float = policy.delay_ms
    if attempts == 0:
        delay = policy.initial_delay_ms
    elif policy.backoff_multiplier > 1:
        delay = (policy.initial_delay_ms or delay) * policy.backoff_multiplier ** min(attempts, 40)
    delay = min(delay, policy.max_delay_ms or 2**40, 2**40)
    return int(delay * (1 + random.uniform(-policy.jitter, policy.jitter)))
