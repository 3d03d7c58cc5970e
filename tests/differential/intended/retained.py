"""Messages that are sent with ActiveMQ.Retain."""

from dataclasses import replace

from tests.differential.names import is_queue, overlap
from tests.differential.rule import Difference
from tests.differential.world import RESTARTS


class RetainedAcrossRestart(Difference):
    when = "The broker restarts, and a topic has a retained message"
    activemq = "Forgets it, and the copy that a new durable subscription has yet to acknowledge"
    mantou = "Keeps both, even of a non-persistent message"
    why = "A topic would lose its present value."

    def __init__(self, world):
        super().__init__(world)
        self._copied_for = set()

    def avoids(self, step):
        if step.verb in RESTARTS:
            return bool(self._copied_for)
        return any(number <= self.world.history.restarted_after for number in self._found_by(step))

    def note(self, step):
        if step.verb == "subscribe" and "durable" in step and self.world.history.retained_for(step):
            self._copied_for.add(self.world.subscription_of(step))

    def see(self, ours):
        world = self.world
        self._copied_for = {
            key
            for key in self._copied_for & set(world.subscriptions)
            if not (holder := world.holder_of(key)) or holder.holding.held or not holder.latest
        }

    def _found_by(self, step):
        retained = self.world.history.retained_for(step) if step.verb == "subscribe" else ()
        return [send["number"] for _, send in retained]


class RetainedAgain(Difference):
    when = (
        "A retroactive durable subscriber returns, or is new on a topic that stores the retained "
        "message for others; or a queue's consumer gives the retained message back"
    )
    activemq = "Delivers it once more, also beside its other copy"
    mantou = "Gives it once to a new subscription, and to a queue's first consumer alone"
    why = "The others are duplicates."

    def avoids(self, step):
        world = self.world
        if step.verb == "subscribe" and "durable" in step:
            others = world.subscriptions.items()
            shares = any(
                k == world.subscription_of(step) or overlap(s["to"], step["to"]) for k, s in others
            )
            return shares and bool(world.history.retained_for(step))
        if step.verb == "subscribe" and is_queue(step["to"]):
            # A wildcard's consumer would be the new queue's first, and a pull leaves it unseen.
            rivals = [each.step for each in world.on(step["to"]) if each.is_plural]
            pulls = step.get("prefetch") == 0 or world.configuration.may_have(
                step["to"], ".[@queuePrefetch='0']"
            )
            return any(map(world.history.retained_for, rivals + [step] * pulls))
        return step.verb not in RESTARTS and any(
            is_queue(consumer.source) and "ActiveMQ.Retained" in delivery.headers
            for consumer, delivery in world.returned_by(step) + world.rejected_by(step)
        )


class RetainedOnEachRoute(Difference):
    when = "A message to be retained goes to a list of topics, or to one that has several routes"
    activemq = "Takes `ActiveMQ.Retain` off at the first topic, so the others may not retain it"
    mantou = "Has each topic retain it"
    why = "It would be lost to their retroactive consumers."

    def avoids(self, step):
        configuration = self.world.configuration
        return any(
            ("," in send["to"] and not is_queue(send["to"]))
            or any(
                len(configuration.routes(name)) > 1
                for name in configuration.reach(send["to"])
                if not is_queue(name)
            )
            for send in self.world.sent_by(step)
            if "retain" in send
        )


class RequestToRetain(Difference):
    when = "A durable subscriber gets a retained message from the store"
    activemq = "Shows `ActiveMQ.Retain`, which it takes off for other subscribers"
    mantou = "Takes it off for all"
    why = "A subscriber that sent the message on would have it retained a second time."

    def reconcile(self, consumer, theirs, ours):
        history = self.world.history
        was_stored = consumer.subscription or any(
            n in history.rejected or n in history.forwarded or "expires" in history.sent[n]
            for n in history.lineage(ours.number)
        )
        if was_stored and "ActiveMQ.Retain" in theirs.headers:
            return replace(ours, headers=ours.headers | {"ActiveMQ.Retain": "true"})
        return ours


class RetainedPastExpiry(Difference):
    when = "A retained message has expired"
    activemq = "Still gives it to a retroactive STOMP subscriber"
    mantou = "Gives it to nobody"
    why = "JMS does not want an expired message delivered."

    def avoids(self, step):
        retained = self.world.history.retained_for(step) if step.verb == "subscribe" else ()
        return any("expires" in send for _, send in retained)


class AlwaysRetroactiveAndDurable(Difference):
    when = "A durable subscription is made on a topic with `alwaysRetroactive`"
    activemq = "Gives the retained message only if the subscriber also asks for it"
    mantou = "Gives it, as to other new subscribers"
    why = "It would start without the topic's present value."

    def avoids(self, step):
        is_plain = step.verb == "subscribe" and "durable" in step and "retroactive" not in step
        return is_plain and bool(self.world.history.retained_for(step))
