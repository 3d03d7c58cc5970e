"""The delivery counts that docs/guarantees.md promises, for where ActiveMQ's are no guide."""

from tests.differential.rule import Rule


class Counts(Rule):
    """The lowest and highest count with which Mantou may next deliver each copy of a message."""

    def __init__(self, world):
        super().__init__(world)
        self.ours = {}  # Mantou's holdings
        self._bounds = {}
        self._killed_after = 0  # the number of the last message before the latest kill

    def bounds(self, copy):
        return self._bounds.get(copy, (1, 2 if copy[2] <= self._killed_after else 1))

    def allows(self, consumer, delivery):
        low, high = self.bounds(consumer.copy(delivery))
        if delivery.is_exact:
            return low <= delivery.count <= high
        return low == 1 if delivery.count == 1 else high > 1

    def note(self, step):
        if step.verb == "kill":
            self._killed_after = max(self.world.history.sent, default=0)
            self._bounds = {k: (low, max(high, 2)) for k, (low, high) in self._bounds.items()}
        for consumer, delivery in self.world.returned_by(step):
            low, high = self.bounds(consumer.copy(delivery))
            marked, counted = (max(low, 2), max(high, 2)), (low + 1, high + 1)
            least, most = self._effects(step, consumer, delivery, (low, high), marked, counted)
            self._bounds[consumer.copy(delivery)] = least[0], most[1]

    def see(self, ours):
        self.ours = ours.holdings
        for name, consumer in self.world.consumers.items():
            for delivery in ours.holdings[name].held if name in ours.holdings else ():
                if delivery.is_exact or delivery.count == 1:
                    self._bounds[consumer.copy(delivery)] = delivery.count, delivery.count
                else:
                    low, high = self.bounds(consumer.copy(delivery))
                    self._bounds[consumer.copy(delivery)] = max(low, 2), max(high, 2)

    def _effects(self, step, consumer, delivery, same, marked, counted):
        """The least and the most that this return may do to the count."""
        holding = consumer.holding
        was_seen = delivery in holding.seen
        if step.verb == "cut" and len(holding.held) == 1:
            is_alone = len(list(self.world.returned_by(step))) == 1
            return counted if is_alone else marked, counted
        if leaves_doubt(step, consumer):
            # An acknowledgement that is short of final may have told the broker more.
            may_know = (
                step.verb != "cut" and was_seen and (consumer.is_java or consumer.has_claimed)
            )
            return marked, counted if may_know else marked
        is_joint = closes_several_readers(self.world, step)
        if not was_seen:
            is_lone_durable = consumer.subscription and len(holding.held) == 1
            return same, same if not is_joint else counted if is_lone_durable else marked
        if delivery in holding.prefetched and consumer.mode != "transacted":
            return same, counted  # The client tells the broker nothing of a first `recover`.
        names_it = not is_joint and consumer.copy(consumer.latest) in map(
            consumer.copy, holding.held
        )
        return counted if names_it else marked, counted


def closes_several_readers(world, step):
    """Whether the Java client will report one last message for more than one consumer."""
    closed = world.closed_by(step) if step.verb in ("end", "disconnect") else ()
    return len(closed) > 1 and any(each.latest for each in closed)


def leaves_doubt(step, consumer):
    """Whether the step ends this consumer without telling the broker what its program saw."""
    return step.verb in ("cut", "restart", "kill") or not consumer.is_java
