"""A link on which a program receives. It judges each transfer and flow that the broker writes."""

from collections import deque
from dataclasses import dataclass

from mantou.core.model.subscription_key import shared
from tests.protocols.amqp.frames import Received, make, selector
from tests.simulator.model import Message
from tests.simulator.plan import Way

HANDLE = 0
_SHARED = ("topic", "shared", "global")


@dataclass(eq=False)
class Delivery:
    tag: int
    message: Message
    count: int
    expires_ms: int
    id: int | None = None  # once it has arrived


class Receiver:
    def __init__(self, world, connection, program):
        self.is_attached = False
        self.is_settled = world.random.random() < 0.15  # Its transfers come settled.
        self.is_draining = False
        self.was_held_up = False  # by the window, since its last flow
        self.again = {}  # by tag, what a non-durable subscriber has given back
        self._world = world
        self._history = world.history
        self._connection = connection
        self._program = program
        self._handed = deque()  # by the core, and yet to arrive whole
        self._arrived = {}  # by tag
        self._partial = None
        self._count = 0  # of deliveries that have begun to arrive, and of credit that was drained
        self._limit = self._highest_limit = 0
        self._drain_limits = set()

    @property
    def credit(self):
        is_begun = self._partial is not None and len(self._handed) > 0
        return self._limit - self._count - len(self._handed) + is_begun

    @property
    def is_behind(self):
        """Whether a message is still on its way."""
        return bool(self._handed) or self._partial is not None

    def has_arrived(self, tag):
        return all(each.tag != tag for each in self._handed)

    def attach(self, address, colour, on_delivery, done, name, way, exclusive):
        self._on_delivery, self.on_subscribed, self.is_attached = on_delivery, done, True
        source = {"filter": selector(f"colour = '{colour}'") if colour else None}
        link_name = name or "receiver"
        if way is Way.QUEUE:
            address = shared(name).queue_on(address)
        elif way is Way.CLIENT_ID:
            source["durable"] = 2
        elif way is not None:
            source |= {"durable": 2 * (way is Way.SHARED), "capabilities": _SHARED}
            link_name += "|global"
        if way is not None:
            self._history.count(f"link {way.value}")
        self._connection.post(
            "attach",
            name=link_name,
            handle=HANDLE,
            role=True,
            snd_settle_mode=int(self.is_settled),
            rcv_settle_mode=int(self._connection.settles_second),
            source=make(
                "source", address=f"{address}{'?consumer.exclusive=true' * exclusive}", **source
            ),
            target=make("target"),
        )

    def flow(self, credit, *, drain=False, unseen=0):
        """`unseen` deliveries have crossed this frame."""
        count = max(self._count - unseen, 0)
        if count + credit < self._limit and self.credit > 0:
            self._history.count("credit taken back")
        self._limit, self.is_draining = count + credit, drain
        # What waits for the window had its credit before.
        is_hidden = self.was_held_up = self._connection.is_window_closed
        self._highest_limit = max(self._limit, self._highest_limit * is_hidden)
        if drain:
            self._drain_limits.add(self._limit)
        self._history.note(f"{self._program} has credit up to {self._limit}{', drain' * drain}")
        fields = {"delivery_count": count, "link_credit": credit, "drain": drain}
        self._connection.flow(handle=HANDLE, echo=self._world.random.random() < 0.1, **fields)

    def id_of(self, tag):
        return self._arrived[tag].id

    def expect_again(self, tag, has_failed):
        delivery = self.again[tag] = self._arrived[tag]
        delivery.count += has_failed

    def once_written(self):
        tags = self.unwritten()
        return lambda: self._program.note_written([t for t in tags if self.has_arrived(t)])

    def unwritten(self):
        """Those that came settled, and that the model does not count as acknowledged yet."""
        return [tag for tag in self._program.in_flight if self.is_settled and self.has_arrived(tag)]

    def owed_again(self):
        now_ms = self._world.clock.now_ms()
        return [each for each in self.again.values() if not 0 < each.expires_ms <= now_ms]

    def on_delivery(self, message, redeliveries):
        content = message.content
        count = content.redeliveries + redeliveries
        self._require(self.credit > 0, "is given a message beyond its credit")
        for earlier in self.owed_again():
            self._require(False, f"gets a new message, which overtook {earlier.message}")
        sent = self._world.messages[int(content.properties["number"])]
        self._handed.append(Delivery(message.seq, sent, count, message.due_ms))
        self._on_delivery(message.seq, content, count)

    def on_transfer(self, frame):
        if self._partial is None:
            self._connection.note_delivery_id(frame.delivery_id)
            self._partial, self._count = b"", self._count + 1
            self._require(self._count <= self._highest_limit, "gets a transfer beyond its credit")
        elif not frame.more:
            self._history.count("transfer in several frames")
        self._require(bool(frame.settled) == self.is_settled, "gets the wrong settle mode")
        self._partial += frame.payload
        if frame.more and self._connection.is_window_closed:
            self._history.count("transfer that waited for the window")
        if not frame.more:
            data, self._partial = self._partial, None
            self._arrive(Received(frame.delivery_id, frame.settled, data))

    def on_flow(self, frame):
        count, told = frame.delivery_count, f"is told {frame}"
        self._require(not self.is_behind, f"{told}, ahead of a transfer")
        self._require(
            count == self._count or count in self._drain_limits, f"{told} without a drain"
        )
        self._require(count >= self._count, f"{told}, and has had {self._count}")
        self._require(
            count + frame.link_credit == max(count, self._limit), f"{told}, with a wrong credit"
        )
        if count > self._count:
            self._history.count("drain that left credit")
            if not self.was_held_up:
                self._program.check_drained()
        self._count = count

    def check_idle(self):
        """The window is open, and the broker is at rest."""
        self._require(not self.is_behind, "never gets a message that it was given")
        if self._count < self._limit:
            for earlier in self.owed_again():
                self._require(False, f"has credit, and {earlier.message} never comes again")
            may_wait = any(inbox.has_suspects for inbox in self._program.inboxes)
            may_wait |= not self._program.is_reading
            self._require(may_wait or not self.is_draining, "has a drain that never ends")

    def _arrive(self, received):
        number, history = int(received.application["number"]), self._history
        history.note(f"{self._program} reads #{number} as delivery {received.id}")
        is_new = len(self._handed) > 0
        candidates = [self._handed.popleft()] if is_new else self.again.values()
        delivery = next((each for each in candidates if each.message.number == number), None)
        if delivery is None:
            self._require(False, f"reads #{number}, which is not its turn")
            return
        message, delivery.id = delivery.message, received.id
        self._arrived[delivery.tag] = delivery
        self._require(received.body == message.text, f"reads {message}, which is not intact")
        self._require(
            received.count == delivery.count,
            f"reads {message} with the count {received.count}, not {delivery.count}",
        )
        is_same = (bool(received.header.durable), received.header.priority) == (
            message.is_persistent,
            message.priority,
        )
        self._require(is_same, f"reads {message} with the header {received.header}")
        history.count("settled transfer" if self.is_settled else "transfer")
        if (bare := self._world.bare_messages.get(number)) is None:
            history.count("transfer from another protocol")
        elif not self._connection.is_jms:
            self._require(received.bare == bare, f"reads {message} with another bare message")
            history.count("bare message checked")
        if not is_new:
            del self.again[delivery.tag]
            history.count("transfer to a non-durable subscriber again")
            self._program.note_again(delivery.tag)

    def _require(self, holds, complaint):
        self._history.require(holds, f"{self._program} {complaint}")
