"""Read <destinationPolicy>, and the redelivery plugin's map, which has the same shape."""

from dataclasses import replace
from typing import TypeVar

from mantou.config import options, units
from mantou.config.activemq.beans import Bean
from mantou.config.activemq.routes import physical_name
from mantou.core.model.address import Address, Kind
from mantou.core.model.policies import preferred
from mantou.core.model.settings import DeadLetterPolicy, Policy, RedeliveryPolicy
from mantou.security.authorization import covers

T = TypeVar("T")


def read_policies(broker: Bean, base: Policy) -> tuple[Policy, tuple[tuple[Address, Policy], ...]]:
    """Return the default policy and the entries. Each starts from `base`; none from another."""
    broker.text("schedulePeriodForDestinationPurge")  # honoured, even where no entry needs it
    policy_map = broker.one("destinationPolicy", "policyMap")
    if policy_map is None:
        return base, ()
    entries: dict[Address, Policy] = {}
    for entry in policy_map.each("policyEntries", "policyEntry"):
        policy = _policy(entry, base, broker)
        _enter(entries, entry, policy)
        _warn_of_overlaps(entries, entry, policy)
    if default := policy_map.one("defaultEntry", "policyEntry"):
        named_destinations(default)
        base = _policy(default, base, broker)
    return base, _as_listed(entries)


def named_destinations(entry: Bean) -> list[Address]:
    """The destinations that an entry of a map is for."""
    named = []
    for attribute, kind in (("queue", Kind.QUEUE), ("topic", Kind.TOPIC)):
        if name := entry.word(attribute, None):
            named += Address.parse(name, kind).parts()
    for attribute, kind in (("tempQueue", Kind.TEMP_QUEUE), ("tempTopic", Kind.TEMP_TOPIC)):
        if entry.flag(attribute, False):
            named.append(Address(kind, ">"))
    for destination in entry.each("destination", "queue", "topic"):
        named += physical_name(destination)
    for address in named:
        if not address.is_pattern and address.name.endswith(("*", ">")):
            entry.report.warn(
                f"{address.name!r} matches only itself. A wildcard is a whole segment: "
                f"write {address.name[:-1]}.{address.name[-1]}",
                entry.place,
            )
    return named


def required_destinations(entry: Bean) -> list[Address]:
    if not (named := named_destinations(entry)):
        entry.report.refuse(f'{entry} needs queue="NAME" or topic="NAME".', entry.place)
    return named


def _enter(entries: dict[Address, T], entry: Bean, value: T) -> None:
    for address in required_destinations(entry):
        if address in entries:
            entry.report.warn(
                f"{address} has two entries, and only this one applies. Merge them.", entry.place
            )
        entries[address] = value


def _as_listed(entries: dict[Address, Policy]) -> tuple[tuple[Address, Policy], ...]:
    """Give an entry its whole list for a name again, since that is what ActiveMQ ranks it by."""
    lists: dict[tuple[int, Kind], list[Address]] = {}
    for address, policy in entries.items():
        lists.setdefault((id(policy), address.kind), []).append(address)
    return tuple(
        (Address(kind, ",".join(each.name for each in members)), entries[members[0]])
        for (_, kind), members in lists.items()
    )


def _warn_of_overlaps(entries: dict[Address, Policy], entry: Bean, policy: Policy) -> None:
    """Where neither wildcard lies within the other, few would guess which one applies."""
    for name in [name for name, entered in entries.items() if entered is policy]:
        for other in entries if name.is_pattern else ():
            is_nested = covers(name, other) or covers(other, name)
            if (
                name.overlaps(other)
                and not is_nested
                and _discards(policy) != _discards(entries[other])
            ):
                chosen = preferred(name, other)
                entry.report.warn(
                    f"{name} and {other} overlap, and only one of them keeps its dead letters. "
                    f"Where both match, {chosen} applies, as in ActiveMQ, and "
                    f"{'discards' if _discards(entries[chosen]) else 'keeps'} them. Add an entry "
                    "for the names that they share.",
                    entry.place,
                )


def _discards(policy: Policy) -> bool:
    return policy.dead_letters.discard or not policy.dead_letters.process_expired


