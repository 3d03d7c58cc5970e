"""Clients that produce, consume and transact at random, and write it all into a history."""

import itertools
import random
from typing import NamedTuple

from mantou.core.model.address import Address, queue, topic
from tests.faults.amqp import Amqp
from tests.faults.connections import LATER, NEVER, PROTOCOLS, OpenWire, xid
from tests.faults.history import Key, Outcome, Violation

END = b"end"


class Holder(NamedTuple):
    name: str
    address: Address
    even_only: bool = False

    def attach(self, connection, prefetch):
        connection.subscribe(
            self.address,
            name=None if self.address.is_queue else self.name,
            selector="parity = 'even'" if self.even_only else None,
            prefetch=prefetch,
        )


ORDERS, JOBS, INBOX, OUTBOX = map(queue, ["orders", "jobs", "inbox", "outbox"])
NEWS, PRICES = topic("events.news"), topic("events.prices")
HOLDERS = {
    holder.name: holder
    for holder in [
        *(Holder(address.name, address) for address in (ORDERS, JOBS, INBOX, OUTBOX)),
        Holder("news", NEWS),
        Holder("even news", NEWS, even_only=True),
        *(Holder(name, topic("events.>")) for name in ("all events", "display1", "display2")),
    ]
}
SHARED = ["jobs"]


def body_of(key):
    """Mostly short, and now and then many pages long."""
    label = f"{key.producer} {key.number} ".encode()
    return label * (4_000 if key.number % 97 == 0 else 1 + key.number % 20)


class Actor:
    """`run` goes on, over one connection after another, until it raises Gone."""

    def __init__(self, name, history, seed):
        self.name = name
        self.history = history
        self.random = random.Random(f"{seed} {name}")
        self._numbers = itertools.count()

    def run(self, broker):
        while True:
            with self.random.choice([*PROTOCOLS, Amqp])(broker) as connection:
                # A login waits for the last connection with its client ID to be over.
                self.visit(connection.log_in(self.name))

    def new_key(self, act, address):
        key = Key(self.name, next(self._numbers))
        even = key.number % 2 == 0
        holders = [
            holder.name
            for holder in HOLDERS.values()
            if holder.address.matches(address) and (even or not holder.even_only)
        ]
        act.sends.append((key, holders))
        return key

    def send(self, connection, act, address, **options):
        key = self.new_key(act, address)
        headers = {"parity": "odd" if key.number % 2 else "even"}
        return connection.send(address, body_of(key), headers, **options)

    def take(self, connection, holder, visit):
        """Return a delivery and its entry in the history, which the end marker has none of."""
        delivery = connection.receive()
        if (body := delivery.body) == END:
            return delivery, None
        return delivery, self.record(body, holder, visit, delivery.redelivered)

    def record(self, body, holder, visit, redelivered):
        producer, number, _ = body.split(b" ", 2)
        key = Key(producer.decode(), int(number))
        if body != body_of(key):
            self.history.noticed.append(Violation("damaged", f"{key} in {holder.name}"))
        return self.history.received(holder.name, key, visit, redelivered=redelivered)

    def close(self, connection, unanswered):
        """A clean close confirms everything that came before it."""
        connection.close()
        for act in unanswered:
            act.outcome = Outcome.CONFIRMED


class Producer(Actor):
    def visit(self, connection):
        unanswered = []
        for _ in range(self.random.randint(1, 8)):
            count, style = self.random.randint(1, 6), self.random.random()
            if style < 0.3:
                self._transact(connection, count)
                continue
            acts = [self.history.act(Outcome.UNKNOWN) for _ in range(count)]
            answer = NEVER if style < 0.4 else LATER
            numbers = [self.send(connection, act, self._address(), answer=answer) for act in acts]
            if answer == NEVER:
                unanswered += acts
                continue
            for act, number in zip(acts, numbers, strict=True):
                connection.wait(number)
                act.outcome = Outcome.CONFIRMED
        self.close(connection, unanswered)

    def _address(self):
        return self.random.choice([ORDERS, JOBS, INBOX, NEWS, PRICES])

    def _transact(self, connection, count):
        transaction, act = connection.begin(), self.history.act(Outcome.UNDONE)
        for _ in range(count):
            self.send(connection, act, self._address(), transaction=transaction, answer=NEVER)
        if self.random.random() < 0.2:
            connection.rollback(transaction)
        else:
            act.outcome = Outcome.UNKNOWN
            connection.commit(transaction)
            act.outcome = Outcome.CONFIRMED


