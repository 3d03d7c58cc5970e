"""Read an `activemq.xml`, with all that it imports, into partial settings."""

import socket
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mantou.config import options, units
from mantou.config.activemq import connectors, jetty, jvm, plugins, policies, routes, spring
from mantou.config.activemq.beans import Bean, Context, take_settings
from mantou.config.activemq.document import Node
from mantou.config.activemq.persistence import read_persistence
from mantou.config.activemq.placeholders import Placeholders
from mantou.config.errors import ConfigError
from mantou.config.options import Options
from mantou.config.partial_settings import PartialSettings, chosen_keys
from mantou.config.report import Report, Verdict
from mantou.config.settings import Settings
from mantou.core.model.settings import BrokerSettings, Limits, Policy

_USAGE_LIMITS = {
    "memoryUsage": "max_memory_bytes",
    "storeUsage": "max_store_bytes",
    "tempUsage": "max_spill_bytes",
}


def read_file(
    path: Path, given: Options, environment: Mapping[str, str], report: Report
) -> PartialSettings:
    """`given` holds the flags and variables, which decide what in the file still matters."""
    context = Context(report, Placeholders(path, environment))
    roots = spring.read_tree(path, context)
    broker = _only_broker(roots, context)
    chosen: Options = {}
    for node in (*reversed(roots), broker.node):
        chosen |= take_settings(node, options.BROKER, context)
    chosen |= given

    keys = chosen_keys(chosen, connectors.read_keys(broker))
    listeners = connectors.read_connectors(broker, keys)
    if listeners is None:
        report.notice("There is no connector, so the default ones are opened.", broker.place)
    security, redelivery = plugins.read_plugins(broker)
    core = _core_settings(broker, chosen)
    plugins.check_forwards(security, core.composites, broker)
    persistence = read_persistence(broker, core.name, chosen)
    http, console = jetty.read_console(roots, context, chosen, keys)

    if (http and http.tls) or any(listener.tls for listener in listeners or ()):
        jvm.check_tls_guards(context.placeholders.system, context.placeholders.scripted, report)
    context.settle()
    for root in roots:
        spring.report_bystanders(root, context)
    settings = Settings(
        broker=replace(core, redelivery_policies=redelivery),
        data=persistence.data,
        store=persistence.store,
        wait_for_store=True,
        listeners=Settings().listeners if listeners is None else tuple(listeners),
        http=http,
        security=replace(security, console=console),
    )
    return PartialSettings(settings, chosen, keys, listeners is not None, persistence.old_stores)


def _only_broker(roots: list[Node], context: Context) -> Bean:
    nodes = (node for root in roots for node in root.children)
    found = [node for node in nodes if Bean(node, context).kind == "broker"]
    if not found:
        spring.report_bystanders(roots[0], context)
        raise ConfigError(f"{roots[0].place.file} has no <broker>. Name your activemq.xml.")
    if len(found) > 1:
        raise ConfigError(f"{found[1].place}: This is a second <broker>. Give each its own file.")
    context.report.add(Verdict.HONOURED, "<broker>", found[0].place)
    return context.bean(found[0])


def _name(broker: Bean) -> str:
    name = broker.word("brokerName", "") or "localhost"
    if broker.flag("useLocalHostBrokerName", False) and name == "localhost":
        return socket.gethostname()
    return name


def _core_settings(broker: Bean, chosen: Options) -> BrokerSettings:
    limit_values: dict[str, int] = {}
    full_timeout_ms = None  # ActiveMQ's producers wait for space
    if usage := broker.one("systemUsage", "systemUsage"):
        full_timeout_ms = policies.full_timeout_ms(usage, None)
        for name, limit in _USAGE_LIMITS.items():
            if (part := usage.one(name, name)) and (
                size := part.get("limit", units.size, None)
            ) is not None:
                limit_values[limit] = size or 2**62  # 0 is no limit
    for name, limit in (
        ("maxSchedulerRepeatAllowed", "max_schedule_repeats"),
        ("maxUncommittedCount", "max_transaction_messages"),
        ("maxInflatedDataSize", "max_decompressed_bytes"),
    ):
        if (value := broker.get(name, units.integer, 0)) > 0:
            limit_values[limit] = value
    if broker.get("schedulerSupport", units.flag, None) is False:
        broker.report.notice("Scheduling is always on.", broker.place_of("schedulerSupport"))

    if broker.get("enableMessageExpirationOnActiveDurableSubs", units.flag, None) is False:
        broker.report.notice(
            "Expired messages always leave a durable subscription, also while it is connected.",
            broker.place_of("enableMessageExpirationOnActiveDurableSubs"),
        )

    limits = options.applied(Limits(), limit_values | chosen)
    base = options.applied(Policy(full_timeout_ms=full_timeout_ms), chosen)
    default_policy, entries = policies.read_policies(broker, base)
    virtual_topics, composites = routes.read_routes(broker, limits)
    waits = any(each.full_timeout_ms for each in (default_policy, *dict(entries).values()))
    if waits and any(virtual.drops_when_full for virtual in virtual_topics):
        broker.report.warn(
            "dropOnResourceLimit drops a copy only under sendFailIfNoSpace. Under "
            "sendFailIfNoSpaceAfterTimeout the send waits, and is then refused.",
            broker.place_of("destinationInterceptors"),
        )
    offline_ms = broker.get("offlineDurableSubscriberTimeout", units.integer, -1)
    if broker.get("offlineDurableSubscriberTaskSchedule", units.integer, 0) < 0:
        offline_ms = -1  # The task that would delete them never runs.
    return BrokerSettings(
        name=_name(broker),
        advisories=broker.flag("advisorySupport", True),
        populate_user_id=broker.flag("populateJMSXUserID", False),
        offline_subscriber_timeout_ms=offline_ms if offline_ms >= 0 else None,
        limits=limits,
        default_policy=default_policy,
        policies=entries,
        startup_destinations=routes.read_startup_destinations(broker),
        virtual_topics=virtual_topics,
        composites=composites,
    )
