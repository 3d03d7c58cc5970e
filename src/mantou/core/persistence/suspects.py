"""The messages of one log that may have killed their consumer; see `delivery/isolation.py`."""

from typing import Final

_MIN_PATIENCE_MS: Final = 1_000
_MAX_PATIENCE_MS: Final = 600_000
_GROWTH: Final = 4


class Suspects:
    """Those of one log that have yet to be delivered again."""

    def __init__(self) -> None:
        self.seqs: set[int] = set()
        self._oldest = 0
        self.patience_ms = _MIN_PATIENCE_MS
        self._deadline_ms: int | None = None
        self.only_repeat = 0  # the seq that was its connection's only repeat at the last death
        self.led_at = 0
        self._leader: Suspects | None = None
        self._lead_seq = 0
        self._lead_until_ms: int | None = None  # from when the first follower has to wait

    def add(self, seq: int, survived_ms: int) -> None:
        """Its consumer died that long after it had last answered anything."""
        if self._deadline_ms is not None or not self.seqs:
            longest_ms = _GROWTH * self.patience_ms if seq == self._oldest else 0
            wanted_ms = min(survived_ms * 5 // 4, longest_ms, _MAX_PATIENCE_MS)
            self.patience_ms = max(wanted_ms, _MIN_PATIENCE_MS)
            self._oldest, self._deadline_ms = seq, None
        self.seqs.add(seq)
        if seq == self._lead_seq:
            self._lead_until_ms = None

    def forget(self, seq: int) -> None:
        self.seqs.discard(seq)
        if seq == self._lead_seq:
            self._lead_seq = 0

    def follow(self, leader: "Suspects") -> None:
        self._leader = leader

    def lead(self, seq: int, death_number: int) -> None:
        self._leader, self._lead_seq, self.led_at = None, seq, death_number

    def leads(self, now_ms: int) -> bool:
        if self._lead_until_ms is None:
            self._lead_until_ms = now_ms + self.patience_ms
        return self._lead_seq != 0 and now_ms < self._lead_until_ms

    def includes(self, seq: int, now_ms: int) -> bool:
        if self._deadline_ms is not None and self._deadline_ms <= now_ms:
            self.seqs.clear()
        return seq in self.seqs

    def waits_for_leader(self, now_ms: int) -> bool:
        if self._leader is not None and not self._leader.leads(now_ms):
            self._leader = None
        return self._leader is not None

    def try_alone(self, seq: int, now_ms: int) -> int:
        """It goes out now. Return when all suspects are cleared."""
        self.seqs.remove(seq)
        if self._deadline_ms is None:
            self._deadline_ms = now_ms + self.patience_ms
        return self._deadline_ms
