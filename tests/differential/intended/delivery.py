"""Order, windows and groups."""

from collections import defaultdict
from dataclasses import replace

from tests.differential.names import is_pattern, is_queue, overlap
from tests.differential.rule import Difference
from tests.differential.world import RESTARTS

_FIRST = "JMSXGroupFirstForConsumer"


class OrderAcrossDestinations(Difference):
    """`Holding.sort_by_destination` is its rule, since two ActiveMQs differ in this too."""

    when = "A consumer of a wildcard or a list has a backlog in several destinations"
    activemq = "Delivers it destination by destination"
    mantou = (
        "Gives a durable subscriber its topics in the order of publishing, and lets queues take "
        "turns"
    )
    why = "No destination starves the others."


class MixedDeliveryModes(Difference):
    when = "A backlog holds both persistent and non-persistent messages"
    activemq = "Delivers it kind by kind"
    mantou = "Delivers it in the order of sending"
    why = "One producer's messages [keep their order](guarantees.md#after-a-crash)."

    def __init__(self, world):
        super().__init__(world)
        self._modes = defaultdict(set)  # that a queue or subscription has had since it was empty

    def avoids(self, step):
        coming = self._brought_by(step)
        return any(len(modes | self._modes.get(key, set())) > 1 for key, modes in coming.items())

    def note(self, step):
        for key, modes in self._brought_by(step).items():
            self._modes[key] |= modes

    def see(self, ours):
        world = self.world
        for key in list(self._modes):
            if is_queue(key):
                is_empty = not any(overlap(key, name) for name in world.view.queues)
            else:
                holder = world.holder_of(key)
                is_empty = holder and not holder.holding.held and not world.may_fill(holder.step)
            if is_empty:
                del self._modes[key]

    def _brought_by(self, step):
        world, modes = self.world, defaultdict(set)
        for send in world.published_by(step):
            for name in world.configuration.reach(send["to"]):
                subscribed = [k for k, s in world.subscriptions.items() if overlap(s["to"], name)]
                queues = [
                    each
                    for each in world.queues
                    if is_pattern(each) and overlap(each, name) and world.configuration.is_fed(each)
                ]
                for key in [name, *queues] if is_queue(name) else subscribed:
                    modes[key].add("transient" in send)
        return modes


class OrderOfReturns(Difference):
    when = "Consumers give a queue's messages back"
    activemq = "Delivers them in the order in which they came back, ahead of any older ones"
    mantou = "Delivers them in the order of sending"
    why = "One producer's messages [keep their order](guarantees.md#after-a-crash)."

    def __init__(self, world):
        super().__init__(world)
        self._returned = []  # and not delivered since

    def avoids(self, step):
        history, coming = self.world.history, self._returned_by(step)
        for queue in {copy[1] for copy in coming}:
            ranks = [history.rank(copy) for copy in self._returned + coming if copy[1] == queue]
            if ranks != sorted(ranks) or self._has_older_than(queue, ranks[-1]):
                return True
        return False

    def note(self, step):
        self._returned = [] if step.verb in RESTARTS else self._returned + self._returned_by(step)

    def see(self, ours):
        world = self.world
        given = {
            c.copy(d) for c in world.consumers.values() for d in c.holding.held + c.holding.taken
        }
        self._returned = [c for c in self._returned if c not in given and c[1] in world.view.queues]

    def _returned_by(self, step):
        returned = () if step.verb in RESTARTS else self.world.returned_by(step)
        return [each.copy(delivery) for each, delivery in returned if is_queue(each.source)]

    def _has_older_than(self, queue, rank):
        """Whether an older message may wait that was not delivered since the last start."""
        world, history = self.world, self.world.history
        held = {
            c.copy(d) for c in world.on(queue) for d in c.holding.held if d.destination == queue
        }
        known = held | {copy for copy in self._returned if copy[1] == queue}
        return world.view.queues.get(queue, 0) > len(known) and any(
            history.rank(copy) < rank
            and (copy not in history.delivered or copy[2] <= history.restarted_after)
            for copy in {("", queue, number) for number in history.published(queue)} - known
        )


