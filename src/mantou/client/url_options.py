"""The options of ActiveMQ's Java client: those that we honour, and those that only tune Java.

Any other is refused by name, so one that demands security is never passed over.
"""

import math
import re
from collections.abc import Callable
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

from mantou.client.errors import InvalidUrl

Options: TypeAlias = dict[str, tuple[str, Callable[[str], Any]] | None]
"""The field and the reader of each, or None if it changes nothing here."""

_TLS_DEMAND = re.compile(r"enabledProtocols|enabledCipherSuites|ClientAuth|(?:key|trust)Store")


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("true or false")
    return text.lower() == "true"


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text):
        raise ValueError("a whole number")
    return min(int(text), 2**31 - 1)


def _limit(text: str) -> int:
    return -1 if text == "-1" else _count(text)


def _off_if_negative(text: str) -> int:
    return max(_limit(text), 0)


def _factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", text) or not 1 <= float(text) < math.inf:
        raise ValueError("a number, 1 or more")
    return float(text)


def _passed_over(prefix: str, names: str) -> Options:
    return dict.fromkeys(prefix + name for name in names.split())


ENDPOINT: Options = {
    "connectionTimeout": ("connect_timeout_ms", _count),
    "wireFormat.maxInactivityDuration": ("inactivity_ms", _off_if_negative),
    "wireFormat.maxFrameSize": ("max_frame_bytes", _count),
    "verifyHostName": ("verify_host_name", _flag),
    "socket.verifyHostName": ("verify_host_name", _flag),
    # Buffers, threads, logging and ways to notice a dead peer, which our heartbeats do.
    **_passed_over(
        "",
        "closeAsync connectAttemptTimeout daemon diffServ dynamicManagement initialDelayTime "
        "ioBufferSize jmxPort keepAlive keepAliveResponseRequired logWriterName readCheckTime "
        "soLinger soTimeout soWriteTimeout socketBufferSize stackSize startLogging tcpNoDelay "
        "trace typeOfService useInactivityMonitor useKeepAlive useLocalHost writeCheckTime",
    ),
    **_passed_over(
        "socket.",
        "keepAlive receiveBufferSize reuseAddress sendBufferSize soTimeout tcpNoDelay trafficClass",
    ),
    # How frames are encoded, which both sides agree on anyway.
    **_passed_over(
        "wireFormat.",
        "cacheEnabled cacheSize host includePlatformDetails maxFrameSizeEnabled "
        "maxInactivityDurationInitalDelay sizePrefixDisabled stackTraceEnabled tcpNoDelayEnabled "
        "tightEncodingEnabled version",
    ),
}
NESTED: Options = {f"nested.{name}": option for name, option in ENDPOINT.items()}
FAILOVER: Options = {
    "initialReconnectDelay": ("initial_delay_ms", _count),
    "maxReconnectDelay": ("max_delay_ms", _count),
    "useExponentialBackOff": ("back_off", _flag),
    "backOffMultiplier": ("multiplier", _factor),
    "reconnectDelayExponent": ("multiplier", _factor),
    "maxReconnectAttempts": ("max_attempts", _limit),
    "startupMaxReconnectAttempts": ("max_startup_attempts", _limit),
    "randomize": ("randomize", _flag),
    "priorityBackup": ("in_order", _flag),
    "timeout": ("timeout_ms", _limit),
    # Spare connections, replay caches, and addresses from a broker, which we never follow.
    **_passed_over(
        "",
        "backup backupPoolSize maxCacheSize rebalanceUpdateURIs reconnectDelay reconnectSupported "
        "trackMessages trackTransactionProducers updateURIsSupported warnAfterReconnectAttempts",
    ),
}
CONNECTION: Options = {
    "jms.clientID": ("client_id", str),
    "jms.userName": ("user", str),
    "jms.password": ("password", str),
    "jms.sendTimeout": ("timeout_ms", _off_if_negative),
    "jms.prefetchPolicy.all": ("prefetch", _count),
    "jms.prefetchPolicy.queuePrefetch": ("queue_prefetch", _count),
    "jms.prefetchPolicy.topicPrefetch": ("topic_prefetch", _count),
    "jms.prefetchPolicy.durableTopicPrefetch": ("durable_prefetch", _count),
    "jms.redeliveryPolicy.maximumRedeliveries": ("max_redeliveries", _limit),
    "jms.redeliveryPolicy.initialRedeliveryDelay": ("first_redelivery_delay_ms", _count),
    "jms.redeliveryPolicy.redeliveryDelay": ("redelivery_delay_ms", _count),
    "jms.redeliveryPolicy.maximumRedeliveryDelay": ("max_redelivery_delay_ms", _limit),
    "jms.redeliveryPolicy.useExponentialBackOff": ("backs_off", _flag),
    "jms.redeliveryPolicy.backOffMultiplier": ("redelivery_backoff", _factor),
    "jms.nonBlockingRedelivery": ("overtake", _flag),
    "jms.exclusiveConsumer": ("exclusive", _flag),
    "jms.useRetroactiveConsumer": ("retroactive", _flag),
    "jms.consumerExpiryCheckEnabled": ("drops_expired", _flag),
    # We confirm each send and acknowledgement, and never deserialize a Java object.
    **_passed_over(
        "jms.",
        "alwaysSessionAsync alwaysSyncSend auditDepth auditMaximumProducerNumber "
        "checkForDuplicates clientIDPrefix closeTimeout connectResponseTimeout connectionIDPrefix "
        "consumerFailoverRedeliveryWaitPeriod copyMessageOnSend disableTimeStampsByDefault "
        "dispatchAsync maxThreadPoolSize messagePrioritySupported nestedMapAndListEnabled "
        "objectMessageSerializationDefered optimizeAcknowledge "
        "optimizeAcknowledgeTimeOut optimizedAckScheduledAckInterval optimizedMessageDispatch "
        "producerWindowSize rmIdFromConnectionId sendAcksAsync statsEnabled "
        "transactedIndividualAck trustAllPackages trustedPackages useAsyncSend useCompression "
        "useDedicatedTaskRunner useVirtualThreadTaskRunner warnAboutUnstartedConnectionTimeout "
        "watchTopicAdvisories",
    ),
    **_passed_over(
        "jms.prefetchPolicy.",
        "maximumPendingMessageLimit optimizeDurableTopicPrefetch queueBrowserPrefetch",
    ),
    **_passed_over("jms.redeliveryPolicy.", "collisionAvoidancePercent useCollisionAvoidance"),
    **_passed_over("jms.blobTransferPolicy.", "bufferSize defaultUploadUrl uploadUrl"),
}


