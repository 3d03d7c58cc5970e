"""Connectors, policies and routes, in the forms that ActiveMQ's users write."""

import socket

import pytest

from mantou.config.settings import Listener
from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.settings import KB, MB, DeadLetterPolicy, RedeliveryPolicy, VirtualTopic
from tests.config.files import connectors, plugins, policies, refusal, routes, usable, usage, write

EVERY = ("openwire", "stomp", "mqtt", "amqp")
AMQP_OPTIONS = {
    "amqp_frame_bytes": 512,
    "amqp_idle_timeout_ms": 7,
    "amqp_producer_credit": 5,
    "amqp_allows_non_sasl": True,
}
IN_MEMORY = "<pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>"


def only_policy(tmp_path, attributes="", inside="", around=""):
    entry = f'<policyEntry queue=">" {attributes}>{inside}</policyEntry>'
    ((_, policy),) = usable(write(tmp_path, policies(entry) + around)).settings.broker.policies
    return policy


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("tcp://127.0.0.1:1", {}),
        ("nio://[::1]:1", {"host": "::1"}),
        ("stomp+nio://127.0.0.1:1/", {"protocol": "stomp"}),
        ("auto+nio://127.0.0.1:1", {"protocol": "auto", "detects": EVERY}),
        ("auto://127.0.0.1:1?auto.protocols=stomp", {"protocol": "stomp"}),
        ("auto://127.0.0.1:1?auto.protocols=amqp", {"protocol": "amqp"}),
        (
            "auto://127.0.0.1:1?auto.protocols=mqtt,stomp",
            {"protocol": "auto", "detects": EVERY[1:3]},
        ),
        (
            "auto://127.0.0.1:1?wireFormat.maxFrameSize=4096&wireFormat.mqtt.maxFrameSize=1024",
            {
                "protocol": "auto",
                "detects": EVERY,
                "max_frame_bytes": 4 * KB,
                "max_mqtt_frame_bytes": KB,
            },
        ),
        (
            "mqtt+nio://127.0.0.1:1?maximumConnections=9&wireFormat.maxFrameSize=1024",
            {"protocol": "mqtt", "max_connections": 9, "max_frame_bytes": KB},
        ),
        (
            "mqtt://127.0.0.1:1?transport.defaultKeepAlive=60000&allowLinkStealing=false",
            {
                "protocol": "mqtt",
                "mqtt_default_keep_alive_ms": 60_000,
                "allow_link_stealing": False,
            },
        ),
        (
            "mqtt://127.0.0.1:1?transport.publishDollarTopics=true&transport.defaultKeepAlive=-1"
            "&transport.subscriptionStrategy=mqtt-default-subscriptions",
            {"protocol": "mqtt"},
        ),
        (
            "ws://127.0.0.1:1/stomp?transport.activeMQSubscriptionPrefetch=5&http.enableTrace=true",
            {"protocol": "ws", "mqtt_prefetch": 5},
        ),
        (
            "ws://127.0.0.1:1?websocket.maxTextMessageSize=1024&websocket.maxBinaryMessageSize=2048",
            {"protocol": "ws", "max_stomp_frame_bytes": KB, "max_mqtt_frame_bytes": 2 * KB},
        ),
        (
            "amqp://127.0.0.1:1?maximumConnections=9&wireFormat.maxFrameSize=1024",
            {"protocol": "amqp", "max_connections": 9, "max_frame_bytes": KB},
        ),
        (
            "amqp+nio://127.0.0.1:1?wireFormat.maxAmqpFrameSize=512&wireFormat.idleTimeout=7"
            "&transport.producerCredit=5&wireFormat.allowNonSaslConnections=true"
            "&transport.transformer=JMS",
            {"protocol": "amqp"} | AMQP_OPTIONS,
        ),
        (
            "auto://127.0.0.1:1?wireFormat.amqp.maxAmqpFrameSize=512&wireFormat.amqp.idelTimeout=7"
            "&wireFormat.amqp.producerCredit=5&wireFormat.amqp.allowNonSaslConnections=true"
            "&wireFormat.amqp.maxFrameSize=1024",
            {"protocol": "auto", "detects": EVERY, "max_amqp_message_bytes": KB} | AMQP_OPTIONS,
        ),
        (
            "ws://127.0.0.1:1?transport.wireFormat.maxAmqpFrameSize=-1&wireFormat.idleTimeout=-1",
            {"protocol": "ws", "amqp_frame_bytes": None, "amqp_idle_timeout_ms": 0},
        ),
        (
            "amqp://127.0.0.1:1?transport.useInactivityMonitor=false&wireFormat.idleTimeout=7",
            {"protocol": "amqp", "max_inactivity_ms": 0, "amqp_idle_timeout_ms": 0},
        ),
        (
            "auto://127.0.0.1:1?auto.protocols=default&wireFormat.amqp.maxFrameSize=1024"
            "&wireFormat.amqp.producerCredit=5",
            {},
        ),
        ("tcp://127.0.0.1:1?wireFormat.maxInactivityDuration=0", {"max_inactivity_ms": 0}),
        ("tcp://127.0.0.1:1?transport.useInactivityMonitor=false", {"max_inactivity_ms": 0}),
        ("tcp://127.0.0.1:1?backlog=9&transport.soTimeout=5&trace=true", {"backlog": 9}),
        ("tcp://127.0.0.1:1?allowLinkStealing=true", {"allow_link_stealing": True}),
        (
            "stomp://127.0.0.1:1?wireFormat.maxFrameSize=104857600&wireFormat.maxDataLength=2048",
            {"protocol": "stomp", "max_frame_bytes": 2 * KB},
        ),
        (
            "stomp://127.0.0.1:1?wireFormat.maxDataLength=2048&transport.hbGracePeriodMultiplier=1.5",
            {"protocol": "stomp", "max_frame_bytes": 2 * KB, "heart_beat_grace": 1.5},
        ),
    ],
)
def test_a_connector_becomes_a_listener(tmp_path, uri, expected):
    listeners = usable(write(tmp_path, connectors(uri))).settings.listeners

    assert listeners == (Listener(**{"protocol": "openwire", "port": 1} | expected),)


