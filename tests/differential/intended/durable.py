"""Durable subscriptions."""

from collections import defaultdict
from dataclasses import replace

from tests.differential.names import is_plural, overlap
from tests.differential.rule import Difference
from tests.differential.world import RESTARTS


class AbsentSinceRestart(Difference):
    when = (
        "A non-persistent message is for a durable subscriber that has been offline since a restart"
    )
    activemq = "Drops it, though it keeps it for one that left later"
    mantou = "Keeps it"
    why = "It would be lost."

    def __init__(self, world):
        super().__init__(world)
        self.absent = set()

    def avoids(self, step):
        return any("transient" in send for send in self.sent_to(self.absent, step))

    def note(self, step):
        if step.verb in RESTARTS:
            self.absent = set(self.world.subscriptions)

    def see(self, ours):
        world = self.world
        self.absent = {k for k in self.absent & set(world.subscriptions) if not world.holder_of(k)}

    def sent_to(self, keys, step):
        world = self.world
        sources = [world.subscriptions[key]["to"] for key in keys if key in world.subscriptions]
        sends = world.published_by(step)
        return [
            s for s in sends if any(world.configuration.reaches(s["to"], each) for each in sources)
        ]


class CatchingUpAfterRestart(AbsentSinceRestart):
    when = (
        "A message is published while a durable subscriber catches up on a backlog after a restart"
    )
    activemq = "May deliver some of the backlog twice"
    mantou = "Delivers each once"
    why = "They were sent once."

    def __init__(self, world):
        super().__init__(world)
        self._behind = set()

    def avoids(self, step):
        return bool(self.sent_to(self._behind, step))

    def see(self, ours):
        world, before = self.world, self.absent
        super().see(ours)
        self._behind = {
            key
            for key in self._behind | (before - self.absent)
            if not (holder := world.holder_of(key))
            or holder.holding.held
            or (world.may_fill(holder.step) and world.may_have_backlog(holder))
        } - self.absent


class SameDefinition(Difference):
    when = (
        "A durable subscriber returns with its selector spaced otherwise, or by the other protocol "
        "with a selector or a list of topics"
    )
    activemq = "Deletes the subscription with its backlog, and begins a new one"
    mantou = "Resumes it, unless it now means something else"
    why = "The backlog would be lost."

    def avoids(self, step):
        world = self.world
        before = step.verb == "subscribe" and world.subscriptions.get(world.subscription_of(step))
        if not before or before["on"].get("protocol", "java") == world.protocol_of(step):
            return False
        is_same = all(before.get(option) == step.get(option) for option in ("to", "selector"))
        return is_same and ("selector" in step or "," in step["to"])


class PrioritiesInOneCommit(Difference):
    when = "One commit brings a connected durable subscriber several priorities"
    activemq = "Delivers them in the order of sending, also under `prioritizedMessages`"
    mantou = "May then deliver the higher first"
    why = "They become available together."

    def avoids(self, step):
        world, configuration = self.world, self.world.configuration
        sends = world.published_by(step)
        return any(
            len({s.get("priority") for s in sends if configuration.reaches(s["to"], each.source)})
            > 1
            for each in world.consumers.values()
            if each.subscription and configuration.is_prioritized(each.source)
        )


class NoLocalAcrossConnections(Difference):
    when = "A durable subscription has `noLocal`, and its client reconnects or the broker restarts"
    activemq = "Delivers what the other connection, or the one before the restart, has published"
    mantou = (
        "Leaves them out. To that end they carry the property `mantouLocal`. A dead letter that a "
        "queue's message leaves on a topic has none, and is left out only on its own connection."
    )
    why = "JMS ties `noLocal` to the client ID, so that it holds across a reconnect."

    def __init__(self, world):
        super().__init__(world)
        self._marked = set()

    def avoids(self, step):
        world = self.world
        if step.verb in RESTARTS:
            sends = [world.history.sent[number] for number in self._marked]
            sources = [each["to"] for each in world.subscriptions.values() if "no_local" in each]
            return any(
                world.configuration.reaches(send["to"], to) for send in sends for to in sources
            )
        buries_in_topic = (
            world.configuration.broker.find(".//*[@useQueueForQueueMessages]") is not None
        )
        if (
            buries_in_topic
            and world.sent_by(step)
            and any(is_plural(each["to"]) for each in self._own(step))
        ):
            return True
        return any(
            before["on"] is not world.connection_of(step).step
            and world.configuration.reaches(send["to"], before["to"])
            for send in world.sent_by(step)
            for before in self._own(step)
        )

    def note(self, step):
        self._marked |= {send["number"] for send in self.world.sent_by(step) if self._own(step)}

    def reconcile(self, consumer, theirs, ours):
        if not self._marked & set(self.world.history.lineage(ours.number)):
            return ours
        return replace(ours, headers={k: v for k, v in ours.headers.items() if k != "mantouLocal"})

    def _own(self, step):
        client_id = self.world.connection_of(step).step.get("client_id")
        subscribes = self.world.subscriptions.values()
        return [
            each
            for each in subscribes
            if "no_local" in each and each["on"]["client_id"] == client_id
        ]


