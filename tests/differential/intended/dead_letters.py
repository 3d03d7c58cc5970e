"""Dead letters."""

from collections import Counter
from dataclasses import replace

from tests.differential.names import is_pattern, is_queue, overlap
from tests.differential.rule import Difference

_CAUSE = "dlqDeliveryFailureCause"
_ORIGIN = "original-destination"


class SecondDeadLetter(Difference):
    when = "A message is rejected, or expires, in a second queue or subscription"
    activemq = "Takes the second dead letter for a duplicate, and drops it"
    mantou = (
        "Makes a dead letter for each queue and each rejection. One expiry's dead letter names "
        "every subscriber who missed it."
    )
    why = "The second failure would be lost."

    def avoids(self, step):
        world = self.world
        if any("expires" in send and self._copies(send) > 1 for send in world.sent_by(step)):
            return True
        rejected = [each for _, each in world.rejected_by(step)]
        numbers = Counter(
            each.number for each in rejected if not world.history.is_dead_letter(each)
        )
        return any(count > 1 or n in world.history.rejected for n, count in numbers.items())

    def _copies(self, send):
        world, copies = self.world, 0
        for name in world.configuration.reach(send["to"]):
            if is_queue(name):
                copies += sum(overlap(queue, name) for queue in world.queues) or 1
            else:
                copies += sum(overlap(each["to"], name) for each in world.subscriptions.values())
        return copies


class RejectedDeadLetter(Difference):
    when = "A dead letter is rejected"
    activemq = "Drops it, or moves it to another dead-letter queue"
    mantou = "Keeps it in its queue, where it returns when that consumer closes"
    why = "Dropping it loses it."

    def avoids(self, step):
        history = self.world.history
        return any(history.is_dead_letter(each) for _, each in self.world.rejected_by(step))


class FirstOrigin(Difference):
    when = "A route takes a dead letter on from its dead-letter queue"
    activemq = "Names the dead-letter queue as its original destination"
    mantou = "Keeps the destination where it failed"
    why = "That is where a retry has to send it."

    def reconcile(self, consumer, theirs, ours):
        history, passed = self.world.history, theirs.headers.get(_ORIGIN)
        if not (passed and _ORIGIN in ours.headers and self.world.configuration.routes(passed)):
            return ours
        origins = (name for n in history.lineage(ours.number) for name in history.origins(n))
        if _CAUSE in ours.headers and any(overlap(each, ours.headers[_ORIGIN]) for each in origins):
            return replace(ours, headers=ours.headers | {_ORIGIN: passed})
        return ours


class AccountOfDeath(Difference):
    when = "A dead letter is read"
    activemq = (
        "Has no `dlqDeliveryFailureCause` after a NACK, may have lost `originalExpiration`, and "
        "does not say which durable subscriber it was for"
    )
    mantou = "Has both, and adds `mantouClientId` and `mantouSubscriptionName`"
    why = "An operator needs them, and a retry then reaches that subscriber alone."

    def __init__(self, world):
        super().__init__(world)
        self._added = {}  # by number

    def note(self, step):
        world = self.world
        for send in world.sent_by(step):
            if "expires" in send:
                reached = world.configuration.reaches
                keys = [k for k, s in world.subscriptions.items() if reached(send["to"], s["to"])]
                self._note(send["number"], "set", keys[0] if keys else None)
        for consumer, delivery in world.rejected_by(step):
            added = self._note(delivery.number, delivery.headers["expires"], consumer.subscription)
            if step.verb == "nack":
                added.add((_CAUSE, "rejected"))

    def reconcile(self, consumer, theirs, ours):
        lineage = self.world.history.lineage(ours.number)
        added = {pair for number in lineage for pair in self._added.get(number, ())}
        pairs = ours.headers.items()
        kept = {k: v for k, v in pairs if k in theirs.headers or (k, v) not in added}
        return replace(ours, headers=kept)

    def _note(self, number, expiration, subscription):
        added = self._added.setdefault(number, set())
        added.add(("originalExpiration", expiration))
        if subscription:
            added |= set(
                zip(
                    ("mantouClientId", "mantouSubscriptionName"),
                    subscription.split(":"),
                    strict=True,
                )
            )
        return added


class ExpiredBeforeCommit(Difference):
    when = "A topic's message expires before its transaction commits"
    activemq = "Makes a dead letter for nobody, even if the topic has no subscriber"
    mantou = "Makes one for the durable subscribers who missed it, if there are any"
    why = "A retry has to reach exactly those."

    def avoids(self, step):
        world = self.world
        if "expires" not in step or not world.session_of(step).is_transacted:
            return False
        return not all(map(is_queue, world.configuration.reach(step["to"])))


class SenderOfDeadLetter(Difference):
    when = "A message becomes a dead letter under `populateJMSXUserID`"
    activemq = "Overwrites `JMSXUserID` with `ActiveMQBroker`"
    mantou = "Keeps the sender's name"
    why = "Who sent it would be lost."

    def __init__(self, world):
        super().__init__(world)
        self._senders = {}

    def note(self, step):
        for send in self.world.sent_by(step):
            self._senders[send["number"]] = self.world.connection_of(step).step.get("user")

    def reconcile(self, consumer, theirs, ours):
        overwritten = {"JMSXUserID": "ActiveMQBroker"}
        is_kept = ours.headers.get("JMSXUserID") == self._senders[ours.number]
        if is_kept and overwritten.items() <= theirs.headers.items():
            return replace(ours, headers=ours.headers | overwritten)
        return ours


class EvictedMessage(Difference):
    when = (
        "A message that waits for a slow non-durable subscriber expires, or is dropped by "
        "`pendingMessageLimitStrategy`"
    )
    activemq = "Makes a dead letter of it"
    mantou = "Counts it, and makes none"
    why = "A non-durable subscriber has no claim on it."

    def avoids(self, step):
        world = self.world
        if step.verb == "subscribe":
            return self._may_lag(step) and any(
                entry.find("pendingMessageLimitStrategy") is not None
                and entry.find("deadLetterStrategy/discarding") is None
                for entry in world.configuration.policies(step["to"])
            )
        return any(
            self._may_lag(each.step) and world.configuration.reaches(send["to"], each.source)
            for send in world.sent_by(step)
            if "expires" in send
            for each in world.consumers.values()
        )

    def _may_lag(self, subscribe):
        is_plain = not is_queue(subscribe["to"]) and "durable" not in subscribe
        return is_plain and self.world.may_fill(subscribe)


class DeadLetterOfAWildcard(Difference):
    when = "A message dies under an individual strategy, in a queue whose name is a wildcard"
    activemq = "Puts that wildcard into the name of the dead-letter queue"
    mantou = "Writes `_` for it"
    why = "Consumers of other dead-letter queues would read that one too."

    def avoids(self, step):
        world, configuration = self.world, self.world.configuration
        names = [delivery.destination for _, delivery in world.rejected_by(step)]
        for send in world.sent_by(step):
            for name in configuration.reach(send["to"]) if "expires" in send else ():
                queues = [each for each in world.queues if overlap(each, name)]
                names += queues if configuration.is_fed(name) else [name]
        strategy = "deadLetterStrategy/individualDeadLetterStrategy"
        return any(is_pattern(name) and configuration.may_have(name, strategy) for name in names)
