"""Read start-up, virtual and composite destinations."""

from mantou.config.activemq.beans import Bean
from mantou.core.model.address import Address, Kind, queue
from mantou.core.model.errors import InvalidDestination, InvalidSelector
from mantou.core.model.settings import CompositeDestination, Forward, Limits, VirtualTopic
from mantou.core.model.subscription_key import (
    check_has_topic,
    check_shared_name,
    is_reserved,
    named_by,
)

_KINDS = {"queue": Kind.QUEUE, "topic": Kind.TOPIC}


def physical_name(element: Bean) -> list[Address]:
    """The destinations of a <queue> or a <topic>."""
    names = [element.word(key, "") for key in ("physicalName", "constructor-arg", "name")]
    name = next(filter(None, names), "")
    if not name:
        element.report.refuse(f'{element} needs physicalName="NAME".', element.place)
        return []
    # What follows ? are options for a consumer.
    return Address.parse(name.partition("?")[0], _KINDS[element.kind]).parts()


def read_startup_destinations(broker: Bean) -> tuple[Address, ...]:
    wanted = []
    for element in broker.each("destinations", *_KINDS):
        parts = physical_name(element)
        if any(map(is_reserved, parts)) and (joined := _shared_queue(parts, element)) is not None:
            wanted.append(joined)
            continue
        for address in parts:
            if address.is_pattern:
                broker.report.warn(f"{address} is a wildcard, so it is not made.", element.place)
            else:
                wanted.append(address)
    return tuple(dict.fromkeys(wanted))


def _shared_queue(parts: list[Address], element: Bean) -> Address | None:
    """Together they name one shared subscription, whose topics may be wildcards."""
    whole = queue(",".join(part.name if part.is_queue else str(part) for part in parts))
    try:
        if (found := named_by(whole)) is None:
            return None
        check_shared_name(found[0].name)
        check_has_topic(*found)
    except InvalidDestination as error:
        element.report.refuse(str(error), element.place)
    return whole


def read_routes(
    broker: Bean, limits: Limits
) -> tuple[tuple[VirtualTopic, ...], tuple[CompositeDestination, ...]]:
    uses_default = broker.flag("useVirtualTopics", True)
    interceptors = broker.each("destinationInterceptors", "virtualDestinationInterceptor")
    if not interceptors:
        return (VirtualTopic(),) if uses_default else (), ()
    virtual_topics, composites = [], []
    kinds = ("virtualTopic", "compositeQueue", "compositeTopic")
    for interceptor in interceptors:
        for route in interceptor.each("virtualDestinations", *kinds):
            if route.kind == "virtualTopic":
                virtual_topics.append(_virtual_topic(route))
            else:
                composites.append(_composite(route, limits))
    if uses_default and not virtual_topics:
        broker.report.notice(
            "As in ActiveMQ, <destinationInterceptors> replaces the built-in virtual topics. "
            'To keep them, add <virtualTopic name="VirtualTopic.>"/>.',
            interceptors[0].place,
        )
    return tuple(virtual_topics), tuple(composites)


def _virtual_topic(route: Bean) -> VirtualTopic:
    return VirtualTopic(
        name=route.word("name", ">"),
        prefix=route.word("prefix", "Consumer.*."),
        postfix=route.word("postfix", ""),
        selector_aware=route.flag("selectorAware", False),
        drops_when_full=route.flag("dropOnResourceLimit", False),
        shows_topic=not route.flag("setOriginalDestination", True),
    )


def _composite(route: Bean, limits: Limits) -> CompositeDestination:
    forwards: list[Forward] = []
    for target in route.each("forwardTo", "filteredDestination", *_KINDS):
        if target.kind in _KINDS:
            forwards += map(Forward, physical_name(target))
        else:
            forwards += _filtered(target, limits)
    name = route.word("name", "")
    if not name or not forwards:
        route.report.refuse(f"{route} needs a name, and a destination in <forwardTo>.", route.place)
    return CompositeDestination(
        address=Address.parse(name, Kind.QUEUE if route.kind == "compositeQueue" else Kind.TOPIC),
        forward_to=tuple(forwards),
        forward_only=route.flag("forwardOnly", True),
        send_when_not_matched=route.flag("sendWhenNotMatched", False),
    )


def _filtered(target: Bean, limits: Limits) -> list[Forward]:
    from mantou.core.selector import Selector

    selector = target.word("selector", "") or None
    try:
        if selector:
            Selector(selector, limits)
    except InvalidSelector as error:
        target.report.refuse(str(error), target.place_of("selector"))
    named = [
        Address.parse(name, kind) for key, kind in _KINDS.items() if (name := target.word(key, ""))
    ]
    for destination in target.each("destination", *_KINDS):
        named += physical_name(destination)
    if not named:
        target.report.refuse(f'{target} needs queue="NAME" or topic="NAME".', target.place)
    return [Forward(part, selector) for address in named for part in address.parts()]