def _policy(entry: Bean, base: Policy, broker: Bean) -> Policy:
    sweeps = broker.get("schedulePeriodForDestinationPurge", units.integer, 0) > 0
    memory_bytes = entry.get("memoryLimit", units.size, 0)
    for unhonoured in ("dispatchPolicy", "messageEvictionStrategy"):
        entry.each(unhonoured)
    policy = replace(
        base,
        prioritized=entry.flag("prioritizedMessages", base.prioritized),
        use_consumer_priority=entry.flag("useConsumerPriority", base.use_consumer_priority),
        all_consumers_exclusive=entry.flag(
            "allConsumersExclusiveByDefault", base.all_consumers_exclusive
        ),
        always_retroactive=entry.flag("alwaysRetroactive", base.always_retroactive),
        advisory_bodies=entry.flag("includeBodyForAdvisory", base.advisory_bodies),
        prefetch_extension=entry.flag("usePrefetchExtension", base.prefetch_extension),
        queue_prefetch=entry.get("queuePrefetch", units.count, base.queue_prefetch),
        browser_prefetch=entry.get("queueBrowserPrefetch", units.count, base.browser_prefetch),
        topic_prefetch=entry.get("topicPrefetch", units.count, base.topic_prefetch),
        durable_prefetch=entry.get("durableTopicPrefetch", units.count, base.durable_prefetch),
        memory_bytes=memory_bytes or base.memory_bytes,
        max_bytes=(_holds_producers(entry, broker) and memory_bytes) or base.max_bytes,
        full_timeout_ms=full_timeout_ms(entry, base.full_timeout_ms),
        inactive_timeout_ms=_inactive_timeout_ms(entry, sweeps, base.inactive_timeout_ms),
        dead_letters=_dead_letters(entry),
    )
    policy = _with_recovery(entry, _with_pending_limit(entry, policy))
    return options.applied(policy, entry.own_settings(options.POLICY))


def _holds_producers(entry: Bean, broker: Bean) -> bool:
    """Whether memoryLimit bounds the backlog. It does only where ActiveMQ cannot page to disk."""
    cursors = [
        cursor.disregard().kind
        for holder in ("pendingQueuePolicy", "pendingDurableSubscriberPolicy")
        for cursor in entry.members(holder)
    ]
    in_memory = any(kind.startswith(("vm", "vM")) for kind in cursors)
    return entry.flag("producerFlowControl", True) and (
        in_memory or not broker.flag("persistent", True)
    )


def full_timeout_ms(bean: Bean, inherited: int | None) -> int | None:
    fails = bean.get("sendFailIfNoSpace", units.flag, None)
    after_ms = bean.get("sendFailIfNoSpaceAfterTimeout", units.count, None)
    if fails:
        return 0
    if after_ms is not None:
        return after_ms or None
    return None if fails is False and inherited == 0 else inherited


def _with_pending_limit(entry: Bean, policy: Policy) -> Policy:
    constant = "constantPendingMessageLimitStrategy"
    strategy = entry.one(
        "pendingMessageLimitStrategy", constant, "prefetchRatePendingMessageLimitStrategy"
    )
    if strategy is None:
        return policy
    if strategy.kind == constant:
        limit = strategy.get("limit", units.integer, -1)
        return replace(policy, pending_limit=limit if limit >= 0 else None)
    share = strategy.get("multiplier", units.number, 0.5)
    return replace(policy, pending_limit=None, pending_share=share if share >= 0 else None)


def _inactive_timeout_ms(entry: Bean, sweeps: bool, inherited: int | None) -> int | None:
    timeout_ms = entry.get("inactiveTimoutBeforeGC", units.count, 60_000)  # its first spelling
    timeout_ms = entry.get("inactiveTimeoutBeforeGC", units.count, timeout_ms)
    collects = entry.get("gcInactiveDestinations", units.flag, None)
    if collects and not sweeps:
        entry.report.warn(
            "gcInactiveDestinations does nothing until <broker> has "
            'schedulePeriodForDestinationPurge="10000".',
            entry.place_of("gcInactiveDestinations"),
        )
    if collects is None:
        return inherited
    return timeout_ms if collects and sweeps else None


