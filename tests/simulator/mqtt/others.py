"""A producer and consumers of the other protocols, on the topics of the devices."""

from collections import defaultdict
from math import inf

from tests.simulator.plan import Way


class Producer:
    def __init__(self, world):
        self._world = world
        self._session = None

    def send(self, message):
        world, model = self._world, self._world.model
        self._session = self._session or world.machine.process.connect()
        message.is_foreign, message.producer = True, self._session
        message.qos, message.lifetime_s = 2 * bool(message.qos), 0
        message.is_persistent = message.qos > 0
        world.history.note(f"another protocol sends {message}")
        model.send(message)

        def done(error):
            world.history.note(f"#{message.number} is {'refused' if error else 'ok'}")
            is_excused = error is None or world.is_stopping or model.has_failed_since(message)
            world.history.require(is_excused, f"{message} is refused: {error!r}")
            model.confirm(message) if error is None else model.settle(message)

        self._session.send(message, done)

    def end_with_the_broker(self):
        self._session = None


class Witness:
    """A durable subscriber or a queue's consumer. Its tags show what has been stored twice."""

    def __init__(self, world, name, address, text):
        self.session = world.model.new_session(name, is_stored=True)
        self._world = world
        self._address = address
        self._filter = world.model.subscribe(self.session, text, 1)
        self._filter.recallable.clear()
        self._connection = None
        self._unacknowledged = []
        self._tags = defaultdict(set)  # by message

    @property
    def has_traffic(self):
        return bool(self._unacknowledged)

    @property
    def is_ready(self):
        return self._connection is not None

    def connect(self):
        def done(error):
            if error is not None:
                self.end_with_the_broker()
                connection.die()
            elif self._filter.granted_at == inf:
                self._world.model.grant(self.session, self._filter)

        if self._connection is None:
            name = self.session.name
            connection = self._connection = self._world.machine.process.connect(name)
            self.session.connected_at = self._world.model.now()
            named = () if self._address.is_queue else (name, Way.CLIENT_ID)
            connection.subscribe(self._address, None, 100, self._receive, done, *named)

    def acknowledge(self):
        tags, self._unacknowledged = self._unacknowledged, []
        if tags:
            self._connection.acknowledge(tags)

    def end_with_the_broker(self):
        self._connection, self._unacknowledged = None, []

    def _receive(self, tag, content, count):
        world, body = self._world, content.body.read() or b""
        self._unacknowledged.append(tag)
        topic = (content.original_destination or content.destination).name.replace(".", "/")
        message = world.message_in(topic, body.encode() if isinstance(body, str) else body)
        if message is not None:
            world.history.note(f"{self.session} gets {message}")
            self._tags[message].add(tag)
            is_right = len(self._tags[message]) <= message.copies
            world.history.require(is_right or not message.copies, f"{message} is stored twice")
            world.model.check_delivery(self.session, message)
            world.model.receive(self.session, message)
            if not message.is_foreign:
                world.history.count("delivery to another protocol")
