"""`/metrics`, in Prometheus's text format.

It is written in slices, because 10,000 destinations make too many lines for one turn of the loop.
"""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from aiohttp import web

from mantou.admin.exchange import management
from mantou.admin.long_replies import gathered_reply
from mantou.admin.service import Management
from mantou.admin.service.monitor import COMMIT_BUCKETS_S, Monitor

# A scrape reads ages from the store for this long, and leaves the rest to the next one.
AGES_MS = 2_000
_ROWS_A_CHUNK = 100

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class _Family(NamedTuple):
    """A counter if its name ends in _total, else a gauge."""

    name: str
    field: str
    help: str


_STORE = (
    _Family("store_healthy", "healthy", "1 unless the store is failing."),
    _Family("store_bytes", "size_bytes", "Space that the store uses."),
    _Family("store_limit_bytes", "limit_bytes", "Space that the store may use."),
    _Family("spill_bytes", "spill_bytes", "Non-persistent messages and unread output on disk."),
)
_LOSSES = (
    _Family("losses", "count", "Reports of loss that are not dismissed, counted or not."),
    _Family("lost_messages", "messages", "Messages in those reports, where that is known."),
    _Family("quarantined_messages", "quarantined", "Damaged messages in the quarantine."),
)
_TOTALS = (
    _Family("connections", "connections", "Connected clients."),
    _Family("consumers", "consumers", "Connected consumers."),
    _Family("backlog_messages", "backlog", "Messages that somebody waits for."),
    _Family("scheduled_messages", "scheduled", "Messages that wait for their time."),
    _Family("retained_messages", "retained", "Topics that have a retained message."),
    _Family("retained_bytes", "retained_bytes", "Size of the retained messages."),
    _Family("retained_limit_bytes", "retained_limit_bytes", "The limit on retained messages."),
    _Family("memory_bytes", "memory_bytes", "Messages held in memory."),
    _Family("memory_limit_bytes", "memory_limit_bytes", "The limit on messages in memory."),
)
_COUNTERS = (
    _Family("enqueued_total", "enqueued", "Messages accepted."),
    _Family("dequeued_total", "dequeued", "Messages acknowledged."),
    _Family("expired_total", "expired", "Messages that expired."),
    _Family("dead_letters_total", "dead_letters", "Messages sent to a dead-letter queue."),
    _Family("repeated_sends_total", "repeated_sends", "Sends repeated by failover, stored once."),
    _Family("rejected_duplicates_total", "rejected_duplicates", "Deliveries rejected as seen."),
    _Family(
        "slow_dropped_total", "slow_dropped", "Messages that slow non-durable subscribers missed."
    ),
    _Family("slow_disconnected_total", "slow_disconnected", "Slow subscribers disconnected."),
)
_COMMITS = (_Family("failed_commits_total", "failures", "Commits that the store refused."),)
_FAULTS = (_Family("faults_total", "count", "Errors in the broker itself that it contained."),)
_BACKLOG = (
    _Family("pending_messages", "pending", "Messages not yet acknowledged."),
    _Family("pending_bytes", "pending_bytes", "Size of the messages not yet acknowledged."),
    _Family("oldest_age_seconds", "oldest_ms", "Age of the oldest pending message, or 0."),
    _Family("in_flight_messages", "in_flight", "Messages delivered and not yet acknowledged."),
)
_TRAFFIC = (_TOTALS[1], *_COUNTERS[:3])
_QUEUE = (*_BACKLOG, *_TRAFFIC, _Family("paused", "paused", "1 if the queue is paused."))
_TOPIC = (
    _Family("stored_messages", "stored", "Messages kept for subscribers and retention."),
    _Family("stored_bytes", "stored_bytes", "Size of the messages kept."),
    *_TRAFFIC,
)
_SUBSCRIPTION = (
    *_BACKLOG,
    _COUNTERS[1],
    _Family("active", "active", "1 while it is connected."),
    _Family("members", "members", "Connected consumers."),
)
# An unshared one has no such label. Kubernetes has taken the name `namespace`.
_NAMESPACE_LABELS = {
    "shared": {"shared": "durable"},
    "shared-non-durable": {"shared": "non-durable"},
    "mqtt-session": {"protocol": "mqtt"},
    "mqtt-shared": {"protocol": "mqtt", "shared": "durable"},
}


async def handle(request: web.Request) -> web.Response:
    chunks = _chunks(management(request))
    return await gathered_reply(chunks, "text/plain; version=0.0.4; charset=utf-8")


