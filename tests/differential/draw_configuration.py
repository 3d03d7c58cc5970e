"""Draw an activemq.xml. Routes lead only from an earlier group of names to a later one."""

from tests.differential.configuration import Configuration, element
from tests.differential.names import bare, is_queue
from tests.differential.races import is_ranked

INLETS = ("/queue/in.a", "/queue/in.b")
TOPICS = ("/topic/news.a", "/topic/news.b")
VIRTUAL_TOPICS = ("/topic/VirtualTopic.x", "/topic/VirtualTopic.y")
QUEUES = ("/queue/orders.eu", "/queue/orders.us", "/queue/jobs.eu")
SELECTORS = (
    "colour = 'red'",
    "colour <> 'red'",
    "colour IN ('red', 'green')",
    "colour IS NULL",
    "colour LIKE '%e_n'",
    "size > 2",
    "size BETWEEN 1 AND 3 OR colour = 'blue'",
    "NOT (size = 2)",
    "JMSPriority > 4",
    "JMSDeliveryMode = 'PERSISTENT'",
)
_POLICY_NAMES = {
    "queue": (
        *(">", ">", "orders.>", "orders.*", "*.eu", "orders.eu", "orders.us,jobs.eu", "in.>"),
        *("Consumer.>", "Consumer.A.>", "Consumer.*.VirtualTopic.x", "ActiveMQ.DLQ"),
    ),
    "topic": (">", ">", "news.>", "news.*", "*.a", "news.a", "VirtualTopic.>"),
}


def draw_configuration(dice):
    entries = {}
    for _ in range(dice.pick(0, 1, 2, 3, 4, 5)):
        kind = dice.pick("queue", "queue", "topic")
        name = dice.pick(*_POLICY_NAMES[kind])
        if is_ranked([*(other for of, other in entries if of == kind and other != name), name]):
            entries[kind, name] = _policy(dice, kind, name)
    policies = element("policyMap", element("policyEntries", *entries.values()))
    routes = element("virtualDestinations", *_uniquely_named(_routes(dice)))
    interceptors = element("virtualDestinationInterceptor", routes)
    broker = element(
        "broker",
        element("destinationPolicy", policies) if entries else None,
        element("destinationInterceptors", interceptors) if len(routes) else None,
        populateJMSXUserID=dice.maybe(0.25),
    )
    return Configuration(broker)


def _policy(dice, kind, name):
    attributes = {kind: name, "prioritizedMessages": dice.maybe(0.3)}
    limit = None
    if kind == "queue":
        attributes |= {
            "queuePrefetch": dice.maybe(0.3, 0, 1, 2, 3),
            "useConsumerPriority": dice.maybe(0.1, False),
            "allConsumersExclusiveByDefault": dice.maybe(0.1),
        }
    else:
        attributes |= {
            "topicPrefetch": dice.maybe(0.3, 1, 2, 3),
            "durableTopicPrefetch": dice.maybe(0.3, 1, 2, 3),
            "alwaysRetroactive": dice.maybe(0.15),
        }
        if dice.chance(0.15):
            constant = element("constantPendingMessageLimitStrategy", limit=dice.pick(1, 2))
            limit = element("pendingMessageLimitStrategy", constant)
    strategy = (
        element("deadLetterStrategy", _dead_letters(dice, kind)) if dice.chance(0.6) else None
    )
    return element("policyEntry", strategy, limit, **attributes)


def _dead_letters(dice, kind):
    if dice.chance(0.15):
        return element("discarding")
    common = {
        "processExpired": dice.maybe(0.2, False),
        "processNonPersistent": dice.maybe(0.4),
        "expiration": dice.maybe(0.1, 3_600_000),
    }
    if dice.chance(0.3):
        named = element("deadLetterQueue", element("queue", physicalName="dead.letters"))
        return element("sharedDeadLetterStrategy", dice.maybe(0.6, named), **common)
    as_topic = dice.chance(0.15)
    naming = {
        f"{kind}Prefix": "VirtualTopic.DLQ." if as_topic else dice.maybe(0.6, "DLQ.", ""),
        f"useQueueFor{kind.title()}Messages": False if as_topic else None,
        "destinationPerDurableSubscriber": dice.maybe(0.5) if kind == "topic" else None,
    }
    needs_suffix = naming[f"{kind}Prefix"] == ""
    naming[f"{kind}Suffix"] = ".DLQ" if needs_suffix else dice.maybe(0.2, ".DLQ")
    return element("individualDeadLetterStrategy", **naming, **common)


def _uniquely_named(routes):
    """Spring takes each of a route's names for a bean's, and refuses one that is in use."""
    used = set()
    for route in routes:
        names = set(route.get("name").split(","))
        if not names & used:
            used |= names
            yield route


def _routes(dice):
    if dice.chance(0.3):
        return
    if dice.chance(0.7):
        yield element(
            "virtualTopic",
            name=dice.pick("VirtualTopic.>", "VirtualTopic.*", "VirtualTopic.x,news.b", ">"),
            prefix=dice.maybe(0.3, "Reader.*."),
            postfix=dice.maybe(0.1, ".inbox"),
            selectorAware=dice.maybe(0.3),
        )
    for tag, names, targets, chance in (
        ("compositeQueue", ("in.a", "in.*", "in.>", "in.a,in.b"), TOPICS + VIRTUAL_TOPICS, 0.6),
        ("compositeQueue", ("in.b",), TOPICS, 0.15),
        ("compositeTopic", ("news.a", "news.>", "news.a,news.b"), VIRTUAL_TOPICS, 0.4),
        ("compositeTopic", ("VirtualTopic.x", "VirtualTopic.y,VirtualTopic.x"), (), 0.15),
    ):
        if dice.chance(chance):
            yield _composite(dice, tag, dice.pick(*names), QUEUES * 2 + targets)
    if dice.chance(0.25):
        name = dice.pick("ActiveMQ.DLQ", "ActiveMQ.DLQ.>", "DLQ.>", "dead.letters")
        yield _composite(dice, "compositeQueue", name, ("/queue/audit.a", "/queue/audit.b"))


def _composite(dice, tag, name, candidates):
    targets = []
    for target in dict.fromkeys(dice.pick(*candidates) for _ in range(dice.pick(1, 2, 3))):
        kind = "queue" if is_queue(target) else "topic"
        if dice.chance(0.4):
            written = dice.maybe(0.2, f"{kind}://") or ""
            attributes = {kind: written + bare(target), "selector": dice.pick(*SELECTORS)}
            targets.append(element("filteredDestination", **attributes))
        else:
            wildcard = target.startswith("/queue/orders.") and dice.chance(0.1)
            targets.append(element(kind, physicalName="orders.*" if wildcard else bare(target)))
    return element(
        tag,
        element("forwardTo", *targets),
        name=name,
        forwardOnly=dice.maybe(0.5, False),
        sendWhenNotMatched=dice.maybe(0.25),
    )
