"""What a receiver's attach asks for, as a consumer of the core, and the source that answers it.

A durable subscription has the link's name. The members of a shared one may share a connection, so
theirs is the link's name up to a `|`.
"""

import re
from dataclasses import replace
from typing import Any, Final
from urllib.parse import parse_qsl

from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.consumer_group import ConsumerGroup
from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.address import Address
from mantou.core.model.errors import IllegalState, InvalidDestination, Unsupported
from mantou.core.model.subscription_key import Namespace, SubscriptionKey, shared
from mantou.protocols.amqp.container import Container
from mantou.protocols.amqp.endpoint import lifetime_of
from mantou.wire.amqp import types
from mantou.wire.amqp.addresses import CAPABILITIES
from mantou.wire.amqp.conditions import INVALID_FIELD, AmqpError
from mantou.wire.amqp.performatives import Attach, Terminus
from mantou.wire.amqp.types import Described, Encoded, Symbol, UInt, ULong, code_of
from mantou.wire.amqp.writer import by_symbol, composite, symbols

_GLOBAL: Final = "global"
_SHARED: Final = "shared"
_KEEPS_STATE: Final = 2  # a terminus's durability
# What the name of a shared subscription cannot hold, and a % that could be taken for its escape.
_ESCAPED: Final = re.compile(r"[.,*>]|%(?=2[EC5A0]|3E)|^ | $")
_OUTCOMES: Final = [
    f"amqp:{each}:list" for each in ("accepted", "rejected", "released", "modified")
]
# ActiveMQ takes these in an address too, where the link's own credit and filters overrule them.
_OVERRULED: Final = ("prefetchSize", "dispatchAsync", "selector", "noLocal", "noRangeAcks")


def spec_for(
    container: Container, attach: Attach, consumer_id: str, address: Address | None
) -> ConsumerSpec:
    """Raises BrokerError."""
    source = attach.terminus
    if address is None:
        raise AmqpError(
            INVALID_FIELD, "The source has no address. Give queue://NAME or topic://NAME."
        )
    spec = ConsumerSpec(
        id=consumer_id,
        address=address,
        prefetch=0,
        browser=address.is_queue and source.distribution_mode == "copy",
        **_filters(source),
        **_options(source.address),
    )
    is_shared = _SHARED in source.capabilities
    if address.is_queue or not (is_shared or source.durability):
        return spec
    own, common = _keys(container, attach.name, is_global=_GLOBAL in source.capabilities)
    if not source.durability:
        return replace(spec, subscription_name=common.name, namespace=Namespace.SHARED_NON_DURABLE)
    key, rival = (common, own) if is_shared else (own, common)
    subscriptions = container.broker.subscriptions
    is_taken = _GLOBAL not in source.capabilities and subscriptions.get(rival) is not None
    if is_taken and subscriptions.answering_to(key) is None and (is_shared or "|" not in key.name):
        raise IllegalState(
            f"This client has the {rival}, and cannot have a shared and an unshared one of the "
            "same name. Unsubscribe from it, or choose another name."
        )
    return replace(spec, subscription_name=key.name, namespace=key.namespace)


def spec_of_existing(container: Container, attach: Attach, consumer_id: str) -> ConsumerSpec:
    """For an attach with no source, by which a client resumes or deletes a subscription."""
    is_global = _GLOBAL in attach.desired_capabilities or attach.name.endswith(f"|{_GLOBAL}")
    own, common = _keys(container, attach.name, is_global=is_global)
    subscriptions, key = container.broker.subscriptions, own
    found: Subscription | None = subscriptions.answering_to(own)
    if found is None:
        found, key = subscriptions.get(common), common
    if found is None:
        raise InvalidDestination((common if is_global else own).absence())
    subscriptions.rights.check_may_read(found, container.client.user)
    subscriptions.rights.check_may_read_topics(found, container.client.user)
    return ConsumerSpec(
        id=consumer_id,
        address=found.address,
        prefetch=0,
        selector=None if found.selector is None else found.selector.text,
        subscription_name=key.name,
        namespace=key.namespace,
        no_local=found.no_local,
        replaces=False,
    )