def read(query: str, *groups: Options) -> list[dict[str, Any]]:
    """Return the settings of each group."""
    results: list[dict[str, Any]] = [{} for _ in groups]
    # A URL that is copied from XML has &amp; between its options.
    for name, text in parse_qsl(query.replace("&amp;", "&"), keep_blank_values=True):
        index = next((index for index, group in enumerate(groups) if name in group), None)
        if index is None:
            raise _unknown(name, groups)
        if option := groups[index][name]:
            field, reader = option
            try:
                merge(results[index], {field: reader(text)})
            except ValueError as wanted:
                raise InvalidUrl(f"The URL's {name} must be {wanted}, not {text!r}.") from None
    return results


def merge(settings: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """The later value wins, but never over a demand to check the host name."""
    demand = {"verify_host_name": True} if settings.get("verify_host_name") else {}
    settings |= later | demand
    return settings


def _unknown(name: str, groups: tuple[Options, ...]) -> InvalidUrl:
    if _TLS_DEMAND.search(name):
        return InvalidUrl(
            f"The URL's {name!r} is a demand on TLS that the client cannot take from a URL. Remove "
            "it. Give certificates with --ca-file and --certificate, or all of it in ssl_context."
        )
    known = ", ".join(name for group in groups for name, option in group.items() if option)
    return InvalidUrl(
        f"The client has no URL option {name!r} in that place. Remove it, or use: {known}."
    )