async def _chunks(admin: Management) -> AsyncIterator[str]:
    status = await admin.status()
    yield _heading("info", "The broker's name and version.")
    yield f"mantou_info{_labels(name=status.name, version=status.version)} 1\n"
    yield _heading("role", "1 for the role that this node has now.")
    for role in ("starting", "active", "standby", "damaged"):
        yield f"mantou_role{_labels(role=role)} {int(role == status.role)}\n"
    yield _figures([_Family("ready", "ready", "1 if /readyz succeeds.")], status)
    yield _figures(_STORE, status.store)
    yield _heading("store_damaged", "1 if a damaged store has stopped the broker.")
    yield f"mantou_store_damaged {int(status.store.damage is not None)}\n"
    if admin.caller.sees_totals:
        yield _commit_histogram(admin.monitor)
    if status.totals is None:
        return
    broker = admin.caller.broker
    yield _figures(_TOTALS, status.totals)
    yield _heading("protocol_connections", "Connected clients, by what they speak.")
    for use in status.totals.protocols:
        spoken = _labels(protocol=use.protocol, version=use.version, transport=use.transport)
        yield f"mantou_protocol_connections{spoken} {use.connections}\n"
    yield _figures(_LOSSES, admin.losses.report())
    if admin.caller.sees_totals:
        yield _figures(_COUNTERS, broker.counters)
        yield _figures(_COMMITS, broker.commits)
        yield _figures(_FAULTS, broker.faults)
    until_ms = broker.clock.monotonic_ms() + AGES_MS
    subscriptions = _Table("subscription", _SUBSCRIPTION, admin.now_ms)
    async for each in admin.subscriptions.every(ages_until_ms=until_ms):
        labels = {"client_id": each.client_id, "subscription": each.name, "topic": each.topic}
        subscriptions.add(_labels(**labels, **_NAMESPACE_LABELS.get(each.namespace, {})), each)
    queues = _Table("queue", _QUEUE, admin.now_ms)
    async for queue in admin.destinations.every_queue(ages_until_ms=until_ms):
        queues.add(_labels(queue=queue.name), queue)
    topics = _Table("topic", _TOPIC, admin.now_ms)
    async for topic in admin.destinations.every_topic():
        topics.add(_labels(topic=topic.name), topic)
    for table in (queues, topics, subscriptions):
        for chunk in table.take_chunks():
            yield chunk


class _Table:
    """Each family's lines must stand together. Rows turn to text as they come, so few are kept."""

    def __init__(self, prefix: str, families: Sequence[_Family], now_ms: Callable[[], int]) -> None:
        self._families = [each._replace(name=f"{prefix}_{each.name}") for each in families]
        self._chunks = [deque([_heading(each.name, each.help)]) for each in self._families]
        self._now_ms = now_ms
        self._rows: list[tuple[str, Any]] = []

    def add(self, labels: str, row: Any) -> None:
        self._rows.append((labels, row))
        if len(self._rows) == _ROWS_A_CHUNK:
            self._write_rows()

    def take_chunks(self) -> Iterator[str]:
        self._write_rows()
        for chunks in self._chunks:
            while chunks:
                yield chunks.popleft()

    def _write_rows(self) -> None:
        rows, self._rows = self._rows, []
        for (name, field, _), chunks in zip(self._families, self._chunks, strict=True):
            read = _reader(field, self._now_ms())
            lines = [f"mantou_{name}{k} {v}\n" for k, row in rows if (v := read(row)) is not None]
            chunks.append("".join(lines))


def _reader(field: str, now_ms: int) -> Callable[[Any], float | None]:
    def age(row: Any) -> float | None:
        if row.oldest_ms is None:
            return None if row.pending else 0  # An age that is not known must not read as 0.
        return max(0, now_ms - int(row.oldest_ms)) / 1000

    return age if field == "oldest_ms" else lambda row: int(getattr(row, field))


def _figures(families: Iterable[_Family], source: object) -> str:
    return "".join(
        f"{_heading(name, text)}mantou_{name} {int(value)}\n"
        for name, field, text in families
        if (value := getattr(source, field)) is not None
    )


def _commit_histogram(monitor: Monitor) -> str:
    name, counts = "commit_duration_seconds", list(accumulate(monitor.commit_counts))
    buckets = zip((*COMMIT_BUCKETS_S, "+Inf"), counts, strict=True)
    return (
        _heading(name, "Time to write and sync one batch.", "histogram")
        + "".join(f'mantou_{name}_bucket{{le="{bound}"}} {count}\n' for bound, count in buckets)
        + f"mantou_{name}_sum {monitor.commit_seconds}\nmantou_{name}_count {counts[-1]}\n"
    )


def _heading(name: str, text: str, kind: str = "") -> str:
    kind = kind or ("counter" if name.endswith("_total") else "gauge")
    return f"# HELP mantou_{name} {text}\n# TYPE mantou_{name} {kind}\n"


def _labels(**values: str) -> str:
    pairs = ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in values.items())
    return "{" + pairs + "}"
