"""The broker's figures under `$SYS`, by Mosquitto's names.

They go straight to those who ask, so no topic, backlog or other protocol ever sees them.
"""

from collections.abc import AsyncIterator
from importlib import metadata
from typing import Final

from mantou.core.broker import Broker
from mantou.core.model.address import Address
from mantou.core.model.clock import Timer
from mantou.core.model.content import Body, BodyKind, Content
from mantou.core.model.message import RECALLED
from mantou.core.model.mqtt_names import address_of
from mantou.core.mqtt.subscriber import Subscriber
from mantou.core.persistence.log import Message

_PERIOD_MS: Final = 10_000


class SystemTopics:
    """For one client. After the first values it is sent those that have changed."""

    def __init__(self, broker: Broker, subscriber: Subscriber) -> None:
        self._broker = broker
        self._subscriber = subscriber
        self._version = f"Mantou {metadata.version('mantou')}"
        self._last = self._values()
        self._timer: Timer = broker.clock.call_later(_PERIOD_MS, self._tick)

    def give(self, name: Address) -> None:
        """As if they were retained."""
        values = {topic: text for topic, text in self._values().items() if name.matches(topic)}
        self._subscriber.give(name, self._messages(values, RECALLED))

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        self._timer = self._broker.clock.call_later(_PERIOD_MS, self._tick)
        live = self._subscriber.live
        if live is None or live.topic_filters is None or live.closed or live.past is not None:
            return
        matching = live.topic_filters.matching
        last, self._last = self._last, self._values()
        changed = {t: text for t, text in self._last.items() if text != last[t] and matching(t)}
        if changed:
            self._subscriber.give(self, self._messages(changed, 0))

    def _values(self) -> dict[Address, str]:
        broker = self._broker
        values = {
            "version": self._version,
            "uptime": f"{max(0, broker.clock.now_ms() - broker.started_ms) // 1000} seconds",
            "clients/connected": len(broker.clients),
            "messages/received": broker.counters.enqueued,
            "messages/sent": broker.counters.dequeued,
            "subscriptions/durable": len(broker.subscriptions),
            "retained messages/count": broker.retained.index.count,
        }
        return {address_of(f"$SYS/broker/{name}"): str(value) for name, value in values.items()}

    async def _messages(
        self, values: dict[Address, str], flags: int
    ) -> AsyncIterator[list[Message]]:
        messages = []
        for topic, text in values.items():
            producer_id, sequence = self._broker.publisher.new_identity()
            content = Content(
                destination=topic,
                body=Body(BodyKind.TEXT, text),
                producer_id=producer_id,
                producer_sequence=sequence,
                persistent=False,
            )
            message = self._broker.format.build(content)
            message.flags |= flags
            messages.append(self._broker.retroactive.pass_on(message, topic))
        yield messages
