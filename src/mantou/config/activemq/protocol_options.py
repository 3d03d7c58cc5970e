"""The options of a connector's URI that concern the protocols on it."""

import re
from dataclasses import replace

from mantou.config import units
from mantou.config.activemq.uri_options import UriOptions
from mantou.config.settings import Listener

_DEFAULT_STRATEGY = "mqtt-default-subscriptions"
_VIRTUAL_STRATEGY = "mqtt-virtual-topic-subscriptions"
_MIN_AMQP_FRAME_BYTES = 512  # by the specification
_MAX_JAVA_INT = 2**31 - 1


def applied(listener: Listener, options: UriOptions) -> Listener:
    if not _serves(listener, "amqp"):
        options.ignore("amqp")
    inactivity_ms = options.get("maxInactivityDuration", _or_zero, listener.max_inactivity_ms)
    is_monitored = options.get("useInactivityMonitor", units.flag, True)
    listener = replace(
        _with_frame_limits(listener, options),
        max_inactivity_ms=inactivity_ms if is_monitored else 0,
        default_heart_beat=options.get(
            "defaultHeartBeat", _heart_beat, listener.default_heart_beat
        ),
        heart_beat_grace=options.get("hbGracePeriodMultiplier", _grace, listener.heart_beat_grace),
    )
    if _serves(listener, "amqp"):
        listener = _with_amqp(listener, options, is_monitored=is_monitored)
    return _with_mqtt(listener, options) if _serves(listener, "mqtt") else listener


def _serves(listener: Listener, protocol: str) -> bool:
    return listener.protocol == "ws" or protocol in listener.protocols


def _with_frame_limits(listener: Listener, options: UriOptions) -> Listener:
    frame_bytes = options.get("maxFrameSize", units.size, None)
    if not options.get("maxFrameSizeEnabled", units.flag, True):
        frame_bytes = None
    stomp = [options.get("maxDataLength", units.size, None)]
    mqtt = [options.get("mqtt.maxFrameSize", units.size, None)]
    amqp = [options.get("amqp.maxFrameSize", units.size, None)]
    if listener.protocol == "ws":
        stomp.append(options.get("websocket.maxTextMessageSize", _or_zero, None))
        mqtt.append(options.get("websocket.maxBinaryMessageSize", _or_zero, None))
    stomp_bytes, mqtt_bytes, amqp_bytes = (
        min(filter(None, (*own, frame_bytes))) if any(own) else None for own in (stomp, mqtt, amqp)
    )
    if listener.protocol in ("auto", "ws"):
        return replace(
            listener,
            max_frame_bytes=frame_bytes,
            max_stomp_frame_bytes=stomp_bytes,
            max_mqtt_frame_bytes=mqtt_bytes,
            max_amqp_message_bytes=amqp_bytes,
        )
    own_bytes = {"stomp": stomp_bytes, "mqtt": mqtt_bytes, "amqp": amqp_bytes}.get(
        listener.protocol
    )
    return replace(listener, max_frame_bytes=own_bytes or frame_bytes)


def _with_mqtt(listener: Listener, options: UriOptions) -> Listener:
    options.skip(
        "subscriptionStrategy",
        _VIRTUAL_STRATEGY,
        "An MQTT session's messages wait in durable subscriptions, and in no queue.",
    )
    options.get("subscriptionStrategy", _strategy, None)
    options.skip(
        "publishDollarTopics",
        "false",
        "A client may publish to a topic that begins with $, if it has the right to.",
    )
    options.get("publishDollarTopics", units.flag, None)
    return replace(
        listener,
        mqtt_default_keep_alive_ms=options.get("defaultKeepAlive", _or_zero, 0),
        mqtt_prefetch=options.get("activeMQSubscriptionPrefetch", _or_zero, 0) or None,
    )


def _with_amqp(listener: Listener, options: UriOptions, *, is_monitored: bool) -> Listener:
    for transformer in "native", "raw":
        options.skip(
            "transformer",
            transformer,
            "AMQP consumers get a message as it was sent in any case. All others get it by the "
            "JMS mapping, and not as its AMQP bytes.",
        )
    options.get("transformer", _transformer, None)
    idle_ms = options.get("idleTimeout", _idle_timeout, listener.amqp_idle_timeout_ms)
    return replace(
        listener,
        amqp_frame_bytes=options.get("maxAmqpFrameSize", _amqp_frame, listener.amqp_frame_bytes),
        amqp_idle_timeout_ms=idle_ms if is_monitored else 0,
        amqp_producer_credit=options.get("producerCredit", _credit, listener.amqp_producer_credit),
        amqp_allows_non_sasl=options.get("allowNonSaslConnections", units.flag, False),
    )


def _transformer(text: str) -> None:
    if text.strip().lower() != "jms":
        raise ValueError("jms, native or raw")


def _amqp_frame(text: str) -> int | None:
    if text.strip() == "-1":
        return None
    if not _MIN_AMQP_FRAME_BYTES <= (size := units.size(text)) <= _MAX_JAVA_INT:
        raise ValueError(f"from {_MIN_AMQP_FRAME_BYTES} to {_MAX_JAVA_INT} bytes, or -1")
    return size


def _idle_timeout(text: str) -> int:
    return min(_or_zero(text), _MAX_JAVA_INT)


def _credit(text: str) -> int:
    return min(units.positive(text), _MAX_JAVA_INT)


def _or_zero(text: str) -> int:
    return max(units.integer(text), 0)


def _strategy(text: str) -> None:
    if text.strip() != _DEFAULT_STRATEGY:
        raise ValueError(f"{_DEFAULT_STRATEGY} or {_VIRTUAL_STRATEGY}")


def _heart_beat(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([0-9]+)\s*,\s*([0-9]+)\s*", text)):
        raise ValueError("two times in milliseconds, such as 10000,0")
    return int(match[1]), int(match[2])


def _grace(text: str) -> float:
    return max(units.number(text), 1.0)
