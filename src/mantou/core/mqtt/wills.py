"""The messages that are sent for clients that end without a word.

A will is stored from its CONNECT on, and its note goes in the commit of its message. So a broker
that stops or dies sends each at its next start, and once.
"""

import logging
from base64 import b64encode
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

from mantou.core.model import no_local
from mantou.core.model.access import User
from mantou.core.model.address import Kind
from mantou.core.model.clock import Timer
from mantou.core.model.errors import BrokerError, LimitExceeded, MalformedMessage, StoreError
from mantou.core.model.message import RETAINED
from mantou.core.mqtt import records
from mantou.core.mqtt.records import Records
from mantou.core.persistence.checksums import FLAGS, seal_encoding
from mantou.core.persistence.log import Message
from mantou.core.persistence.storage import NoteRecord
from mantou.core.sessions.client import Client
from mantou.core.sessions.clients import Clients
from mantou.core.sessions.context import SessionContext

logger = logging.getLogger("mantou.mqtt")

NO_EXPIRY: Final = -1
_RETRY_MS: Final = 5_000
_OVERHEAD_BYTES: Final = 1_000


@dataclass(slots=True)
class Will:
    message: Message
    is_retained: bool = False
    delay_s: int = 0
    expiry_s: int = NO_EXPIRY
    user: User | None = None
    note_id: int = 0
    timer: Timer | None = None
    is_sent: bool = False  # or was tried
    is_cancelled: bool = False
    sender: Client | None = None  # while it is on its way

    @property
    def size(self) -> int:
        return len(self.message.payload) + _OVERHEAD_BYTES


class _Gone:
    """The peer of a will that is being sent."""

    def __init__(self, client_id: str) -> None:
        self.name = f"the will of client {client_id!r}"

    def drop(self, error: BrokerError) -> None:
        pass

    def throttle(self, throttled: bool) -> None:
        pass

    async def wait_if_gone(self) -> None:
        pass


class Wills:
    def __init__(self, context: SessionContext, clients: Clients, notes: Records) -> None:
        self._context = context
        self._runtime = context.delivery.runtime
        self._clients = clients
        self._records = notes
        self._wills: dict[str, Will] = {}  # by client ID
        self._bytes = 0
        self._left_over: list[tuple[str, Will]] = []  # found at a start, behind a newer one

    def restore(self, note: NoteRecord) -> None:
        client_id, user, delay_s, expiry_s, is_retained, sealed, text = records.read(note)
        try:
            payload = records.will_payload(sealed, text)
            message = self._context.delivery.format.load(sealed & FLAGS, payload)
        except (ValueError, MalformedMessage):
            logger.error("The stored will of client %r is damaged, and is not sent.", client_id)
            self._records.delete(note.id)
            return
        owner = User(str(user[0]), frozenset(map(str, user[1:]))) if user else None
        if client_id in self._wills:
            self._left_over.append((client_id, self._wills[client_id]))
        self._wills[client_id] = Will(message, is_retained, delay_s, expiry_s, owner, note.id)
        self._bytes += self._wills[client_id].size

    def start(self) -> list[str]:
        """Return the client IDs whose connections ended with the broker."""
        while self._left_over:
            self._send(*self._left_over.pop(0))
        return list(self._wills)

    def check_room(self, client_id: str, will: Will) -> None:
        """They outlive their connections, while they wait for their delay or for room."""
        limit = self._context.delivery.settings.now.limits.max_memory_bytes // 4
        replaced = self._wills[client_id].size if client_id in self._wills else 0
        if self._bytes - replaced + will.size > limit:
            raise LimitExceeded(
                f"Wills may fill {limit:,} bytes in all. Make them smaller, make room in their "
                "topics for those that wait, or raise max_memory_bytes."
            )

    def add(self, client_id: str, will: Will) -> None:
        """Flush the commits before the client is told that it is connected."""
        message, user = will.message, will.user
        will.note_id = self._records.put(
            0,
            records.WILL,
            client_id,
            [] if user is None else [user.name, *sorted(user.groups)],
            will.delay_s,
            will.expiry_s,
            will.is_retained,
            seal_encoding(message.encoding, message.payload),
            b64encode(message.payload).decode(),
        )
        self._wills[client_id] = will
        self._bytes += will.size

    def cancel(self, client_id: str, user: User | None) -> None:
        """One that has found no room so far goes too, or it would follow what its client sends."""
        if (will := self._wills.get(client_id)) is None:
            return
        if will.user is not None and (user is None or user.name != will.user.name):
            self.trigger(client_id, 0)  # Its own client has not returned.
            self._wills.pop(client_id, None)
            return
        will.is_cancelled = True
        if will.timer is not None:
            will.timer.cancel()
        if will.sender is not None:
            del self._wills[client_id]
            will.sender.sender.abandon(BrokerError("Its client has connected again."))
        else:
            self._forget(client_id, will)
            self._records.delete(will.note_id)
            self._records.commits.save_now(self._records)

    def trigger(self, client_id: str, max_delay_s: int) -> None:
        will = self._wills.get(client_id)
        if will is None or will.is_sent or self._runtime.stopping:
            return
        if will.timer is not None:
            will.timer.cancel()
        if delay_s := min(will.delay_s, max_delay_s):
            send = partial(self.trigger, client_id, 0)
            will.timer = self._runtime.clock.call_later(1000 * delay_s, send)
        else:
            self._send(client_id, will)

    def _send(self, client_id: str, will: Will) -> None:
        now_ms = self._runtime.clock.now_ms()
        producer_id, sequence = self._context.publisher.new_identity()
        content = replace(
            will.message.decode(),
            producer_id=producer_id,
            producer_sequence=sequence,
            timestamp_ms=now_ms,
            expiration_ms=0 if will.expiry_s == NO_EXPIRY else now_ms + 1000 * will.expiry_s,
        )
        if client_id in self._context.subscriptions.no_local_clients:
            content = no_local.marked(content, client_id)
        message = self._context.delivery.format.build(content)
        message.property_count = will.message.property_count  # Ours do not count against it.
        if will.is_retained and content.destination.kind == Kind.TOPIC:
            message.flags |= RETAINED
        will.is_sent, will.timer = True, None
        will.sender = self._clients.unlisted(_Gone(client_id), "mqtt", will.user)
        erase = partial(self._records.delete_in, will.note_id)
        will.sender.sender.send(message, partial(self._sent, client_id, will), None, erase)

    def _sent(self, client_id: str, will: Will, error: BrokerError | None) -> None:
        will.sender = None
        if isinstance(error, StoreError | LimitExceeded) and not will.is_cancelled:
            again = partial(self._send, client_id, will)
            will.timer = self._runtime.clock.call_later(_RETRY_MS, again)
            return
        self._forget(client_id, will)
        if error is not None:
            logger.warning("The will of client %r was not sent: %r", client_id, str(error))
            self._records.delete(will.note_id)

    def _forget(self, client_id: str, will: Will) -> None:
        self._bytes -= will.size
        if self._wills.get(client_id) is will:
            del self._wills[client_id]