@pytest.mark.parametrize("scheme", ["http", "udp"])
def test_a_connector_of_another_protocol_is_skipped_with_a_warning(tmp_path, scheme):
    loaded = usable(write(tmp_path, connectors(f"{scheme}://localhost:2", "tcp://localhost:1")))

    assert [listener.port for listener in loaded.settings.listeners] == [1]
    assert [f"{scheme}://localhost:2 is skipped" in line for line in loaded.warnings] == [True]


def test_a_broker_that_is_left_with_no_connector_says_so(tmp_path):
    loaded = usable(write(tmp_path, connectors("udp://localhost:2")))

    assert loaded.settings.listeners == ()
    assert "No port for clients is opened" in loaded.warnings[-1]


def test_a_policy_entry_sets_dispatch_and_prefetch(tmp_path):
    policy = only_policy(
        tmp_path,
        'useConsumerPriority="false" allConsumersExclusiveByDefault="true" '
        'alwaysRetroactive="true" queuePrefetch="1" queueBrowserPrefetch="2" topicPrefetch="30" '
        'durableTopicPrefetch="4"',
        '<pendingMessageLimitStrategy><prefetchRatePendingMessageLimitStrategy multiplier="2.5"/>'
        "</pendingMessageLimitStrategy>",
    )

    assert policy.all_consumers_exclusive and policy.always_retroactive
    assert not policy.use_consumer_priority
    assert (policy.queue_prefetch, policy.browser_prefetch, policy.durable_prefetch) == (1, 2, 4)
    assert (policy.topic_prefetch, policy.pending_limit_for(10)) == (30, 25)


