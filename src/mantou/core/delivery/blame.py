"""Decide which message, if any, gains a delivery count when a connection dies.

A process that dies takes all its consumers along, so the whole connection is looked at. A message
is blamed if it was alone there. It is also blamed if, at two deaths in a row, it was alone at its
destination and all else was a first delivery: a killer among those would have come back marked.

Where several had been delivered before, none is blamed. One of them *leads* next time, and the
suspects of the other destinations wait for it; see `isolation`. They take that in turns.
"""

from collections import Counter
from typing import NamedTuple

from mantou.core.delivery.consumer import Consumer
from mantou.core.model.address import Address
from mantou.core.persistence.suspects import Suspects


class _Repeat(NamedTuple):
    consumer: Consumer
    seq: int
    suspects: Suspects


def lose(consumers: list[Consumer], death_number: int) -> None:
    """Close all those of a dead connection that take messages."""
    in_flight: Counter[Address] = Counter()
    repeats = []
    for consumer in consumers:
        in_flight[consumer.spec.address] += len(consumer.in_flight)
        for source, refs in consumer.by_source([ref for ref, _ in consumer.in_flight.values()]):
            for ref in refs:
                acks = source.acks_of(ref.log)
                if acks is not None and acks.redeliveries(ref):
                    acks.suspects = acks.suspects or Suspects()
                    repeats.append(_Repeat(consumer, ref.seq, acks.suspects))
    lone = [each for each in repeats if in_flight[each.consumer.spec.address] == 1]
    blamed = None
    if lone and len(repeats) == 1:
        [only] = lone
        if in_flight.total() == 1 or only.suspects.only_repeat == only.seq:
            blamed = only.consumer
        only.suspects.only_repeat = only.seq
    else:
        leader = min(lone, key=lambda each: each.suspects.led_at, default=None)
        for suspects in {each.suspects for each in repeats}:
            suspects.only_repeat = 0
            if leader is not None:
                suspects.follow(leader.suspects)
        if leader is not None:
            leader.suspects.lead(leader.seq, death_number)
    for consumer in consumers:
        consumer.die(is_blamed=consumer is blamed)