def _with_recovery(entry: Bean, policy: Policy) -> Policy:
    timed = "timedSubscriptionRecoveryPolicy"
    recovery = entry.one(
        "subscriptionRecoveryPolicy", timed, "fixedSizedSubscriptionRecoveryPolicy"
    )
    if recovery is None:
        return policy
    entry.report.warn(
        f"{recovery} keeps persistent messages only. Send as persistent what is to be replayed.",
        recovery.place,
    )
    if recovery.kind == timed:
        return replace(policy, retention_ms=recovery.get("recoverDuration", units.count, 60_000))
    recovery.flag("useSharedBuffer", True)
    return replace(policy, retention_bytes=recovery.get("maximumSize", units.size, 6_553_600))


def _dead_letters(entry: Bean) -> DeadLetterPolicy:
    usual = DeadLetterPolicy()
    shared, individual = "sharedDeadLetterStrategy", "individualDeadLetterStrategy"
    strategy = entry.one("deadLetterStrategy", shared, individual, "discarding")
    if strategy is None:
        return usual
    policy = DeadLetterPolicy(
        discard=strategy.kind == "discarding",
        process_expired=strategy.flag("processExpired", True),
        process_non_persistent=strategy.flag("processNonPersistent", False),
        expiration_ms=strategy.get("expiration", units.count, 0),
    )
    if strategy.kind == shared:
        return replace(policy, shared=_dead_letter_queue(strategy) or usual.shared)
    if strategy.kind == individual:
        return replace(
            policy,
            individual=True,
            queue_prefix=strategy.word("queuePrefix", usual.queue_prefix),
            queue_suffix=strategy.word("queueSuffix", ""),
            topic_prefix=strategy.word("topicPrefix", usual.topic_prefix),
            topic_suffix=strategy.word("topicSuffix", ""),
            use_queue_for_queues=strategy.flag("useQueueForQueueMessages", True),
            use_queue_for_topics=strategy.flag("useQueueForTopicMessages", True),
            per_subscriber=strategy.flag("destinationPerDurableSubscriber", False),
        )
    return policy


def _dead_letter_queue(strategy: Bean) -> Address | None:
    name = strategy.word("deadLetterQueue", "")
    if name and not name.startswith("#") and name not in strategy.context.by_id:
        named = Address.parse(name, Kind.QUEUE).parts()
    elif element := strategy.one("deadLetterQueue", "queue", "topic"):
        named = physical_name(element)
    else:
        return None
    if len(named) > 1 or any(address.is_pattern for address in named):
        strategy.report.refuse("deadLetterQueue must name one destination.", strategy.place)
    return named[0] if named else None


def read_redelivery(plugin: Bean) -> tuple[tuple[Address, RedeliveryPolicy], ...]:
    keeps = plugin.flag("sendToDlqIfMaxRetriesExceeded", True)
    entries: dict[Address, RedeliveryPolicy] = {}
    fallback = None
    if not plugin.flag("fallbackToDeadLetter", True):
        fallback = RedeliveryPolicy(max_redeliveries=0, dead_letter_when_exhausted=False)
    if policy_map := plugin.one("redeliveryPolicyMap", "redeliveryPolicyMap"):
        for entry in policy_map.each("redeliveryPolicyEntries", "redeliveryPolicy"):
            _enter(entries, entry, _redelivery(entry, keeps))
        if default := policy_map.one("defaultEntry", "redeliveryPolicy"):
            named_destinations(default)
            fallback = _redelivery(default, keeps)
    if fallback:
        for kind in Kind:
            entries.setdefault(Address(kind, ">"), fallback)
    return tuple(entries.items())


def _redelivery(entry: Bean, keeps: bool) -> RedeliveryPolicy:
    multiplier = max(entry.get("backOffMultiplier", units.number, 5.0), 1.0)
    jitter = entry.get("collisionAvoidancePercent", units.count, 15) / 100
    max_delay_ms = entry.get("maximumRedeliveryDelay", units.integer, -1)
    backs_off = entry.flag("useExponentialBackOff", False)
    return RedeliveryPolicy(
        max_redeliveries=max(entry.get("maximumRedeliveries", units.integer, 6), -1),
        initial_delay_ms=entry.get("initialRedeliveryDelay", units.count, 1_000),
        delay_ms=entry.get("redeliveryDelay", units.count, 1_000),
        backoff_multiplier=multiplier if backs_off else 1.0,
        max_delay_ms=max_delay_ms if backs_off and max_delay_ms >= 0 else None,
        jitter=min(jitter, 1.0) if entry.flag("useCollisionAvoidance", False) else 0.0,
        dead_letter_when_exhausted=keeps,
    )
