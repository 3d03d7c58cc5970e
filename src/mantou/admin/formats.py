"""Sizes, spans and times in words, for pages, messages and terminals."""

from datetime import UTC, datetime

_UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "min": 60_000, "s": 1_000}


def size(byte_count: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if byte_count < 1024:
            digits = 1 if unit != "B" and byte_count < 100 else 0
            return f"{byte_count:.{digits}f}".removesuffix(".0") + f" {unit}"
        byte_count /= 1024
    return f"{byte_count:,.1f} TB"


def span(duration_ms: int) -> str:
    """A duration in its largest unit, with the next one too while that still matters."""
    units = list(_UNITS_MS.items())
    for (unit, unit_ms), (lesser, lesser_ms) in zip(units, units[1:], strict=False):  # noqa: RUF007
        whole, rest = divmod(duration_ms, unit_ms)
        if whole > 0:
            detail = f" {rest // lesser_ms} {lesser}" if whole < 3 and rest >= lesser_ms else ""
            return f"{whole} {unit}{detail}"
    return f"{max(duration_ms, 0) // 1000} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def lost(messages: int | None, has_uncounted: bool = False) -> str:
    if not messages:
        return "an unknown number of messages"
    return "at least " * has_uncounted + counted(messages, "message")


def dismissed(dismissed: int, left: int) -> str:
    newer = f" Found or grown since, and still listed: {left:,}." if left else ""
    return f"Dismissed {counted(dismissed, 'report')}.{newer}"


def protocol(name: str, version: str = "", transport: str = "tcp") -> str:
    title = {"openwire": "OpenWire", "ws": "WebSocket"}.get(name.lower(), name.upper())
    return f"{title} {version}".strip() + " over WebSocket" * (transport == "websocket")


def retention(age_ms: int | None, max_bytes: int | None) -> str:
    """Empty if there is none."""
    limits = [] if age_ms is None else [span(age_ms)]
    return " or ".join(limits if max_bytes is None else [*limits, size(max_bytes)])


def outcome(verb: str, done: int, skipped: int, reason: str | None, where: str = "") -> str:
    text = f"{verb} {counted(done, 'message')}{where}."
    if skipped:
        text += f" Left {skipped:,}. {reason or ''}"
    return text.strip()


def moment(time_ms: int) -> str:
    try:
        return datetime.fromtimestamp(time_ms / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    except (OverflowError, OSError, ValueError):  # A client may put any number in a header.
        return f"{time_ms} ms"