@pytest.mark.parametrize(
    ("attributes", "cursor", "max_bytes"),
    [("", "", None), ("", IN_MEMORY, MB), ('producerFlowControl="false"', IN_MEMORY, None)],
)
def test_a_memory_limit_holds_producers_back_only_where_it_does_in_activemq(
    tmp_path, attributes, cursor, max_bytes
):
    policy = only_policy(tmp_path, f'memoryLimit="1mb" {attributes}', cursor)

    assert (policy.memory_bytes, policy.max_bytes) == (MB, max_bytes)


@pytest.mark.parametrize(
    ("for_broker", "for_entry", "timeout_ms"),
    [
        ("", "", None),
        ('sendFailIfNoSpace="true"', "", 0),
        ('sendFailIfNoSpace="true"', 'sendFailIfNoSpace="false"', None),
        ('sendFailIfNoSpaceAfterTimeout="5"', "", 5),
        ('sendFailIfNoSpace="true"', 'sendFailIfNoSpaceAfterTimeout="9"', 9),
    ],
)
def test_producers_wait_for_space_as_long_as_the_file_says(
    tmp_path, for_broker, for_entry, timeout_ms
):
    assert only_policy(tmp_path, for_entry, around=usage(for_broker)).full_timeout_ms == timeout_ms


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("<discarding/>", {"discard": True}),
        (
            '<sharedDeadLetterStrategy processNonPersistent="true" expiration="5">'
            '<deadLetterQueue><queue physicalName="lost"/></deadLetterQueue>'
            "</sharedDeadLetterStrategy>",
            {"shared": queue("lost"), "process_non_persistent": True, "expiration_ms": 5},
        ),
        ('<sharedDeadLetterStrategy deadLetterQueue="topic://lost"/>', {"shared": topic("lost")}),
        (
            '<individualDeadLetterStrategy topicSuffix=".x" '
            'destinationPerDurableSubscriber="true"/>',
            {"individual": True, "topic_suffix": ".x", "per_subscriber": True},
        ),
        (
            '<bean class="org.apache.activemq.broker.region.policy.IndividualDeadLetterStrategy">'
            '<property name="queuePrefix" value="x."/></bean>',
            {"individual": True, "queue_prefix": "x."},
        ),
    ],
)
def test_each_dead_letter_strategy_is_read(tmp_path, strategy, expected):
    policy = only_policy(tmp_path, inside=f"<deadLetterStrategy>{strategy}</deadLetterStrategy>")

    assert policy.dead_letters == DeadLetterPolicy(**expected)


def test_entries_are_not_merged_with_the_default_entry(tmp_path):
    inside = """<destinationPolicy><policyMap>
        <defaultEntry><policyEntry queuePrefetch="5"/></defaultEntry>
        <policyEntries><policyEntry queue="a,b"/><policyEntry tempQueue="true"/></policyEntries>
        </policyMap></destinationPolicy>"""

    broker = usable(write(tmp_path, inside)).settings.broker

    assert broker.default_policy.queue_prefetch == 5
    assert {address: policy.queue_prefetch for address, policy in broker.policies} == {
        queue("a,b"): None,
        Address(Kind.TEMP_QUEUE, ">"): None,
    }


def test_a_recovery_policy_becomes_retention_with_a_warning_of_the_difference(tmp_path):
    inside = """<subscriptionRecoveryPolicy>
        <timedSubscriptionRecoveryPolicy recoverDuration="9000"/></subscriptionRecoveryPolicy>"""

    assert only_policy(tmp_path, inside=inside).retention_ms == 9_000
    assert "persistent messages only" in usable(tmp_path / "conf/activemq.xml").warnings[0]