def ends_with_link(spec: ConsumerSpec, consumer: Consumer, *, is_lookup: bool) -> bool:
    """Whether to close the link of this consumer, which has left, deletes its subscription."""
    group = consumer.subscription
    if spec.subscription_name is None or spec.namespace is Namespace.SHARED_NON_DURABLE:
        return False
    if is_lookup or not (isinstance(group, ConsumerGroup) and group.owner.is_shared):
        return True
    # One member of several only leaves, as does one that came by its name from before.
    return spec.namespace is Namespace.SHARED and not group.has_members


def as_source(given: Terminus, spec: ConsumerSpec, selector: str | None) -> Encoded:
    """What is in force."""
    is_subscription = spec.subscription_name is not None
    is_durable = is_subscription and spec.namespace is not Namespace.SHARED_NON_DURABLE
    capabilities = [CAPABILITIES[spec.address.kind]]
    if is_subscription and spec.namespace is not Namespace.UNSHARED:
        capabilities += [_SHARED, *[_GLOBAL] * ("|" not in (spec.subscription_name or ""))]
    filters = {name: value for name, value in given.filters.items() if value is not None}
    if given.code != types.SOURCE:
        if selector is not None:
            filters["jms-selector"] = Described(ULong(types.SELECTOR_FILTER), selector)
        if spec.no_local:
            filters["no-local"] = Described(ULong(types.NO_LOCAL_FILTER), [])
    return composite(
        types.SOURCE,
        str(spec.address) if given.is_dynamic else str(given.address or spec.address),
        UInt(min(given.durability, _KEEPS_STATE) or _KEEPS_STATE * is_durable),
        Symbol("never" if is_durable else given.expiry_policy or "link-detach"),
        None,
        given.is_dynamic,
        lifetime_of(given),
        Symbol("move" if spec.address.is_queue and not spec.browser else "copy"),
        by_symbol(filters) if filters else None,
        None,
        symbols([each for each in _OUTCOMES if each in given.outcomes]),
        symbols(capabilities),
    )


def _keys(
    container: Container, link_name: str, *, is_global: bool
) -> tuple[SubscriptionKey, SubscriptionKey]:
    """Those of an unshared subscription and of a shared one."""
    client_id, name = container.client.client_id or "", link_name.partition("|")[0]
    name = name if is_global or not name else f"{name}|{client_id}"
    escaped = _ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", name)
    return SubscriptionKey(client_id, str(link_name)), shared(escaped)


def _filters(source: Terminus) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in source.filters.items():
        match value:
            case Described(code, str(text)) if code_of(code) == types.SELECTOR_FILTER:
                earlier = found.get("selector", "").strip()
                found["selector"] = f"({earlier}) AND ({text})" if earlier else str(text)
            case Described(code, _) if code_of(code) == types.NO_LOCAL_FILTER:
                found["no_local"] = True
            case None:
                pass
            case _:
                raise Unsupported(
                    f"The filter {name[:100]!r} is not supported. Give a JMS selector, as a string "
                    "that is described by apache.org:selector-filter:string."
                )
    return found


def _options(address: str) -> dict[str, Any]:
    """Such as queue://orders?consumer.exclusive=true."""
    options: dict[str, Any] = {}
    for name, value in parse_qsl(address.partition("?")[2].strip(), keep_blank_values=True):
        option = name.removeprefix("consumer.")
        if option in ("exclusive", "retroactive") and value.lower() in ("true", "false"):
            options[option] = value.lower() == "true"
        elif option == "priority" and re.fullmatch("-?[0-9]{1,3}", value):
            options[option] = int(value)
        elif option != name and option not in _OVERRULED:
            raise AmqpError(
                INVALID_FIELD,
                f"The address has the option {f'{name}={value}'[:100]!r}. Mantou takes "
                "consumer.exclusive=true, consumer.retroactive=true and consumer.priority=NUMBER.",
            )
    return options
