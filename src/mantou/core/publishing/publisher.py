"""The one way in. Every message is staged here, whoever made it.

A message is *admitted* (a client's rules and limits), *placed* (a copy for each log on its route)
and *staged*. Only admission and `shortage` refuse for a limit, so what was once accepted, such as
the sends of a prepared transaction, can always be placed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final

from mantou.core.delivery.connection import Connection
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.retained import Retained
from mantou.core.destinations.router import Route, Router
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.subscriptions import Subscriptions
from mantou.core.model import no_local
from mantou.core.model.address import Address, Kind
from mantou.core.model.content import Content
from mantou.core.model.errors import Done, LimitExceeded
from mantou.core.model.message import DIRECTED, PERSISTENT, RETAINED
from mantou.core.persistence.group_commit import Change, Settlement, until_done
from mantou.core.persistence.log import Message
from mantou.core.persistence.storage import Batch
from mantou.core.publishing.flow_control import FlowControl, MayOverfill, Shortage
from mantou.core.publishing.schedule import Schedule

_USER_ID: Final = "JMSXUserID"
_NUMBERS_LENGTH: Final = 42  # that a producer's ID adds to its connection's


class Publisher:
    def __init__(
        self,
        broker_id: str,
        context: DestinationContext,
        router: Router,
        subscriptions: Subscriptions,
        schedule: Schedule,
        retained: Retained,
        flow_control: FlowControl,
    ) -> None:
        self.broker_id = broker_id
        self.router = router
        self._settings = context.delivery.settings
        self._commits = context.delivery.commits
        self._format = context.delivery.format
        self._retained = retained
        self._subscriptions = subscriptions
        self._schedule = schedule
        self._flow_control = flow_control
        self._identities = 0

    def new_identity(self) -> tuple[str, int]:
        """A producer ID and sequence for a message that the broker itself makes."""
        self._identities += 1
        return f"{self.broker_id}:0:0", self._identities

    def with_new_identity(self, content: Content) -> Content:
        """Keep the ID that programs see, and get past failover clients that have seen it."""
        producer_id, sequence = self.new_identity()
        return replace(
            content,
            producer_id=producer_id,
            producer_sequence=sequence,
            shown_id=content.message_id,
            lineage=None,
        )

    def admit(self, client: Connection, message: Message, route: Route) -> Message:
        """Return a client's message as it is to be sent, or raise."""
        now = self._settings.now
        if message.property_count > now.limits.max_headers:
            raise LimitExceeded(
                f"The message has {message.property_count:,} properties, and the limit is "
                f"{now.limits.max_headers:,}. Move some to the body, or raise max_headers."
            )
        if len(message.producer_id) > now.limits.max_name_length + _NUMBERS_LENGTH:
            raise LimitExceeded(
                f"The producer's ID is longer than {now.limits.max_name_length:,} characters. "
                "Shorten its connection's ID, or raise max_name_length."
            )
        if len(route) > 1:
            self._commits.memory.check_copies(len(message.payload), len(route))
        if message.flags & DIRECTED:
            self._schedule.check(message)
        if message.flags & (DIRECTED | RETAINED):
            self._retained.check_room(message)
        retained = message.flags & RETAINED
        if now.settings.populate_user_id:
            content = message.content
            properties = {k: v for k, v in content.properties.items() if k != _USER_ID}
            content = replace(content, user_id=client.user_name, properties=properties)
            message = self._format.build(content)
        no_local_clients = self._subscriptions.no_local_clients
        if no_local_clients and client.client_id in no_local_clients and _has_topic(route):
            message = self._format.build(no_local.marked(message.content, client.client_id or ""))
        message.flags |= retained
        return message

    def place(self, message: Message, route: Route) -> list[Message]:
        """What to stage for an admitted send: its copies, or a job if it is to be sent later."""
        if message.flags & DIRECTED:
            if job := self._schedule.job_for(message):
                return [job]
        elif len(route) == 1 and route[0][1] is None and route[0][0].address == message.address:
            message.log = route[0][0].log_for(message)
            return [message]
        return self._copies(message, route, None)

    def place_routed(self, content: Content, origin: Address | None = None) -> list[Message]:
        """The same for a message of the broker's making. Its copies all name `origin`, if given."""
        route = self.router.resolve_leniently(content.destination)
        return self._copies(self._format.build(content), route, origin)

    def place_in(
        self, holder: Destination | Subscription, content: Content, *, stored: bool = False
    ) -> Message:
        """For a message that took its route before, and is now for this holder alone.

        With `stored`, even a non-persistent one outlives a restart.
        """
        message = self._format.build(content)
        if isinstance(holder, Subscription):
            message.log = holder.private_log()
        else:
            message.flags |= PERSISTENT * stored
            message.log = holder.log_for(message)
        return message

    def shortage(
        self,
        copies: list[Message],
        *,
        is_move: bool = False,
        may_overfill: MayOverfill | None = None,
    ) -> Shortage | None:
        """What lacks room for these. A move frees what it takes, so it passes a full store."""
        return self._flow_control.shortage(copies, is_move, may_overfill)

    def stage(self, change: Change) -> None:
        """Have placed messages stored, together with the rest of the change."""
        for message in change.messages:
            if message.flags & RETAINED:
                if len(change.messages) == 1 and not message.log.durable:
                    # It frees a row, so it may pass on a full disk.
                    change.is_move = change.is_move or self._retained.clears(message)
                change.messages = self._with_retained_rows(change.messages)
                break
        self._commits.submit(change)

    def show(self, copies: list[Message]) -> bool:
        """Deliver these at once, unless they have to be staged. Return whether that was done."""
        for copy in copies:
            if copy.log.durable or copy.log.staged or copy.flags & (DIRECTED | RETAINED):
                return False
        for copy in copies:
            self._commits.publish(copy)
        return True

    async def commit(
        self,
        messages: Sequence[Message],
        settled: Sequence[Settlement] = (),
        writes: Sequence[Callable[[Batch], None]] = (),
    ) -> None:
        """Stage a change, and return once it and all before it are stored."""

        def start(done: Done) -> None:
            self.stage(Change(done, messages, settled, writes, flush=True))

        await until_done(start)

    def _with_retained_rows(self, messages: Sequence[Message]) -> list[Message]:
        """Each comes just before its message, by which a subscription can find that."""
        staged = []
        for message in messages:
            if message.flags & RETAINED:
                staged.append(self._retained.row_for(message))
            staged.append(message)
        return staged

    def _copies(self, message: Message, route: Route, origin: Address | None) -> list[Message]:
        copies: dict[Destination, Message] = {}
        for destination, accepts, via in route:
            if destination.deleted or destination in copies:
                continue
            if accepts is not None and not accepts(message):
                continue
            copy = message
            if destination.address != message.address:
                copy = self._format.build(
                    replace(
                        message.content,
                        destination=destination.address,
                        original_destination=origin or via or message.address,
                    )
                )
                if destination.address.kind == Kind.TOPIC:
                    copy.flags |= message.flags & RETAINED
            if copy.flags & DIRECTED:
                copy = self._retained.marked(copy)
            copy.log = destination.log_for(copy)
            copies[destination] = copy
        return list(copies.values())


def _has_topic(route: Route) -> bool:
    return any(not destination.address.is_queue for destination, _, _ in route)