class Consumer(Actor):
    """Acknowledges with or without an answer, leaves gaps, and leaves cleanly or abruptly."""

    def __init__(self, name, history, seed, holder):
        super().__init__(name, history, seed)
        self.holder = HOLDERS[holder]

    def visit(self, connection):
        self.holder.attach(connection, self.random.choice([10, 100]))
        visit, unanswered, awaited = next(self.history.visits), [], []
        # If a competitor left, its messages would rightly reach the other out of order.
        while self.holder.name in SHARED or self.random.random() > 0.01:
            if not connection.deliveries:
                while awaited:
                    act, number = awaited.pop(0)
                    connection.wait(number)
                    act.outcome = Outcome.CONFIRMED
            delivery, receipt = self.take(connection, self.holder, visit)
            if (style := self.random.random()) < 0.02:
                continue
            act = self.history.act(Outcome.UNKNOWN, acks=[receipt])
            if style < 0.5:
                awaited.append((act, connection.ack(delivery, answer=LATER)))
            else:
                connection.ack(delivery, answer=NEVER)
                unanswered.append(act)
        if self.random.random() < 0.5:
            self.close(connection, unanswered + [act for act, _ in awaited])

    def subscribe(self, broker):
        with OpenWire(broker) as connection:
            self.holder.attach(connection.log_in(self.name), prefetch=0)
            connection.close()

    def drain(self, broker):
        with OpenWire(broker) as connection:
            self.holder.attach(connection.log_in(self.name), prefetch=1_000)
            last = NEWS if self.holder.address.is_pattern else self.holder.address
            # It alone must see this marker last, so the others' markers are passed over.
            connection.send(last, END, {"parity": "even", "for": self.holder.name})
            visit = next(self.history.visits)
            while True:
                delivery, receipt = self.take(connection, self.holder, visit)
                if receipt is not None:
                    self.history.act(Outcome.UNKNOWN, acks=[receipt])
                connection.ack(delivery, answer=NEVER)
                if receipt is None and delivery.headers["for"] == self.holder.name:
                    connection.close()
                    return


class Mover(Consumer):
    """Consumes and sends in one transaction, which over OpenWire is often an XA one."""

    def visit(self, connection):
        self.finish_prepared(connection.broker)
        self.holder.attach(connection, 100)
        visit = next(self.history.visits)
        while self.random.random() > 0.05:
            taken = [self.take(connection, self.holder, visit)]
            while connection.deliveries and len(taken) < 10:
                taken.append(self.take(connection, self.holder, visit))
            self._move(connection, taken)

    def finish_prepared(self, broker):
        with OpenWire(broker) as manager:
            for prepared in manager.log_in().recover():
                if prepared.global_transaction_id.startswith(f"{self.name} ".encode()):
                    manager.commit_prepared(prepared)

    def _move(self, connection, taken):
        xa = isinstance(connection, OpenWire) and self.random.random() < 0.6
        branch = [xid(f"{self.name} {next(self._numbers)}")] if xa else []
        transaction, act = connection.begin(*branch), self.history.act(Outcome.UNDONE)
        for delivery, receipt in taken:
            act.acks.append(receipt)
            connection.ack(delivery, transaction=transaction, answer=NEVER)
            self.send(connection, act, OUTBOX, transaction=transaction, answer=NEVER)
        if self.random.random() < 0.1:
            connection.rollback(transaction)
            return
        act.outcome = Outcome.UNKNOWN
        (connection.prepare if xa else connection.commit)(transaction)
        # Whatever is prepared gets committed, if not now then after the restart.
        act.outcome = Outcome.CONFIRMED
        if xa:
            connection.commit_prepared(transaction)


def cast(history, seed):
    """Return the producers and the consumers."""
    producers = [Producer(f"producer{number}", history, seed) for number in range(2)]
    consumers = [
        Consumer("clerk", history, seed, "orders"),
        Consumer("worker1", history, seed, "jobs"),
        Consumer("worker2", history, seed, "jobs"),
        Mover("mover", history, seed, "inbox"),
        Consumer("courier", history, seed, "outbox"),
        Consumer("reader", history, seed, "news"),
        Mover("editor", history, seed, "even news"),
        Consumer("archivist", history, seed, "all events"),
    ]
    return producers, consumers