class WindowAfterRollback(Difference):
    when = (
        "A consumer with a small prefetch rolls back, recovers, rejects or finds a message "
        "expired, or acknowledges some of what it has seen"
    )
    activemq = (
        "Miscounts its window. It sends too many, or none although the program has taken all that "
        "it was sent."
    )
    mantou = "Keeps a prefetch of messages ready beyond those that the program is known to have"
    why = "A `receive` would wait in vain while messages are there."

    def __init__(self, world):
        super().__init__(world)
        self._uneven = {}  # by consumer: whether that ends once it holds nothing that it has seen

    def avoids(self, step):
        world = self.world
        for consumer in world.within(step):
            # These open one broker's window at once, and not the other's.
            is_sudden = (
                step.verb == "nack"
                or self._skips_on_a_topic(step, consumer)
                or len(consumer.rejects(step)) > 1
                or (
                    step.verb == "rollback" and consumer.is_java and self._acks_in_batches(consumer)
                )
            )
            if is_sudden and self._upsets(step, consumer) and world.may_have_backlog(consumer):
                return True
        return any(self._may_feed(step, consumer) for consumer in self._uneven)

    def note(self, step):
        rejecting = [consumer for consumer, _ in self.world.rejected_by(step)]
        for consumer in self.world.within(step):
            if self._upsets(step, consumer):
                leaks = (
                    step.verb == "ack"
                    or consumer in rejecting
                    or not consumer.is_java
                    or self._acks_in_batches(consumer)
                )
                self._uneven[consumer] = self._uneven.get(consumer, True) and not leaks

    def see(self, ours):
        self._uneven = {
            consumer: heals
            for consumer, heals in self._uneven.items()
            if consumer.name in self.world.consumers and (consumer.holding.seen or not heals)
        }

    def _upsets(self, step, consumer):
        if not self.world.may_fill(consumer.step) or consumer.step.get("prefetch") == 0:
            return False
        if not consumer.is_java:
            return step.verb in ("rollback", "nack") and bool(consumer.holding.claimed)
        if step.verb == "receive":
            return bool(consumer.rejects(step))
        if step.verb == "ack":
            is_uneven = self._acks_in_batches(consumer) or self._skips_on_a_topic(step, consumer)
            return step.who == consumer.name and consumer.mode == "individual" and is_uneven
        return step.verb in ("rollback", "recover") and bool(consumer.holding.unacknowledged)

    def _skips_on_a_topic(self, step, consumer):
        """ActiveMQ takes a non-durable subscriber's individual acknowledgement for all up to it."""
        return step.verb == "ack" and bool(step.get("nth")) and not consumer.returns_messages

    def _acks_in_batches(self, consumer):
        return consumer.step.get("prefetch", 3) > 2

    def _may_feed(self, step, consumer):
        """Whether the step may bring this consumer a message, if it has room."""
        world, holding = self.world, consumer.holding
        if consumer in world.closed_by(step):
            return False
        if any(
            world.configuration.reaches(s["to"], consumer.source) for s in world.published_by(step)
        ):
            return True
        if any(
            overlap(d.destination, consumer.source)
            for c, d in world.returned_by(step)
            if not c.owner
        ):
            return True
        buries = world.rejected_by(step) or any("expires" in send for send in world.sent_by(step))
        if buries and not any(
            world.configuration.reaches(s["to"], consumer.source)
            for s in world.history.sent.values()
        ):
            return True  # Only dead letters come there.
        acks_all = (
            step.verb == "ack" and consumer.is_java and world.session_of(step) is consumer.session
        )
        if not (
            acks_all
            or step.who == consumer.name
            or world.sessions.get(step.who) is consumer.session
        ):
            return False
        again = sum(each.rollbacks > 0 for each in holding.prefetched)
        is_retry = step.verb == "receive" and step.get("count", 1) <= again
        ends_it = self._uneven[consumer] and not again and step.verb == "commit"
        is_undone = (
            step.verb in ("rollback", "recover")
            and self._uneven[consumer]
            and len(consumer.rejects(step)) < 2
        )
        is_idle = step.verb in ("send", "forward", "begin", "close")
        return not (is_retry or ends_it or is_undone or is_idle) and world.may_have_backlog(
            consumer
        )


class GroupRestart(Difference):
    when = "`JMSXGroupSeq=1` arrives while the group's owner still has some of its messages"
    activemq = "Gives the group to the next consumer at once"
    mantou = (
        "Leaves it with its owner. If the owner's selector refuses that message, the group moves "
        "once the owner has finished."
    )
    why = "Two consumers would work on one group, out of order."

    def avoids(self, step):
        world = self.world
        return any(
            earlier.get("group") == send["group"]
            and earlier["number"] != send["number"]
            and world.may_be_left(earlier)
            for send in world.sent_by(step)
            if send.get("sequence") == 1 and "group" in send
            for earlier in world.history.sent.values()
        )


class FirstInGroupAgain(Difference):
    when = "A message that began a group is delivered again, or dead-lettered"
    activemq = f"Leaves `{_FIRST}` set, also for a consumer that already has the group"
    mantou = "Sets it only where the group is new to the consumer"
    why = "A program would throw away what it knows of the group."

    def __init__(self, world):
        super().__init__(world)
        self._given_up = set()
        self._begun = set()  # the groups that Mantou has told each consumer of

    def note(self, step):
        world = self.world
        self._given_up |= {d.number for _, d in world.returned_by(step) + world.rejected_by(step)}

    def look(self, ours):
        for name, holding in ours.holdings.items():
            firsts = (each for each in holding.held + holding.taken if _FIRST in each.headers)
            self._begun |= {self._key(name, each) for each in firsts}

    def reconcile(self, consumer, theirs, ours):
        is_again = self._given_up & set(self.world.history.lineage(ours.number))
        is_told = self._key(consumer.name, ours) in self._begun or not is_queue(ours.destination)
        if _FIRST in theirs.headers and is_again and is_told:
            return replace(ours, headers=ours.headers | {_FIRST: "true"})
        return ours

    def _key(self, name, delivery):
        return name, delivery.destination, self.world.history.sent[delivery.number].get("group")


