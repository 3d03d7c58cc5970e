"""Delivery counts."""

from dataclasses import replace

from tests.differential.counts import closes_several_readers, leaves_doubt
from tests.differential.names import is_queue, overlap
from tests.differential.rule import Difference


class CountDifference(Difference):
    """For the copies that it covers, Mantou's count is checked against its own promise."""

    def __init__(self, world):
        super().__init__(world)
        self.affected = set()

    def covers(self, copy):
        return copy in self.affected

    def reconcile(self, consumer, theirs, ours):
        if ours.is_judged or not self.covers(consumer.copy(ours)):
            return ours
        is_right = self.world.counts.allows(
            consumer, ours
        )  # If not, it is wrong even if they agree.
        return replace(ours, count=theirs.count if is_right else 0, is_judged=True)

    def avoids(self, step):
        """The Java client rejects by the count, so it may reject on one side only."""
        ours = self.world.counts.ours
        return any(
            any(self.covers(consumer.copy(each)) for each in consumer.holding.held)
            and _numbers(consumer.rejects(step))
            != _numbers(consumer.rejects(step, ours[consumer.name]))
            for consumer in self.world.within(step)
            if consumer.is_java
        )


class RepeatedDoubt(CountDifference):
    when = "A socket breaks, or a STOMP consumer leaves, with messages unacknowledged"
    activemq = "Counts a delivery of each, every time"
    mantou = (
        "Marks each as redelivered, but [raises its count](guarantees.md#delivery-counts) "
        "only the first time. A message that was alone on a connection that died is counted."
    )
    why = "Seven redeployments would dead-letter messages that no program has seen."

    def note(self, step):
        for consumer, delivery in self.world.returned_by(step):
            if leaves_doubt(step, consumer) and delivery.count > 1:
                self.affected.add(consumer.copy(delivery))


class Suspects(Difference):
    when = "A message that is already marked as redelivered is with a consumer that dies"
    activemq = "Delivers it among a full prefetch of others"
    mantou = "Delivers such messages one at a time, usually for a second at most"
    why = "A message that kills its worker is then dead-lettered alone."

    def __init__(self, world):
        super().__init__(world)
        self._waiting = set()

    def avoids(self, step):
        """A lone consumer ends up with the same messages, but rivals would share them otherwise."""
        world = self.world
        if step.verb == "subscribe":
            return any(overlap(name, step["to"]) and world.on(name) for _, name, _ in self._waiting)
        leaving = set(world.closed_by(step))
        return any(len(set(world.on(name)) - leaving) > 1 for _, name, _ in self._made_by(step))

    def note(self, step):
        self._waiting |= self._made_by(step)

    def see(self, ours):
        consumers = self.world.consumers.values()
        self._waiting -= {each.copy(held) for each in consumers for held in each.holding.held}
        self._waiting = {copy for copy in self._waiting if copy[1] in self.world.view.queues}

    def _made_by(self, step):
        returned = self.world.returned_by(step) if step.verb == "cut" else ()
        copies = {consumer.copy(delivery) for consumer, delivery in returned}
        return {c for c in copies if is_queue(c[1]) and self.world.counts.bounds(c)[1] > 1}


class CountsAcrossRestart(CountDifference):
    when = "The broker restarts"
    activemq = "Forgets the counts, so a repeat looks like a first delivery"
    mantou = (
        "Keeps them, and marks what was unacknowledged. After a crash, up to 2,048 messages "
        "beyond the last one delivered may be marked too."
    )
    why = "JMS wants a repeat marked. The mark is stored ahead, so a delivery needs no write."

    def covers(self, copy):
        return copy[2] <= self.world.history.restarted_after


class DurableOverStomp(CountDifference):
    when = "A durable subscriber gets a message again over STOMP"
    activemq = "Does not mark it"
    mantou = "Sends `redelivered:true`"
    why = "JMS wants a repeat marked."

    def reconcile(self, consumer, theirs, ours):
        if consumer.subscription and not consumer.is_java:
            self.affected.add(consumer.copy(ours))
        return super().reconcile(consumer, theirs, ours)


class CountsAtClose(CountDifference):
    when = (
        "A Java consumer closes, and its program has not seen exactly the messages up to the last "
        "that it took: after a rollback, an expiry, an individual acknowledgement or a restart, "
        "under a wildcard or priorities, or together with other consumers"
    )
    activemq = "Leaves some that were seen unmarked, or counts some that were not"
    mantou = "Marks all that the client's acknowledgements and its close show to have been seen"
    why = "JMS wants a repeat marked."

    def __init__(self, world):
        super().__init__(world)
        self._skipped = set()  # consumers whose client has passed over a message

    def note(self, step):
        world = self.world
        if step.verb == "receive" and world.rejected_by(step):
            self._skipped.add(step.who)
        for consumer, delivery in world.returned_by(step):
            is_plain = not closes_several_readers(world, step) and self._divides(consumer)
            if not leaves_doubt(step, consumer) and not is_plain:
                self.affected.add(consumer.copy(delivery))

    def _divides(self, consumer):
        latest, held, seen = consumer.latest, consumer.holding.held, consumer.holding.seen
        if latest is None or consumer.name in self._skipped:
            return consumer.name not in self._skipped
        oldest = min(each.number for each in (latest, *held))
        if consumer.is_plural or oldest <= self.world.history.restarted_after:
            return False
        if seen and consumer.copy(seen[-1]) != consumer.copy(latest):
            return False
        return not consumer.subscription or seen == [d for d in held if d.number <= latest.number]


def _numbers(deliveries):
    return [each.number for each in deliveries]