def test_the_default_entry_of_the_redelivery_plugin_covers_every_destination(tmp_path):
    plugin = """<redeliveryPlugin sendToDlqIfMaxRetriesExceeded="false">
        <redeliveryPolicyMap><redeliveryPolicyMap><defaultEntry>
        <redeliveryPolicy maximumRedeliveries="-1" initialRedeliveryDelay="5" redeliveryDelay="7"
            useCollisionAvoidance="true"/>
        </defaultEntry></redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin>"""

    found = dict(usable(write(tmp_path, plugins(plugin))).settings.broker.redelivery_policies)

    expected = RedeliveryPolicy(
        max_redeliveries=-1,
        initial_delay_ms=5,
        delay_ms=7,
        jitter=0.15,
        dead_letter_when_exhausted=False,
    )
    assert found[queue(">")] == found[topic(">")] == expected


def test_the_built_in_virtual_topics_last_until_they_are_replaced_or_turned_off(tmp_path):
    forward = '<forwardTo><queue physicalName="b"/></forwardTo>'
    composite = routes(f'<compositeTopic name="a">{forward}</compositeTopic>')

    assert usable(write(tmp_path)).settings.broker.virtual_topics == (VirtualTopic(),)
    assert not usable(write(tmp_path, "", 'useVirtualTopics="0"')).settings.broker.virtual_topics
    replaced = usable(write(tmp_path, composite))
    assert not replaced.settings.broker.virtual_topics
    assert any("replaces the built-in virtual topics" in line for line in replaced.notices)


def test_a_forward_with_a_broken_selector_stops_the_start(tmp_path):
    forward = '<forwardTo>\n<filteredDestination selector="a = " queue="b"/></forwardTo>'
    file = write(tmp_path, routes(f'<compositeQueue name="a">{forward}</compositeQueue>'))

    assert refusal(file).startswith(f"{file}:4: ")


DISCARDING = "<deadLetterStrategy><discarding/></deadLetterStrategy>"


@pytest.mark.parametrize(
    ("other", "warns"), [("*.payments", True), (">", False), ("eu.de.>", False), ("us.>", False)]
)
def test_overlapping_policies_get_a_warning_if_only_one_discards(tmp_path, other, warns):
    entries = f'<policyEntry queue="eu.>">{DISCARDING}</policyEntry><policyEntry queue="{other}"/>'
    warnings = usable(write(tmp_path, policies(entries))).warnings

    assert ["queue://*.payments applies" in str(each) for each in warnings] == [True] * warns


def test_a_filtered_destination_may_be_written_with_its_scheme(tmp_path):
    target = '<filteredDestination selector="a" queue="queue://out"/>'
    route = f'<compositeQueue name="in"><forwardTo>{target}</forwardTo></compositeQueue>'
    (composite,) = usable(write(tmp_path, routes(route))).settings.broker.composites

    assert composite.forward_to[0].address == queue("out")


@pytest.mark.parametrize(("schedule", "timeout_ms"), [(-1, None), (5_000, 1_000)])
def test_absent_subscribers_are_deleted_only_while_that_task_runs(tmp_path, schedule, timeout_ms):
    attributes = (
        f'offlineDurableSubscriberTimeout="1000" offlineDurableSubscriberTaskSchedule="{schedule}"'
    )
    broker = usable(write(tmp_path, attributes=attributes)).settings.broker

    assert broker.offline_subscriber_timeout_ms == timeout_ms


def test_switches_that_change_what_programs_see_are_honoured(tmp_path):
    entry = '<policyEntry queue=">" includeBodyForAdvisory="true" usePrefetchExtension="false"/>'
    virtual = '<virtualTopic dropOnResourceLimit="true" setOriginalDestination="false"/>'
    file = write(tmp_path, policies(entry) + routes(virtual), 'useLocalHostBrokerName="true"')

    broker = usable(file).settings.broker

    ((_, policy),), (virtual,) = broker.policies, broker.virtual_topics
    assert (policy.advisory_bodies, policy.prefetch_extension) == (True, False)
    assert (virtual.drops_when_full, virtual.shows_topic) == (True, True)
    assert broker.name == socket.gethostname()
