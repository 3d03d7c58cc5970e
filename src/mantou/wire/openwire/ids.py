"""OpenWire's identifiers: hashable values whose `str` is the text that ActiveMQ shows."""

# ruff: noqa: RUF009 (the calls in the class bodies make dataclass fields)

from dataclasses import dataclass
from typing import Self, TypeAlias

from mantou.wire.openwire.fields import Structure, int32, int64, octets, required, string


@dataclass(frozen=True, slots=True)
class BrokerId(Structure):
    TYPE = 124
    value: str = string("")

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True, slots=True)
class ConnectionId(Structure):
    TYPE = 120
    value: str = string("")

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True, slots=True)
class SessionId(Structure):
    TYPE = 121
    connection_id: str = string("")
    value: int = int64()

    def __str__(self) -> str:
        return f"{self.connection_id}:{self.value}"


@dataclass(frozen=True, slots=True)
class _SessionMemberId(Structure):
    connection_id: str = string("")
    session_id: int = int64()
    value: int = int64()

    def __str__(self) -> str:
        return f"{self.connection_id}:{self.session_id}:{self.value}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read "connection:session:number". Any other text becomes the connection's part."""
        try:
            connection, session, value = text.rsplit(":", 2)
            parsed = cls(connection, int(session), int(value))
        except ValueError:
            return cls(text)
        fits = all(-(2**63) <= number < 2**63 for number in (parsed.session_id, parsed.value))
        return parsed if fits else cls(text)


class ConsumerId(_SessionMemberId):
    __slots__ = ()
    TYPE = 122


class ProducerId(_SessionMemberId):
    __slots__ = ()
    TYPE = 123
    WIRE_ORDER = ("connection_id", "value", "session_id")


@dataclass(frozen=True, slots=True)
class MessageId(Structure):
    TYPE = 110
    WIRE_ORDER = ("text_view", "producer_id", "producer_sequence_id", "broker_sequence_id")
    producer_id: ProducerId = required(ProducerId())
    producer_sequence_id: int = int64()
    broker_sequence_id: int = int64()
    text_view: str | None = string(since=10)

    def __str__(self) -> str:
        if self.text_view is None:
            return f"{self.producer_id}:{self.producer_sequence_id}"
        return self.text_view if self.text_view.startswith("ID:") else f"ID:{self.text_view}"


@dataclass(frozen=True, slots=True)
class LocalTransactionId(Structure):
    TYPE = 111
    WIRE_ORDER = ("value", "connection_id")
    connection_id: ConnectionId = required(ConnectionId())
    value: int = int64()

    def __str__(self) -> str:
        return f"TX:{self.connection_id}:{self.value}"


@dataclass(frozen=True, slots=True)
class XATransactionId(Structure):
    TYPE = 112
    format_id: int = int32()
    global_transaction_id: bytes = octets(b"")
    branch_qualifier: bytes = octets(b"")

    def __str__(self) -> str:
        """For people only: unlike ActiveMQ's text, this keeps each byte's leading zero."""
        return (
            f"XID:[{self.format_id},globalId={self.global_transaction_id.hex()},"
            f"branchId={self.branch_qualifier.hex()}]"
        )


TransactionId: TypeAlias = LocalTransactionId | XATransactionId
