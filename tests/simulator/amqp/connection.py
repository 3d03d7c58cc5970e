"""A program's connection, with one session. It stands in for the adapter's `Session`."""

import asyncio
from contextlib import contextmanager
from functools import partial

from mantou.core.model.errors import IllegalState, StoreError
from mantou.wire.amqp.frames import AMQP_HEADER
from tests.protocols.amqp import frames
from tests.protocols.amqp.client import JMS
from tests.protocols.amqp.frames import bare_of, framed, make
from tests.simulator.amqp.link import Link
from tests.simulator.amqp.receiver import HANDLE, Receiver
from tests.simulator.amqp.senders import COORDINATOR, Senders, encode

WIDE = 2**31 - 1


class Connection:
    def __init__(self, world, program):
        self._random = random = world.random
        self.is_jms = random.random() < 0.25
        self.settles_second = random.random() < 0.4
        self.settles_in_transactions = random.random() < 0.6
        self.full_credit = random.choice([2, 5, 1_000])
        self.usual_window = random.choice([1, 3, WIDE, WIDE])
        self.receiver = Receiver(world, self, program)
        self._senders = Senders(world, self, program)
        self._world = world
        self._history = world.history
        self._program = program
        self._max_frame_bytes = random.choice([512, 4_096, 65_536])
        self._window = self.usual_window
        self._frames_in = self._deliveries_in = 0
        self._corked = None
        self._sending = None  # what to call as the core is handed the message or the commit
        self._transactions = {}  # their IDs, by number
        self._unconfirmed = set()  # the IDs of outcomes that the broker is to settle
        self._flushes = []
        self._on_close = self._on_deleted = None
        process = world.machine.process
        options = {"process": process, "connection": self, "amqp_producer_credit": self.full_credit}
        self.link = process.accept(partial(Link, **options))

    @property
    def is_window_closed(self):
        return self._window == 0

    def open(self):
        opening = framed(
            "open",
            container_id=self._program.client_id or f"c{self._program.number}",
            max_frame_size=self._max_frame_bytes,
            properties=JMS if self.is_jms else None,
        )
        begin = framed(
            "begin", next_outgoing_id=0, incoming_window=self._window, outgoing_window=WIDE
        )
        self._write(AMQP_HEADER + opening + begin)
        asyncio.get_running_loop().run_newest()  # the login, so that no other step comes between

    def post(self, kind, **fields):
        if self._corked is None:
            self._write(framed(kind, **fields))
        else:
            self._corked.append(framed(kind, **fields))

    @contextmanager
    def in_one_write(self):
        if self._corked is not None:
            yield
            return
        self._corked = []
        yield
        data, self._corked = b"".join(self._corked), None
        self._write(data)

    def flow(self, **of_link):
        state = {"next_incoming_id": self._frames_in, "incoming_window": self._window}
        self.post("flow", next_outgoing_id=0, outgoing_window=WIDE, **state, **of_link)

    def set_window(self, frames):
        """It never shrinks, since transfers may have crossed."""
        if frames > self._window:
            self._window = frames
            self.flow()

    def send(self, message, done, transaction=None):
        random, senders = self._random, self._senders
        payload = encode(message, random, self._world.clock.now_ms())
        self._world.bare_messages[message.number] = bare_of(payload)
        target = random.choice([None, str(message.address)])
        state = transaction and make("transactional", txn_id=transaction)
        if (luck := random.random()) < 0.1:
            ending = "aborted" if luck < 0.07 or transaction else "never"  # or it cannot commit
            senders.transfer(senders.prepare(target), payload, state, ending=ending)
        request = senders.prepare(target, is_settled=random.random() < 0.2)
        if request.is_settled:
            self._history.count("settled send")
        self._hand_in(request, payload, state, done, message)

    def subscribe(self, address, colour, prefetch, on_delivery, done, name, way, *, exclusive):
        with self.in_one_write():
            self.receiver.attach(address, colour, on_delivery, done, name, way, exclusive)
            self.receiver.flow(prefetch)

    def acknowledge(self, tags, transaction=None):
        self.answer(tags, "accepted", transaction)

    def answer(self, tags, outcome, transaction=None, **fields):
        state, is_settled = make(outcome, **fields), not self.settles_second
        self._history.count(
            f"outcome {'undeliverable-here' if fields.get('undeliverable_here') else outcome}"
        )
        ids = [self.receiver.id_of(tag) for tag in tags]
        if transaction is not None:
            state = make("transactional", txn_id=transaction, outcome=state)
            is_settled = self.settles_in_transactions
        elif not is_settled:
            self._unconfirmed.update(ids)
        ranges = [(each, None) for each in ids]
        if ids == [*range(ids[0], ids[-1] + 1)] and self._random.random() < 0.5:
            ranges = [(ids[0], ids[-1])]
        with self.in_one_write():
            for first, last in ranges:
                self.post(
                    "disposition",
                    role=True,
                    first=first,
                    last=last,
                    settled=is_settled,
                    state=state,
                )

    def reject(self, tag):
        self.answer([tag], "rejected")

    def release(self, tag, exposure):
        if exposure == "SEEN":
            self.answer([tag], "modified", delivery_failed=True)
        else:
            self.answer([tag], self._random.choice(["released", "modified"]))

    def set_reading(self, is_reading):
        self.link.client.set_congested(not is_reading)

    def flush(self, done):
        """Only for a receiver that settles second."""
        self._flushes.append(done)
        self._confirm_outcomes()

    def begin(self, number, *, is_xa):
        request = self._senders.prepare(COORDINATOR, verdict=None)
        self._senders.transfer(request, frames.message(make("declare")))
        self._transactions[number] = request.state.txn_id
        return request.state.txn_id

    def commit(self, number, done):
        payload = frames.message(make("discharge", txn_id=self._transactions.pop(number)))
        self._hand_in(self._senders.prepare(COORDINATOR), payload, None, done)

    def roll_back(self, number):
        discharge = make("discharge", txn_id=self._transactions.pop(number), fail=True)
        request = self._senders.prepare(COORDINATOR, verdict=None)
        self._senders.transfer(request, frames.message(discharge))

    def close(self, kinds, done, on_deleted=None):
        """Send these of a detach, an end and a close, without waiting for their answers."""
        self._on_close, self._on_deleted = done, on_deleted
        with self.in_one_write():
            if "detach" in kinds:
                self.post("detach", handle=HANDLE, closed=on_deleted is not None)
            for kind in ("end", "close"):
                if kind in kinds:
                    self.post(kind)

    def die(self):
        self.link.close()

    def check_idle(self):
        self._senders.check_idle()
        self._require(not self.link.is_held, "is never read again")
        if self.receiver.is_attached:
            self.receiver.check_idle()

    def note_delivery_id(self, delivery_id):
        self._require(delivery_id == self._deliveries_in, f"gets the delivery ID {delivery_id}")
        self._deliveries_in += 1

    def _write(self, data):
        machine = self._world.machine
        if not machine.process.is_heard:
            machine.wait_until(lambda: False, "a broker that has lost its store")
        self.link.feed(data)

    def _hand_in(self, request, payload, state, done, message=None):
        def answered(error):
            self._senders.note_verdict(request, error)
            done(error)
            if message is None and error is None:
                self._history.count("transaction committed")

        self._sending = message, answered
        self._senders.transfer(request, payload, state)
        self._require(self._sending is None, "has sent what the core never gets")

    def _confirm_outcomes(self):
        while self._flushes and not self._unconfirmed:
            self._flushes.pop(0)(None)

    def _require(self, holds, complaint):
        self._history.require(holds, f"{self._program} {complaint}")

    # The link calls the rest.

    def on_send(self, built):
        (message, answered), self._sending = self._sending, None
        message.size_bytes = len(built.payload)
        return answered

    def on_commit(self):
        (_, answered), self._sending = self._sending, None
        return answered

    def on_frame(self, frame):
        self._require(frame.size <= self._max_frame_bytes, f"gets a frame of {frame.size} bytes")
        if frame.kind == "transfer":
            self._frames_in += 1
            self._window -= 1
            self.receiver.was_held_up |= self.is_window_closed
            self._require(self._window >= 0, "gets a transfer beyond its window")
            self.receiver.on_transfer(frame)
        elif frame.kind == "flow" and frame.handle is not None:
            (self.receiver if frame.handle == HANDLE else self._senders).on_flow(frame)
        elif frame.kind == "disposition" and frame.role:
            self._senders.on_disposition(frame)
        elif frame.kind == "disposition":
            self._history.count("outcome settled second")
            last = frame.first if frame.last is None else frame.last
            self._unconfirmed.difference_update(range(frame.first, last + 1))
            self._confirm_outcomes()
        elif frame.kind == "detach":
            (self if frame.handle == HANDLE else self._senders).on_detach(frame)
        elif frame.kind == "end":
            self._require(frame.error is None, f"loses its session: {frame}")
        elif frame.kind == "close":
            self._require(not self._program.is_open, f"is closed: {frame}")
            done, self._on_close = self._on_close, None
            if done is not None:
                done(frame.error and StoreError(frame.error.description))

    def on_detach(self, frame):
        self.receiver.is_attached = False
        is_excused = not (self._program.is_open and self._program.inboxes)
        self._require(is_excused, f"loses its link: {frame}")
        if self._on_deleted is not None:
            self._on_deleted(frame.error)

    def on_dropped(self, error):
        if self._program.is_open:
            is_excused = isinstance(error, StoreError) and self._world.machine.disk.failures
            self._require(is_excused, f"is dropped: {error!r}")
            self._program.be_closed()

    def on_closed(self):
        if self.receiver.is_behind:
            self._history.count("transfer that was cut off")
        for done in filter(None, [*self._flushes, self._on_close]):
            done(IllegalState("The connection is gone."))
        self._flushes, self._on_close = [], None
