"""Show a virtual topic's copies with the topic as their destination, for setOriginalDestination.

They are stored like any other copy, so dead letters and retries know the queue that they lay in.
"""

from typing import TYPE_CHECKING

from mantou.core.delivery.consumer import Sink
from mantou.core.persistence.log import Message

if TYPE_CHECKING:
    from mantou.core.broker import Broker


class AsPublished:
    def __init__(self, broker: "Broker", sink: Sink) -> None:
        self._broker = broker
        self._sink = sink

    def deliver(self, message: Message, redeliveries: int) -> None:
        origin = message.content.original_destination
        if origin is not None and any(
            virtual.shows_topic
            and any(name.matches(origin) for name in virtual.topics())
            and (stands_for := virtual.topic_of(message.content.destination)) is not None
            and stands_for.matches(origin)
            for virtual in self._broker.settings.virtual_topics
        ):
            message = self._broker.variant(
                message, message.seq, destination=origin, original_destination=None
            )
        self._sink.deliver(message, redeliveries)

    def end(self) -> None:
        self._sink.end()
