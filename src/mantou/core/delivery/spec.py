"""What a client asks for when it opens a consumer."""

from dataclasses import dataclass

from mantou.core.model.address import Address, connection_of
from mantou.core.model.content import Content
from mantou.core.model.subscription_key import Namespace
from mantou.core.persistence.reader import Filter
from mantou.core.selector import Selector


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsumerSpec:
    id: str  # "connection:session:number"
    address: Address
    prefetch: int | None = None  # None: the default for this kind; 0: only what is granted
    prefetch_bytes: int = 0  # that its program has not taken. 0: no limit
    selector: str | None = None
    subscription_name: str | None = None
    namespace: Namespace = Namespace.UNSHARED  # of that name
    no_local: bool = False
    browser: bool = False
    exclusive: bool = False
    retroactive: bool = False
    priority: int = 0
    creates: bool = True  # a destination that is missing
    replaces: bool = True  # a durable subscription that was defined otherwise


def _sender(content: Content) -> str:
    """The connection that sent it. A dead letter has a new producer, but shows its first ID."""
    if content.first_producer_id is not None:
        return connection_of(content.first_producer_id)
    shown_id = content.shown_id
    return connection_of(shown_id.rpartition(":")[0] if shown_id else content.producer_id)


def make_filter(selector: Selector | None, local_connection_id: str | None) -> Filter | None:
    if local_connection_id is None:
        return None if selector is None else lambda message: selector.matches(message.content)
    return lambda message: (
        _sender(message.content) != local_connection_id
        and (selector is None or selector.matches(message.content))
    )
