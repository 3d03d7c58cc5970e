"""Virtual and composite destinations."""

import itertools

from tests.differential.names import bare, is_pattern, is_queue, overlap, parts
from tests.differential.rule import Difference


class TwoWaysToOnePlace(Difference):
    when = (
        "Routes lead one send to a destination twice, or to both a virtual topic's queue and a "
        "wildcard consumer that covers it"
    )
    activemq = "May deliver it twice"
    mantou = "Delivers it once"
    why = "It was sent once."

    def avoids(self, step):
        world = self.world
        for send in world.sent_by(step):
            reached = world.configuration.reach(send["to"])
            fed = [
                q for name in reached if is_pattern(name) for q in world.queues if overlap(name, q)
            ]
            if len(set(reached)) < len(reached) or any(
                itertools.starmap(overlap, itertools.combinations(fed, 2))
            ):
                return True
        return False


class RoutedAtCommit(Difference):
    when = "A virtual topic's queue or a durable subscription is made between a send and its commit"
    activemq = "Routes at the send, so the newcomer misses the message"
    mantou = "Routes at the commit, which is also when `selectorAware` looks at the consumers"
    why = "JMS has a transaction's messages sent when it commits."

    def avoids(self, step):
        world, configuration = self.world, self.world.configuration
        if step.verb == "subscribe":
            is_new = step["to"] not in world.queues if is_queue(step["to"]) else "durable" in step
            changed = [(step["to"], is_new)]
        else:
            changed = [(each.source, False) for each in world.closed_by(step)]
        is_aware = configuration.broker.find(".//virtualTopic[@selectorAware]") is not None
        return any(
            (configuration.is_fed(source) and (is_new or is_aware))
            or (is_new and not is_queue(source))
            for source, is_new in changed
            for session in world.sessions.values()
            for send in session.sends
            if configuration.reaches(send["to"], source)
        )


class QueueInAList(Difference):
    when = (
        "A consumer names a virtual topic's queue in a list, such as "
        "`Consumer.A.VirtualTopic.x,jobs`"
    )
    activemq = "Neither makes that queue nor delivers from it"
    mantou = "Does both"
    why = "The topic's messages would be lost to it."

    def avoids(self, step):
        listed = parts(step["to"]) if step.verb == "subscribe" and "," in step["to"] else ()
        return any(map(self.world.configuration.mirrors_a_topic, listed))


class ListedVirtualTopic(Difference):
    when = "A `virtualTopic` is named by a list"
    activemq = (
        "Gives retained messages, and a wildcard's own queue, to the consumers of one name at most"
    )
    mantou = "Treats every name alike"
    why = "The others' consumers would miss messages."

    def avoids(self, step):
        world = self.world
        if step.verb != "subscribe" or not world.configuration.is_fed(step["to"]):
            return False
        later = [
            name
            for route in world.configuration.broker.iter("virtualTopic")
            for name in route.get("name").split(",")[0 if "postfix" in route.attrib else 1 :]
            if "," in route.get("name")
            if world.configuration.reaches(f"/topic/{name}", step["to"])
        ]
        retained = {bare(topic) for topic, _ in world.history.retained_for(step)}
        return any(is_pattern(step["to"]) or name in retained for name in later)


class WildcardInForwardTo(Difference):
    when = "`forwardTo` holds a wildcard queue, and a consumer reads a matching name"
    activemq = (
        "Gives it nothing if it was there before that queue, or if a `compositeTopic` with "
        '`forwardOnly="false"` forwards to either'
    )
    mantou = "Gives it those messages"
    why = "They would wait unread."

    def __init__(self, world):
        super().__init__(world)
        self._made = set()

    def avoids(self, step):
        world, configuration = self.world, self.world.configuration
        if step.verb == "subscribe":
            return configuration.mirrors_a_topic(step["to"]) and any(
                is_pattern(name) and overlap(name, step["to"]) and name != step["to"]
                for name in configuration.forwarded()
            )
        return any(
            not is_pattern(consumer.source)
            for send in world.sent_by(step)
            for name in set(configuration.reach(send["to"]))
            & set(configuration.forwarded()) - self._made
            if is_pattern(name)
            for consumer in world.on(name)
        )

    def see(self, ours):
        self._made |= set(self.world.view.queues)


class WildcardForAPostfix(Difference):
    when = "A consumer's wildcard stands for a virtual topic's `postfix`"
    activemq = "Lets consumers of any overlapping name take from that consumer's queue"
    mantou = "Keeps the queue for consumers of that very name"
    why = "Its consumer would miss what the others took."

    def avoids(self, step):
        world = self.world
        if step.verb != "subscribe" or world.configuration.broker.find(".//*[@postfix]") is None:
            return False
        return any(
            (is_pattern(queue) or is_pattern(step["to"]))
            and queue != step["to"]
            and overlap(queue, step["to"])
            for queue in filter(world.configuration.is_fed, world.queues)
        )