class NewTopicUnderARoute(Difference):
    when = "A durable subscriber returns with another topic, and a route names its old one"
    activemq = "May keep the old backlog"
    mantou = "Begins a new subscription"
    why = "JMS asks for that."

    def avoids(self, step):
        world = self.world
        before = step.verb == "subscribe" and world.subscriptions.get(world.subscription_of(step))
        return (
            bool(before)
            and before["to"] != step["to"]
            and bool(world.configuration.routes(before["to"]))
        )


class WildcardWithoutTopics(Difference):
    when = "The broker restarts before any topic matches a durable subscription's wildcard"
    activemq = "Forgets the subscription"
    mantou = "Keeps it"
    why = "It would miss all that is published later."

    def __init__(self, world):
        super().__init__(world)
        self._stored = set()  # each subscription, with its topics

    def avoids(self, step):
        wanted = {
            (key, each["to"])
            for key, each in self.world.subscriptions.items()
            if is_plural(each["to"])
        }
        return step.verb in RESTARTS and not wanted <= self._stored

    def note(self, step):
        wanted = {(key, each["to"]) for key, each in self.world.subscriptions.items()}
        sends = self.world.published_by(step)
        self._stored &= wanted
        self._stored |= {pair for pair in wanted for send in sends if overlap(send["to"], pair[1])}


class PrefetchOnReturn(Difference):
    when = "A durable subscriber returns to a topic that has `durableTopicPrefetch`"
    activemq = "Applies it only when the subscription is made"
    mantou = "Applies it each time"
    why = "The policy is there to bound what a subscriber holds."

    def avoids(self, step):
        world = self.world
        returns = step.verb == "subscribe" and world.subscription_of(step) in world.subscriptions
        return returns and "prefetch" not in step and world.may_fill(step)


class ExpiryInABacklog(Difference):
    when = "A message expires behind others in a durable subscription's backlog"
    activemq = (
        "Dead-letters it only when a connected subscriber gets that far. For an offline one it "
        "does so at once, and may then deliver the others twice."
    )
    mantou = "Dead-letters it within about a second, and delivers the others once"
    why = "They were sent once, and an expired message should not count as pending."

    def __init__(self, world):
        super().__init__(world)
        self._behind = set()

    def avoids(self, step):
        world = self.world
        sources = [world.subscriptions[key]["to"] for key in self._behind]
        sends = [send for send in world.sent_by(step) if "expires" in send]
        return any(world.configuration.reaches(send["to"], to) for send in sends for to in sources)

    def note(self, step):
        world = self.world
        self._behind |= {consumer.subscription for consumer, _ in world.returned_by(step)}
        for key, subscribe in world.subscriptions.items():
            sends = [send for send in world.published_by(step) if "expires" not in send]
            if any(world.configuration.reaches(send["to"], subscribe["to"]) for send in sends):
                self._behind.add(key)

    def see(self, ours):
        world = self.world
        self._behind &= set(world.subscriptions)
        for each in world.consumers.values():
            if (
                each.subscription
                and world.may_fill(each.step)
                and (each.holding.held or each.step.get("prefetch") == 0)
            ):
                self._behind.add(each.subscription)
            else:
                self._behind.discard(each.subscription)


class AckOutOfOrder(Difference):
    when = "A durable subscriber acknowledges out of order, and the broker restarts"
    activemq = "May deliver an acknowledged message again"
    mantou = "Does not"
    why = "A confirmed acknowledgement is final."

    def __init__(self, world):
        super().__init__(world)
        self._uneven = set()
        self._acknowledged = defaultdict(list)  # the numbers, by subscription

    def avoids(self, step):
        return step.verb in RESTARTS and bool(self._uneven)

    def note(self, step):
        if step.verb not in ("ack", "nack"):
            return
        consumer = self.world.consumers[step.who]
        if consumer.subscription and consumer.holding.unacknowledged:
            self._acknowledged[consumer.subscription].append(self.world.named_by(step).number)
            if step.get("nth") and (step.verb == "nack" or consumer.mode == "individual"):
                self._uneven.add(consumer.subscription)

    def see(self, ours):
        world = self.world
        self._uneven = {
            key
            for key in self._uneven & set(world.subscriptions)
            if not (holder := world.holder_of(key))
            or holder.holding.held
            # KahaDB resumes behind the message that was acknowledged last.
            or self._acknowledged[key][-1] < max(self._acknowledged[key])
        }
