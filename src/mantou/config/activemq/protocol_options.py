"""The options of a connector's URI that concern the protocols on it."""

import re
from dataclasses import replace

from mantou.config import units
from mantou.config.activemq.uri_options import UriOptions
from mantou.config.settings import Listener

_DEFAULT_STRATEGY = "mqtt-default-subscriptions"
_VIRTUAL_STRATEGY = "mqtt-virtual-topic-subscriptions"


def applied(listener: Listener, options: UriOptions) -> Listener:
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
    has_mqtt = listener.protocol == "ws" or "mqtt" in listener.protocols
    return _with_mqtt(listener, options) if has_mqtt else listener


def _with_frame_limits(listener: Listener, options: UriOptions) -> Listener:
    frame_bytes = options.get("maxFrameSize", units.size, None)
    if not options.get("maxFrameSizeEnabled", units.flag, True):
        frame_bytes = None
    stomp = [options.get("maxDataLength", units.size, None)]
    mqtt = [options.get("mqtt.maxFrameSize", units.size, None)]
    if listener.protocol == "ws":
        stomp.append(options.get("websocket.maxTextMessageSize", _or_zero, None))
        mqtt.append(options.get("websocket.maxBinaryMessageSize", _or_zero, None))
    stomp_bytes, mqtt_bytes = (
        min(filter(None, (*own, frame_bytes))) if any(own) else None for own in (stomp, mqtt)
    )
    if listener.protocol in ("auto", "ws"):
        return replace(
            listener,
            max_frame_bytes=frame_bytes,
            max_stomp_frame_bytes=stomp_bytes,
            max_mqtt_frame_bytes=mqtt_bytes,
        )
    own_bytes = {"stomp": stomp_bytes, "mqtt": mqtt_bytes}.get(listener.protocol)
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
