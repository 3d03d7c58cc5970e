"""Every MQTT session, from its first CONNECT until it expires or is started afresh."""

import logging
from functools import partial
from typing import Final

from mantou.core.destinations.subscription import Subscription
from mantou.core.model.errors import BrokerError
from mantou.core.model.subscription_key import Namespace, mqtt_session
from mantou.core.mqtt import records
from mantou.core.mqtt.exchanges import Sent
from mantou.core.mqtt.filters import Filter
from mantou.core.mqtt.records import Records
from mantou.core.mqtt.session import NEVER, Groups, Session
from mantou.core.mqtt.subscriber import EVERY_TOPIC, Outlet, Subscriber
from mantou.core.mqtt.wills import Will, Wills
from mantou.core.persistence.storage import NoteRecord
from mantou.core.sessions.client import Client
from mantou.core.sessions.clients import Clients
from mantou.core.sessions.context import SessionContext

logger = logging.getLogger("mantou.mqtt")

# Timers run on the monotonic clock, and an expiry on the wall's.
_LONGEST_TIMER_MS: Final = 3_600_000


class Sessions:
    def __init__(self, context: SessionContext, clients: Clients) -> None:
        self._context = context
        self._clock = context.delivery.clock
        self._subscriptions = context.subscriptions
        self._records = Records(context.delivery.commits)
        self._groups = Groups(context.subscriptions)
        self._by_client_id: dict[str, Session] = {}
        self._ending: dict[str, int] = {}  # subscriptions whose deletion may not be stored yet
        self.wills = Wills(context, clients, self._records)
        context.subscriptions.on_remove.append(self._note_removed)

    def get(self, client_id: str) -> Session | None:
        return self._by_client_id.get(client_id)

    def restore(self, subscriptions: dict[int, Subscription], notes: list[NoteRecord]) -> None:
        """Before those subscriptions follow their topics."""
        sessions = {
            each.id: self._add(each.client_id, each)
            for each in subscriptions.values()
            if each.key.namespace is Namespace.MQTT_SESSION
        }
        for note in notes:
            owner, *fields = records.read(note)
            if note.name == records.WILL:
                self.wills.restore(note)
            elif (session := sessions.get(owner)) is None:  # A salvage has lost it.
                self._records.delete(note.id)
            elif note.name == records.SESSION:
                session.note_id, session.expiry_s = note.id, fields[0]
            elif note.name == records.OWED:
                session.owed[fields[0]] = note.id, fields[1]
            elif note.name == records.RECEIVED:
                session.exchanges.received[fields[0]] = note.id
            elif note.name == records.SENT:
                session.exchanges.add(fields[0], Sent(note.id, *fields[1:]))
            else:
                session.add(found := Filter(*fields))
                found.note_id = note.id
                if found.is_durable and (names := subscriptions[owner].topic_filters) is not None:
                    names.add(found.name)

    def start(self) -> None:
        """Act on the connections that ended with the broker."""
        for client_id in self.wills.start():
            session = self.get(client_id)
            self.wills.trigger(client_id, 0 if session is None else session.expiry_s)
        for session in list(self._by_client_id.values()):
            self._expire(session)
        for each in list(self._subscriptions):
            if each.key.namespace is Namespace.MQTT_SHARED:
                self._groups.count(each.key, 0)

    def connect(
        self,
        client: Client,
        outlet: Outlet,
        *,
        clean_start: bool,
        expiry_s: int,
        will: Will | None = None,
        prefetch: int | None = None,
    ) -> tuple[Subscriber, bool]:
        """Return whether the session was there before, too. Flush, answer, and then start it."""
        client_id = client.client_id or ""
        if will is not None:
            client.sender.route(will.message.address)  # or nobody would hear of a refusal
            self.wills.check_room(client_id, will)
        session = known = self.get(client_id)
        if session is not None and clean_start:
            self._subscriptions.delete(mqtt_session(client_id), client)
            session = None
        is_present, subscription = session is not None, None
        if is_present or expiry_s:
            key = mqtt_session(client_id)
            subscription = self._subscriptions.open(key, EVERY_TOPIC, None, client=client)
        session = session or self._add(client_id, subscription)
        session.stop_timer()
        subscriber = Subscriber(self._context, session, client, outlet, prefetch)
        client.before_close = partial(self._disconnect, subscriber)
        client.sender.fails_in_line = True
        subscriber.must_flush = known is not None or will is not None or client_id in self._ending
        subscriber.resume()
        session.set_expiry(expiry_s)
        self.wills.cancel(client_id, client.user)
        if will is not None:
            will.user = client.user
            self.wills.add(client_id, will)
        return subscriber, is_present

    def keep_for(self, client_id: str, new: Filter) -> Subscription:
        """Give a client that is away a session with this filter, as a migration does."""
        directory = self._context.directory
        new.check()
        directory.check_name(new.name)
        if not new.name.is_pattern:
            directory.open(new.name)
        subscription = self._subscriptions.open(mqtt_session(client_id), EVERY_TOPIC, None)
        session = self.get(client_id) or self._add(client_id, subscription)
        if new.name not in subscription.names:
            session.put(new)
            directory.add_filter(subscription, new.name)
        return subscription

    def _add(self, client_id: str, subscription: Subscription | None) -> Session:
        session = Session(client_id, subscription, self._records, self._groups)
        self._by_client_id[client_id] = session
        return session

    def _disconnect(self, subscriber: Subscriber) -> None:
        session = subscriber.session
        subscriber.close()
        self.wills.trigger(session.client_id, session.expiry_s)
        self._expire(session)

    def _expire(self, session: Session) -> None:
        """End a session that has no connection, now or when its time has come."""
        session.timer = None
        if (subscription := session.subscription) is None:
            self._end(session)
        elif session.expiry_s != NEVER:
            left_ms = subscription.last_seen_ms + 1000 * session.expiry_s - self._clock.now_ms()
            if left_ms > 0 and session.expiry_s:
                again = partial(self._expire, session)
                session.timer = self._clock.call_later(min(left_ms, _LONGEST_TIMER_MS), again)
                return
            if count := subscription.pending()[0]:
                logger.info("The %s has expired, with %d message(s).", subscription, count)
            self._subscriptions.delete(subscription.key)

    def _note_removed(self, subscription: Subscription) -> None:
        """Whoever deletes its subscription ends a session."""
        if subscription.key.namespace is Namespace.MQTT_SESSION:
            client_id = subscription.client_id
            self._end(self._by_client_id[client_id])
            self._ending[client_id] = subscription.id
            self._records.commits.flush(partial(self._note_ended, client_id, subscription.id))

    def _note_ended(self, client_id: str, subscription_id: int, error: BrokerError | None) -> None:
        if error is None and self._ending.get(client_id) == subscription_id:
            del self._ending[client_id]

    def _end(self, session: Session) -> None:
        del self._by_client_id[session.client_id]
        session.end()
        self.wills.trigger(session.client_id, 0)
