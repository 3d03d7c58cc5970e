"""What a salvage has to tell."""

from dataclasses import dataclass, field

from mantou.core.persistence.loss import Loss


@dataclass(slots=True)
class Damage:
    """Messages that were copied with a bad payload, for the broker to quarantine."""

    where: str
    messages: int
    first_seqs: list[int]


@dataclass(slots=True)
class Report:
    source: str
    store: str
    found_ms: int
    destinations: int = 0
    subscriptions: int = 0
    prepared_transactions: int = 0
    messages: int = 0
    message_bytes: int = 0
    losses: list[Loss] = field(default_factory=list)  # Each is also a note in the new store.
    damaged: list[Damage] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)

    def lose(self, where: str, messages: int | None, cause: str) -> None:
        self.losses.append(Loss(self.found_ms, where, messages, cause))