class GroupOverStomp(Difference):
    when = "A STOMP consumer gets a message of a group"
    activemq = "Leaves out `JMSXGroupID` and `JMSXGroupSeq`"
    mantou = "Gives them"
    why = "What the sender wrote would be lost."

    def reconcile(self, consumer, theirs, ours):
        sent = self.world.history.sent[ours.number]
        written = {"JMSXGroupID": sent.get("group"), "JMSXGroupSeq": str(sent.get("sequence"))}
        kept = {k: v for k, v in ours.headers.items() if consumer.is_java or written.get(k) != v}
        return replace(ours, headers=kept)


class ExpiredInLine(Difference):
    when = "A consumer gives back a message that has expired"
    activemq = "Uses up another consumer's turn for it, and makes that the owner of its group"
    mantou = "Dead-letters it, and changes nothing else"
    why = f"The group's next message would come without `{_FIRST}`."

    def avoids(self, step):
        world = self.world
        return step.verb not in RESTARTS and any(
            len(set(world.on(delivery.destination)) - set(world.closed_by(step)))
            > ("group" not in sent)
            for consumer, delivery in world.returned_by(step)
            if is_queue(consumer.source)
            and "expires" in (sent := world.history.sent[delivery.number])
        )


class ExclusiveByDefault(Difference):
    when = (
        "Under `allConsumersExclusiveByDefault` a consumer leaves, and some have groups or asked "
        "to be exclusive"
    )
    activemq = "May take the queue from the exclusive consumer, or leave it without one"
    mantou = "Changes the exclusive consumer only when that leaves, or is outranked"
    why = "Two consumers would have the queue's messages at once."

    def avoids(self, step):
        return step.verb not in RESTARTS and any(map(self._upsets, self.world.closed_by(step)))

    def _upsets(self, leaver):
        world, source = self.world, leaver.source
        if not world.configuration.may_have(source, ".[@allConsumersExclusiveByDefault]"):
            return False
        has_groups = any("group" in world.history.sent[n] for n in world.history.published(source))
        others = len(world.on(source)) - 1
        return others > 0 if "exclusive" in leaver.step else others > 1 and has_groups


class ExclusiveBesideGroups(Difference):
    when = "A consumer becomes the exclusive one while another owns message groups"
    activemq = "Delivers those groups to nobody, until one of the two leaves"
    mantou = "Gives it each group once the owner has finished what it has of that group"
    why = "A primary that returns would leave its standby's groups stuck."

    def __init__(self, world):
        super().__init__(world)
        self._owners = set()

    def avoids(self, step):
        world = self.world
        if step.verb != "subscribe" or not is_queue(step["to"]):
            return False
        by_default = world.configuration.may_have(step["to"], ".[@allConsumersExclusiveByDefault]")
        return (by_default or "exclusive" in step) and any(
            step.get("priority", 0) > each.step.get("priority", 0)
            or ("exclusive" in step and "exclusive" not in each.step)
            for each in self._owners.intersection(world.on(step["to"]))
        )

    def see(self, ours):
        sent = self.world.history.sent
        self._owners |= {
            each
            for each in self.world.consumers.values()
            if any("group" in sent[d.number] for d in each.holding.held + each.holding.taken)
        }


class SelectorOfAnotherProtocol(Difference):
    when = "A Java consumer has a selector that a STOMP consumer has used, word for word"
    activemq = "Reuses STOMP's reading of it, in which the text `4` is greater than the number 2"
    mantou = "Reads it as JMS does"
    why = "In JMS a text and a number do not compare."

    def __init__(self, world):
        super().__init__(world)
        self._used = set()

    def avoids(self, step):
        return step.get("selector") in self._used and self.world.protocol_of(step) == "java"

    def note(self, step):
        if "size" in step.get("selector", "") and self.world.protocol_of(step) == "stomp":
            self._used.add(step["selector"])


class UnsubscribeInTransaction(Difference):
    when = "A STOMP consumer acknowledges in a transaction, and unsubscribes before the commit"
    activemq = "Delivers those messages again, even if the transaction then commits"
    mantou = "Lets the transaction decide"
    why = "A confirmed acknowledgement is final."

    def avoids(self, step):
        return step.verb == "close" and bool(self.world.consumers[step.who].holding.claimed)


class PrefetchZeroOverStomp(Difference):
    when = "A policy gives a STOMP consumer a prefetch of 0"
    activemq = "Never delivers to it"
    mantou = "Takes it as 1"
    why = "STOMP cannot ask for a message."

    def avoids(self, step):
        world = self.world
        is_stomp = step.verb == "subscribe" and world.protocol_of(step) == "stomp"
        return (
            is_stomp
            and "prefetch" not in step
            and world.configuration.may_have(step["to"], ".[@queuePrefetch='0']")
        )
