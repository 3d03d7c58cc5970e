"""Who is connected and what they hold, as a script has left it.

Both brokers have agreed on all of it so far, so steps are drawn, and rules decide, from here.
"""

from tests.differential.actors import Connection, Consumer, Session
from tests.differential.counts import Counts
from tests.differential.history import History
from tests.differential.names import is_queue, overlap
from tests.differential.view import Holding, View

# A consumer of several destinations always has room, and takes all that it has at once. Otherwise
# what it got would depend on which of ActiveMQ's queues was quicker.
ROOMY = 500
RESTARTS = ("restart", "kill")


class World:
    def __init__(self, configuration):
        self.configuration = configuration
        self.history = History(configuration)
        self.counts = Counts(self)
        self.view = View()
        self.connections = {}
        self.sessions = {}
        self.consumers = {}
        self.subscriptions = {}  # the step that last opened each, `on` that of its connection
        self.queues = set()  # that a consumer has made
        self.names = set()

    def protocol_of(self, step):
        if step.verb in RESTARTS:
            return None
        return (Connection(step) if step.verb == "connect" else self.connection_of(step)).protocol

    def connection_of(self, step):
        return self.connections.get(step.get("on", step.who)) or self.session_of(step).connection

    def session_of(self, step):
        return self.sessions.get(step.get("in", step.who)) or self.consumers[step.who].session

    def subscription_of(self, step):
        return self.connection_of(step).subscription(step) if "durable" in step else None

    def holder_of(self, subscription):
        return next((c for c in self.consumers.values() if c.subscription == subscription), None)

    def on(self, name):
        """The consumers that may get what lies here."""
        return [each for each in self.consumers.values() if overlap(each.source, name)]

    def within(self, step):
        """The consumers of whatever the step is for."""
        named = {kind.get(step.who) for kind in (self.consumers, self.sessions, self.connections)}
        return [
            each
            for each in self.consumers.values()
            if step.verb in RESTARTS or {each, each.session, each.connection} & named
        ]

    def may_fill(self, subscribe):
        """Whether the consumer that this step opens may have a window that a script can fill."""
        if "prefetch" in subscribe:
            return subscribe["prefetch"] < ROOMY
        kind = "durableTopic" if "durable" in subscribe else subscribe["to"].split("/")[1]
        return self.configuration.may_have(subscribe["to"], f".[@{kind}Prefetch]")

    def may_be_left(self, send):
        """Whether this message may still lie in a queue, or in a transaction."""
        waits = any(send in session.sends for session in self.sessions.values())
        return waits or any(self.configuration.reaches(send["to"], q) for q in self.view.queues)

    def may_have_backlog(self, consumer):
        if is_queue(consumer.source):
            held = sum(len(each.holding.held) for each in self.on(consumer.source))
            return self.view.queues.get(consumer.source, 0) > held or consumer.is_plural
        since = self.history.published(consumer.source)
        return any(
            (consumer.owner, consumer.source, n) not in self.history.delivered for n in since
        )

    def named_by(self, step):
        """The delivery that an `ack` or a `nack` names."""
        return self.consumers[step.who].holding.unacknowledged[step.get("nth", 0)]

    def published_by(self, step):
        """The sends that take effect with this step."""
        if step.verb == "commit":
            return self.sessions[step.who].sends
        return (
            [] if self.sent_by(step) and self.session_of(step).is_transacted else self.sent_by(step)
        )

    def sent_by(self, step):
        """The sends that this step makes or commits."""
        if step.verb == "forward":
            first = self.history.sent[self.consumers[step.who].latest.number]
            return [step.but(**{key: first.get(key) for key in ("group", "sequence", "retain")})]
        return self.published_by(step) if step.verb == "commit" else [step] * (step.verb == "send")

    def closed_by(self, step):
        consumers = self.within(step)
        if step.verb in ("commit", "rollback"):
            return [each for each in consumers if each.is_closing]
        if step.verb == "close":
            return [
                c for c in consumers if not (c.mode == "transacted" and c.holding.unacknowledged)
            ]
        return consumers if step.verb in ("end", "disconnect", "cut", *RESTARTS) else []

    def rejected_by(self, step):
        """Each delivery that this step may send to a dead-letter queue, with its consumer."""
        if step.verb == "nack":
            return [(self.consumers[step.who], self.named_by(step))]
        return [(c, each) for c in self.within(step) if c.is_java for each in c.rejects(step)]

    def returned_by(self, step):
        """Each delivery that this step gives back to its queue or subscription, likewise."""
        rejected = self.rejected_by(step)
        return [
            (consumer, delivery)
            for consumer in self.closed_by(step)
            if consumer.returns_messages
            for delivery in consumer.holding.held
            if (consumer, delivery) not in rejected and not consumer.finishes(step, delivery)
        ]

    def apply(self, step):
        self.counts.note(step)
        self._note_messages(step)
        closed = self.closed_by(step)
        match step.verb:
            case "connect":
                connection = self.connections[step.who] = Connection(step)
                if connection.protocol == "stomp":
                    self.sessions[step.who] = Session(connection, "", False)
            case "session":
                mode, connection = step.get("ack", "auto"), self.connections[step["on"]]
                self.sessions[step.who] = Session(connection, mode, mode == "transacted")
            case "subscribe":
                self._subscribe(step)
            case "unsubscribe":
                del self.subscriptions[self.subscription_of(step)]
            case "ack":
                consumer = self.consumers[step.who]
                consumer.has_claimed |= consumer.session.is_transacted
            case "begin" | "commit" | "rollback":
                session = self.sessions[step.who]
                session.sends = []
                session.is_transacted = step.verb == "begin" or session.mode == "transacted"
            case "close":
                self.consumers[step.who].is_closing = True
            case "end":
                del self.sessions[step.who]
            case "disconnect" | "cut":
                gone = self.connections.pop(step.who)
                self.sessions = {k: v for k, v in self.sessions.items() if v.connection is not gone}
            case "restart" | "kill":
                self.connections, self.sessions = {}, {}
                self.history.restarted_after = max(self.history.sent, default=0)
        self.names.add(step.who)
        for consumer in closed:
            del self.consumers[consumer.name]

    def see(self, view, ours):
        self.view = view
        self.counts.see(ours)
        for name, consumer in self.consumers.items():
            holding = consumer.holding = view.holdings.get(name) or Holding()
            self.history.delivered |= set(map(consumer.copy, holding.held + holding.taken))
            if holding.taken and consumer.is_java:
                consumer.latest = holding.taken[-1]
                consumer.may_forward = not consumer.is_plural

    def _subscribe(self, step):
        source = step["to"]
        is_plural = self.configuration.is_plural(source)
        consumer = self.consumers[step.who] = Consumer(step, self.sessions[step["in"]], is_plural)
        if consumer.subscription:
            self.subscriptions[consumer.subscription] = step.but(on=consumer.connection.step)
        if is_queue(source) and "," not in source:
            self.queues.add(source)

    def _note_messages(self, step):
        for send in self.published_by(step):
            self.history.note_publication(send)
        for _, delivery in self.rejected_by(step):
            self.history.note_rejection(delivery)
        if step.verb in ("send", "forward"):
            (send,) = self.sent_by(step)
            self.history.sent[step["number"]] = send
            if (session := self.session_of(step)).is_transacted:
                session.sends.append(send)
        if step.verb == "forward":
            consumer = self.consumers[step.who]
            consumer.may_forward = False
            self.history.forwarded[step["number"]] = consumer.latest.number
