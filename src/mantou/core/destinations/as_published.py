"""Show a virtual topic's copies with the topic as their destination, for setOriginalDestination.

They are stored like any other copy, so dead letters and retries know the queue that they lay in.
"""

from mantou.core.delivery.consumer import Sink
from mantou.core.delivery.context import DeliveryContext
from mantou.core.persistence.formats import variant
from mantou.core.persistence.log import Message


class AsPublished:
    def __init__(self, context: DeliveryContext, sink: Sink) -> None:
        self._context = context
        self._sink = sink

    def deliver(self, message: Message, redeliveries: int) -> None:
        origin = message.content.original_destination
        if origin is not None and any(
            virtual.shows_topic
            and any(name.matches(origin) for name in virtual.topics())
            and (stands_for := virtual.topic_of(message.content.destination)) is not None
            and stands_for.matches(origin)
            for virtual in self._context.settings.now.settings.virtual_topics
        ):
            format, faults = self._context.format, self._context.runtime.faults
            message = variant(
                format, faults, message, message.seq, destination=origin, original_destination=None
            )
        self._sink.deliver(message, redeliveries)

    def end(self) -> None:
        self._sink.end()
