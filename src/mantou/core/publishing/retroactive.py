"""Give a retroactive plain subscriber what its topics retain, ahead of anything new.

Such a subscriber has no position in a log, so its past waits in memory, like the messages of one
that is slow. It gets the newest that fit in 32 MB.
"""

from operator import attrgetter

from mantou.core.delivery.consumer import Consumer
from mantou.core.destinations import backlog
from mantou.core.model.errors import StoreError
from mantou.core.model.settings import MB
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Message, MessageRef

_ROOM_BYTES = 32 * MB


def recall(consumer: Consumer) -> None:
    """Call it once the consumer is attached, and before it starts."""
    tails = [
        log.tail
        for topic in consumer.topics
        if topic.retains and topic.looks_back(consumer.spec.retroactive)
        for log in topic.logs.values()
        if log.durable and log.count
    ]
    if tails:
        consumer.awaits_past = True
        consumer.client.broker.spawn(_recall(consumer, tails))


async def _recall(consumer: Consumer, tails: list[MessageRef]) -> None:
    broker = consumer.client.broker
    room_bytes = min(_ROOM_BYTES, broker.limits.max_slow_subscriber_bytes // 2) // len(tails)
    past: list[Message] = []
    try:
        for tail in tails:
            past += await _newest(consumer, tail, room_bytes)
    except StoreError as error:
        consumer.client.drop_soon(error)
        return
    if not consumer.closed:
        consumer.put_first(sorted(past, key=attrgetter("seq")))


async def _newest(consumer: Consumer, tail: MessageRef, room_bytes: int) -> list[Message]:
    def fits(message: Message) -> bool:
        before = message.ref.before()
        count, volume = tail.ordinal - before.ordinal, tail.volume - before.volume
        return volume + count * MESSAGE_OVERHEAD_BYTES <= room_bytes

    log, retained = tail.log, consumer.client.broker.retained
    messages: list[Message] = []
    after_seq = (await backlog.locate(log, fits)).seq
    while after_seq < tail.seq and not (consumer.closed or log.dropped):
        page, after_seq = await backlog.page(log, after_seq)
        messages += [
            message
            for message in page
            if message.seq <= tail.seq
            and not retained.holds(message)
            and (consumer.filter is None or consumer.filter(message))
        ]
    return messages
