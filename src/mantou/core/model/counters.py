"""The broker's totals since it started."""

from dataclasses import dataclass


@dataclass(slots=True)
class Counters:
    enqueued: int = 0
    dequeued: int = 0
    expired: int = 0
    dead_letters: int = 0
    repeated_sends: int = 0  # that a failover client sent twice, and were stored once
    rejected_duplicates: int = 0  # that a failover client said it had already seen
    slow_dropped: int = 0
    slow_disconnected: int = 0
