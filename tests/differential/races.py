"""Steps whose outcome ActiveMQ's own threads, or its hash tables, decide.

They are left out, since there is nothing to compare with. `--against-itself` finds any others.
"""

import itertools

from tests.differential.names import is_plural, is_queue, overlap
from tests.differential.rule import Rule


def is_ranked(names):
    """Whether ActiveMQ's order of these policy entries is one. If not, a hash table picks.

    It puts an entry after any whose name it matches, and others in alphabetical order. But
    `a.*` and `a.>` each match the other's name, and three entries can form a circle.
    """

    def matches(pattern, name):
        literal = name.replace("*", "x").replace(">", "x").replace(",", "x")
        return "," not in pattern and overlap(f"/queue/{pattern}", f"/queue/{literal}")

    def follows(one, other):
        return matches(one, other) or (not matches(other, one) and one > other)

    return not any(
        all(follows(one, other) for one, other in itertools.pairwise([*circle, circle[0]]))
        for length in (2, 3)
        for circle in itertools.permutations(names, length)
    )


class RivalsInOneStep(Rule):
    """A step that frees or closes two consumers of a queue does so in no fixed order."""

    def avoids(self, step):
        world = self.world
        if step.verb in ("commit", "rollback", "recover", "end", "disconnect", "cut"):
            consumers = world.within(step)
        elif step.verb == "ack" and (named := world.consumers[step.who]).is_java:
            consumers = [each for each in world.consumers.values() if each.session is named.session]
        else:
            return False
        return any(
            is_queue(one.source) and overlap(one.source, other.source) and self._is_busy(one, step)
            for one, other in itertools.permutations(consumers, 2)
        )

    def _is_busy(self, consumer, step):
        is_leaving = consumer in self.world.closed_by(step)
        return consumer.holding.held or (is_leaving and self.world.may_have_backlog(consumer))


class CommitThatFreesAndFills(Rule):
    """A queue dispatches while a commit is still taking effect."""

    def avoids(self, step):
        world = self.world
        if step.verb != "commit":
            return False
        acking = [each for each in world.within(step) if each.holding.seen or each.is_closing]
        return any(
            is_queue(name) and len(world.on(name)) > 1 and set(world.on(name)) & set(acking)
            for send in world.published_by(step)
            for name in world.configuration.reach(send["to"])
        )


class CommitOfMixedPriorities(Rule):
    """For the same reason, a queue may or may not have all of them when it picks the highest."""

    def avoids(self, step):
        world, priorities = self.world, {}
        for send in world.published_by(step):
            for name in world.configuration.reach(send["to"]):
                if is_queue(name) and world.on(name) and world.configuration.is_prioritized(name):
                    priorities.setdefault(name, set()).add(send.get("priority"))
        return any(len(each) > 1 for each in priorities.values())


class SelfAcknowledgingRival(Rule):
    """Under STOMP's ack:auto, a small window reopens while the queue is still dispatching."""

    def avoids(self, step):
        world = self.world
        if step.verb != "subscribe" or not is_queue(step["to"]):
            return False
        rivals = [(each.step, each.is_java) for each in world.on(step["to"])]
        return bool(rivals) and any(
            not is_java and each.get("ack", "auto") == "auto" and world.may_fill(each)
            for each, is_java in [*rivals, (step, world.protocol_of(step) == "java")]
        )


class RejectionAcrossDestinations(Rule):
    """What the Java client rejects, and in which order, depends on the order in which it got it."""

    def avoids(self, step):
        return any(each.is_plural and each.is_java for each, _ in self.world.rejected_by(step))


class ReceiptForSeveralQueues(Rule):
    """ActiveMQ opens a STOMP window after the receipt, and then wakes no queue under a wildcard."""

    def avoids(self, step):
        is_plural = "receipt" in step and self.world.configuration.is_plural(step["to"])
        return is_plural and is_queue(step["to"])


class TwoCopiesForOneConsumer(Rule):
    """They have one ID, so ActiveMQ takes an ack of either for the one that came first."""

    def avoids(self, step):
        world = self.world
        if step.verb == "subscribe" and is_queue(step["to"]):
            return any(
                self._gets_two(step, send)
                for send in world.history.sent.values()
                if world.may_be_left(send)
            )
        readers = [*(each.step for each in world.consumers.values()), *world.subscriptions.values()]
        return any(
            self._gets_two(reader, send) for reader in readers for send in world.sent_by(step)
        )

    def _gets_two(self, subscribe, send):
        return (
            sum(
                overlap(subscribe["to"], name)
                for name in self.world.configuration.reach(send["to"])
            )
            > 1
        )


class RetainedBesideABacklog(Rule):
    """A virtual topic's queue gives out its own messages while retained ones are added."""

    def avoids(self, step):
        world = self.world
        if step.verb != "subscribe" or not world.configuration.mirrors_a_topic(step["to"]):
            return False
        has_more = step["to"] in world.view.queues or any(
            world.configuration.is_plural(name) and overlap(name, step["to"])
            for name in (step["to"], *world.queues)
        )
        topics = {topic for topic, _ in world.history.retained_for(step)}
        # Of several routes that lead to a queue, a hash table picks the one that is asked.
        has_more |= world.configuration.forwarded().count(step["to"]) > 1
        return len(topics) > 1 or (has_more and bool(topics))


class GroupClosedOutOfTurn(Rule):
    """What a selector left of a closed group waits for whatever next wakes ActiveMQ's queue."""

    def avoids(self, step):
        world = self.world
        if step.verb == "subscribe":
            readers, sends = [step], filter(world.may_be_left, world.history.sent.values())
        else:
            readers, sends = [each.step for each in world.consumers.values()], world.sent_by(step)
        return any(
            is_queue(reader["to"]) and world.configuration.reaches(send["to"], reader["to"])
            for send in sends
            if send.get("sequence") == -1
            for reader in readers
            if "selector" in reader or "no_local" in reader
        )


class AckAndClose(Rule):
    """A queue may refill the window in the moment between a last acknowledgement and the close."""

    def avoids(self, step):
        world = self.world
        rejecting = [consumer for consumer, _ in world.rejected_by(step)]
        return any(
            any(world.configuration.reaches(s["to"], each.source) for s in world.published_by(step))
            or (
                world.may_fill(each.step)
                and world.may_have_backlog(each)
                and (
                    each in rejecting
                    or any(each.finishes(step, held) for held in each.holding.held)
                )
            )
            for each in world.closed_by(step)
            if is_queue(each.source)
        )


class GroupOnSeveralWays(Rule):
    """One queue may mark a message as its group's first while it is being copied to another."""

    def avoids(self, step):
        configuration = self.world.configuration
        return any(
            is_queue(send["to"])
            and ("," in send["to"] or len(configuration.routes(send["to"])) > 1)
            for send in self.world.sent_by(step)
            if "group" in send
        )


class TwoWildcardsOnANewQueue(Rule):
    """They join a queue that is made later in the order of a hash table."""

    def avoids(self, step):
        if step.verb != "subscribe" or not (is_queue(step["to"]) and is_plural(step["to"])):
            return False
        return any(is_plural(each.source) for each in self.world.on(step["to"]))


RACES = (
    TwoWildcardsOnANewQueue,
    AckAndClose,
    GroupOnSeveralWays,
    GroupClosedOutOfTurn,
    TwoCopiesForOneConsumer,
    RetainedBesideABacklog,
    ReceiptForSeveralQueues,
    RivalsInOneStep,
    CommitThatFreesAndFills,
    CommitOfMixedPriorities,
    SelfAcknowledgingRival,
    RejectionAcrossDestinations,
)
