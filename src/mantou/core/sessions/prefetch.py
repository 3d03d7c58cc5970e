"""How many messages a consumer is sent ahead: what it asked for, or what its policy says."""

from typing import Final

from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.model.live_settings import Snapshot

# The Java client's other default for a durable subscriber, under AUTO_ACKNOWLEDGE.
_AUTO_ACK_DURABLE_PREFETCH: Final = 1_000


def default_prefetch(spec: ConsumerSpec) -> int:
    """ActiveMQ's default for this kind of consumer."""
    if spec.address.is_queue or spec.browser:
        return 500 if spec.browser else 1_000
    return 32_767 if spec.subscription_name is None else 100


def prefetch_for(now: Snapshot, spec: ConsumerSpec, asked: int | None) -> int:
    default, limit = default_prefetch(spec), now.limits.max_transaction_messages
    if asked == _AUTO_ACK_DURABLE_PREFETCH and spec.subscription_name is not None:
        default = _AUTO_ACK_DURABLE_PREFETCH
    if asked is not None and asked != default:
        return max(0, min(asked, limit))
    address = spec.address.parts()[0]
    policy = now.policy_for(address)
    if address.is_queue or spec.browser:
        configured = policy.browser_prefetch if spec.browser else policy.queue_prefetch
    elif spec.subscription_name is None:
        configured = policy.topic_prefetch
    else:
        configured = policy.durable_prefetch
    return min(default if configured is None else configured, limit)
