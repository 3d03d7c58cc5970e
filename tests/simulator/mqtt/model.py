"""What MQTT promises to whom. It knows nothing of the core.

Events are numbered. A message is published at some time between `sent_at` and `settled_at`, and a
filter begins and ends between a request and its answer. What overlaps may be delivered, and what
lies wholly inside must be.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

from tests.simulator import model

TOPICS = ("m/a", "m/b", "m/a/x", "VirtualTopic/news")
SHARE = "$share/"


def matches(text, topic):
    wanted, levels = text.split("/"), topic.split("/")
    if text.startswith(SHARE):
        wanted = wanted[2:]
    if wanted[-1] == "#":
        wanted, levels = wanted[:-1], levels[: len(wanted) - 1]
    return len(wanted) == len(levels) and all(map(lambda a, b: a in ("+", b), wanted, levels))


@dataclass(eq=False)
class Message(model.Message):
    """Without padding it is empty, and clears what its topic retains."""

    qos: int = 0
    lifetime_s: int = 0
    copies: int = 0  # that the broker may have accepted
    settled_at: float = inf
    expired_by_ms: float = inf
    failures_before: int = 0  # of the disk, when all was last at rest
    is_foreign: bool = False
    will: object = None

    def __str__(self):
        marks = [self.topic, f"QoS {self.qos}", self.is_retained and "retained"]
        marks += [self.lifetime_s and f"for {self.lifetime_s} s", not self.padding and "empty"]
        return f"#{self.number} ({', '.join(filter(None, marks))})"

    @property
    def topic(self):
        return self.address.name.replace(".", "/")

    @property
    def is_confirmed(self):
        return self.confirmed_at < inf

    def may_be_void(self, now_ms):
        is_late = self.lifetime_s and self.sent_ms + 1000 * self.lifetime_s <= now_ms
        return is_late or not self.padding

    def goes_before(self, other):
        if self.confirmed_at < other.sent_at:
            return True
        is_in_line = self.producer is other.producer and self.sent_at < other.sent_at
        return is_in_line and self.is_confirmed


@dataclass(eq=False)
class Filter:
    """One SUBSCRIBE."""

    text: str
    qos: int
    asked_at: int
    granted_at: float = inf
    holds_since: float = inf  # earlier than that, if it took over another's backlog
    is_doubted: bool = False  # A later request has named it.
    gone_at: float = inf
    recallable: dict = field(default_factory=dict)  # by topic, what it may find retained
    raced: set = field(default_factory=set)  # topics whose retained message changed meanwhile
    is_resumed: bool = False  # It may still be owed them, and is then given those of that time.

    @property
    def is_shared(self):
        return self.text.startswith(SHARE)

    def may_get(self, message):
        overlaps = self.asked_at < message.settled_at and message.sent_at < self.gone_at
        return overlaps and matches(self.text, message.topic)

    def covers(self, message):
        is_inside = self.holds_since < message.sent_at and not self.is_doubted
        return is_inside and matches(self.text, message.topic)


class Session:
    def __init__(self, name, *, is_stored):
        self.name = name
        self.is_stored = is_stored
        self.filters = []  # all that it has asked for
        self.changed_at = 0
        self.connected_at = 0
        self.got = {}  # the first arrival's number among the events, by message
        self.recalled = defaultdict(list)  # retained messages and when they came, by topic

    def __str__(self):
        return self.name

    def is_sure(self, each, qos, since):
        """Whether nothing may drop what a filter took in, with this QoS and at this event."""
        if self.is_stored and each.qos and qos:
            return True
        is_steady = not self.is_stored or self.changed_at <= since
        return self.connected_at < since and is_steady

    def is_owed(self, message):
        return any(
            each.covers(message) and self.is_sure(each, message.qos, message.sent_at)
            for each in self.filters
            if not each.is_shared
        )

    def keeps(self, message):
        """Whether it is in the one line of all that the session is sent."""
        plain = (each for each in self.filters if not each.is_shared)
        return any(each.covers(message) and (each.qos or not self.is_stored) for each in plain)


class Model:
    def __init__(self, clock, history, disk):
        self.messages = {}  # by number
        self.sent = {}  # as a set
        self.retained = {topic: [None] for topic in TOPICS}  # each that it may be
        self.shared_got = defaultdict(set)  # by filter
        self.shared_with = {}  # the link that was last sent a filter's message
        self.failures_at_rest = 0
        self.restarted_at = 0
        self._sessions = {}  # by name
        self._events = itertools.count(1)
        self._clock = clock
        self._history = history
        self._disk = disk

    def now(self):
        return next(self._events)

    def new_session(self, name, *, is_stored):
        session = self._sessions[name] = Session(name, is_stored=is_stored)
        return session

    def has_failed_since(self, message):
        return self._disk.failures > message.failures_before

    def send(self, message):
        """The broker is handed it, perhaps again."""
        if not message.copies:
            message.sent_at, message.sent_ms = self.now(), self._clock.now_ms()
            message.failures_before, self.sent[message] = self.failures_at_rest, None
        elif message.qos == 2 and message.is_confirmed:
            return
        message.copies = 1 if message.qos == 2 else message.copies + 1
        message.settled_at = message.expired_by_ms = inf
        if message.is_retained:
            self.retained[message.topic].append(message)
            for session in self._sessions.values():
                for each in session.filters:
                    each.raced.add(message.topic)
                    is_open = each.granted_at == inf or each.is_resumed
                    if is_open and message.topic in each.recallable:
                        each.recallable[message.topic].append(message)

    def settle(self, message):
        """If it has not been published by now, it never is, unless it is sent again."""
        if message.settled_at == inf:
            message.settled_at = self.now()
            if message.lifetime_s:
                message.expired_by_ms = self._clock.now_ms() + 1000 * message.lifetime_s

    def confirm(self, message):
        self.settle(message)
        if message.is_confirmed:
            return
        message.confirmed_at = self.now()
        if message.is_retained:
            self.retained[message.topic] = [
                each
                for each in self.retained[message.topic]
                if each and not self._replaces(message, each)
            ]

    def _replaces(self, new, old):
        is_in_line = old.producer is new.producer and old.copies == 1 and old.goes_before(new)
        return old.settled_at < new.sent_at or (is_in_line and old.settled_at < inf)

    def subscribe(self, session, text, qos):
        new = Filter(text, qos, self.now())
        for old in session.filters:
            if old.text == text and not old.is_doubted and old.qos and qos:
                new.holds_since = old.holds_since
        self.doubt(session, text)
        session.filters.append(new)
        session.changed_at = new.asked_at
        for topic in TOPICS if not new.is_shared else ():
            if matches(text, topic):
                new.recallable[topic] = list(self.retained[topic])
                if any(each and each.settled_at == inf for each in self.retained[topic]):
                    new.raced.add(topic)
        return new

    def resume(self, session):
        for each in session.filters:
            each.is_resumed = True
            for topic, values in each.recallable.items():
                values += [value for value in self.retained[topic] if value not in values]

    def grant(self, session, new):
        new.granted_at = session.changed_at = self.now()
        new.holds_since = min(new.holds_since, new.granted_at)

    def doubt(self, session, text):
        """Return the filters that an UNSUBSCRIBE of this text ends."""
        session.changed_at = self.now()
        named = [each for each in session.filters if each.text == text]
        for each in named:
            each.is_doubted = True
        return named

    def end(self, session, filters):
        session.changed_at = self.now()
        for each in filters:
            each.gone_at = min(each.gone_at, session.changed_at)

    def check_delivery(self, session, message, shared_by=None):
        """The broker is sending it. `shared_by` is the filter of a shared subscription."""
        require = self._history.require
        require(message.copies, f"{session} gets {message}, which was never published")
        if message.will is not None:
            message.will.check_sent()
        if shared_by is None:
            filters = [each for each in session.filters if not each.is_shared]
            require(
                any(each.may_get(message) for each in filters), f"{message} is not for {session}"
            )
        else:
            is_member = any(each.text == shared_by for each in session.filters)
            require(is_member and matches(shared_by, message.topic), f"{session} is no member")

    def receive(self, session, message):
        """Its program is given it."""
        if message in session.got:
            return
        may_be_a_later_copy = message.copies > 1 and message.lifetime_s
        if session.keeps(message) and session.is_owed(message) and not may_be_a_later_copy:
            for other in session.got:
                if message.goes_before(other) and session.keeps(other):
                    self._history.require(False, f"{other} overtook {message} for {session}")
        session.got[message] = self.now()
        if message.sent_at < self.restarted_at:
            self._history.count("delivery after a restart")

    def recall(self, session, message):
        """Its program is given it, as what the topic retained."""
        topic, require = message.topic, self._history.require
        asked = sum(message in each.recallable.get(topic, ()) for each in session.filters)
        require(asked, f"{session} is given {message}, which is not the last retained")
        session.recalled[topic].append((message, self.now()))
        self._history.count("retained message given")
        return asked

    def check_complete(self, session):
        """It is connected, has answered everything, and nothing more comes."""
        require, now_ms = self._history.require, self._clock.now_ms()
        for message in self.sent:
            if not message.is_confirmed or not message.padding:
                continue
            is_missing = message not in session.got and session.is_owed(message)
            if message.may_be_void(now_ms):
                if is_missing and message.expired_by_ms < now_ms:
                    self._history.count("expired message withheld")
                continue
            require(not is_missing, f"{message} is lost for {session}")
            for each in session.filters:
                if each.is_shared and each.qos and message.qos and each.covers(message):
                    has_come = message in self.shared_got[each.text]
                    require(has_come, f"{message} is lost for {each.text}")
        for each in session.filters:
            if each.granted_at < inf and not each.is_doubted:
                self._check_recalled(session, each)

    def _check_recalled(self, session, asker):
        for topic, values in asker.recallable.items():
            if topic in asker.raced or any(self._may_be_nothing(each) for each in values):
                continue
            if session.is_sure(asker, min(each.qos for each in values), asker.granted_at):
                times = [at for _, at in session.recalled[topic]]
                has_come = any(at > asker.asked_at for at in times)
                self._history.require(has_come, f"{session} is not given what {topic} retains")

    def check_retained(self, topic, found):
        """All is at rest, and a new subscriber has been given these."""
        values, now_ms = self.retained[topic], self._clock.now_ms()
        if found:
            left = [each for each in values if [each] == found and each.expired_by_ms > now_ms]
            self._history.count("retained message checked")
        else:
            left = list(filter(self._may_be_nothing, values))
            if all(each and not each.padding for each in left):
                self._history.count("retained message cleared")
        complaint = f"{topic} retains {[*map(str, found)]}, not one of {[*map(str, values)]}"
        self._history.require(left, complaint)
        unsettled = [each for each in values if each and each.settled_at == inf]
        self.retained[topic] = list(dict.fromkeys(left + unsettled))

    def _may_be_nothing(self, value):
        return value is None or value.may_be_void(self._clock.now_ms())
