"""What Mantou's client and Mantou say to each other beyond ActiveMQ's OpenWire.

They are used only if both opening frames offer them, and fit into ActiveMQ's commands:

- A REDELIVERED acknowledgement of one message, whose cause is a `Release` or a `Hold`.
- A prefetch of 0 also withdraws an open pull, which then gets no answer.
- A consumer is sent no more while it has `prefetch_bytes` that its program has not taken.
- A dispatch's own redelivery count leaves out what the message had when it was last held.
- A browser creates no queue, and a consumer whose broker path has `NO_REPLACING` is refused where
  it would replace a durable subscription.
- A BrokerSubscriptionInfo with one subscription's name, and a DestinationInfo whose operation is
  `LOOK_UP`, are answered with a DataResponse if the thing exists, and otherwise with a plain one.

These need the offer of `sharing` too, since an older Mantou would take them for something else:

- A subscription's name is a shared one's if the broker path beside it says so, as `path_for` does.
  A RemoveSubscriptionInfo whose connection ID is `UNSUBSCRIBE_SHARED` deletes a durable one.
- A consumer with a pending message limit will vary its prefetch, up to that. If a policy would
  replace a prefetch of that size, the policy's holds instead, and the consumer is told.
"""

from typing import NamedTuple

from mantou.core.model.errors import IllegalState
from mantou.core.model.message import Exposure
from mantou.core.model.subscription_key import Namespace
from mantou.wire.openwire.fields import Throwable
from mantou.wire.openwire.ids import BrokerId, ConnectionId

NO_REPLACING = BrokerId("mantou.NoReplacing")
_SHARING = {
    Namespace.SHARED: BrokerId("mantou.Shared"),
    Namespace.SHARED_NON_DURABLE: BrokerId("mantou.SharedNonDurable"),
}
UNSUBSCRIBE_SHARED = ConnectionId("mantou.Shared")
LOOK_UP = 64
_RELEASE = "mantou.Release"
_HOLD = "mantou.Hold"


class Release(NamedTuple):
    """Put the message back in its place, as the consumer's close would."""

    exposure: Exposure


class Hold(NamedTuple):
    """Keep the message for this queue or subscriber, and deliver it again after a delay."""

    delay_ms: int
    redeliveries: int  # its count from then on


def path_for(namespace: Namespace) -> tuple[BrokerId, ...] | None:
    return (_SHARING[namespace],) if namespace in _SHARING else None


def namespace_of(broker_path: tuple[BrokerId, ...] | None) -> Namespace:
    found = (each for each, mark in _SHARING.items() if mark in (broker_path or ()))
    return next(found, Namespace.UNSHARED)


def to_cause(request: Release | Hold) -> Throwable:
    if isinstance(request, Release):
        return Throwable(_RELEASE, request.exposure.name)
    return Throwable(_HOLD, f"{request.delay_ms} {request.redeliveries}")


def from_cause(cause: Throwable | None) -> Release | Hold | None:
    """None for any other cause. Raises IllegalState."""
    name, text = cause or ("", "")
    try:
        if name == _RELEASE:
            return Release(Exposure[text or ""])
        if name == _HOLD:
            delay_ms, redeliveries = map(int, (text or "").split())
            return Hold(delay_ms, redeliveries)
    except (KeyError, ValueError):
        raise IllegalState(f"An acknowledgement's {name} cannot be {text!r}.") from None
    return None
