"""What has happened to each message of a script. Messages are known by their numbers."""

from tests.differential.names import is_queue, overlap


class History:
    def __init__(self, configuration):
        self.configuration = configuration
        self.sent = {}  # the step that sent each
        self.forwarded = {}  # the message that each was made from
        self.rejected = {}  # the destination in which each was first rejected
        self.delivered = set()  # copies
        self.restarted_after = 0  # the last message before the latest restart
        self._joined = {}  # when each joined its queues, and when its dead letter did

    def note_publication(self, send):
        for is_dead in (False, True)[: 1 + ("expires" in send)]:
            self._joined[send["number"], is_dead] = len(self._joined)

    def note_rejection(self, delivery):
        self.rejected.setdefault(delivery.number, delivery.destination)
        self._joined[delivery.number, True] = len(self._joined)

    def lineage(self, number):
        """This message, and those that it was forwarded from."""
        return [number, *(self.lineage(self.forwarded[number]) if number in self.forwarded else ())]

    def rank(self, copy):
        """Sorts a queue's messages in the order in which they joined it."""
        _, queue, number = copy
        is_dead = not self.configuration.reaches(self.sent[number]["to"], queue)
        return self._joined.get((number, is_dead), 0)

    def published(self, source):
        """The messages that may have come to this destination, as themselves or as dead letters."""
        return [
            number
            for number, is_dead in self._joined
            if is_dead != self.configuration.reaches(self.sent[number]["to"], source)
        ]

    def is_dead_letter(self, delivery):
        has_died = delivery.number in self.rejected or "expires" in self.sent[delivery.number]
        return has_died and (
            self.rank(("", delivery.destination, delivery.number))
            == self._joined[delivery.number, True]
        )

    def origins(self, number):
        """Where this message may have failed."""
        known = self.rejected.get(number)
        return [known] if known else self.configuration.reach(self.sent[number]["to"])

    def retained_for(self, subscribe):
        """Each topic and send whose retained message this step's consumer may get."""
        configuration, source = self.configuration, subscribe["to"]
        return [
            (topic, send)
            for send in self.sent.values()
            if "retain" in send
            for topic in configuration.reach(send["to"])
            if not is_queue(topic)
            and (
                "retroactive" in subscribe or configuration.may_have(topic, ".[@alwaysRetroactive]")
            )
            and (
                overlap(topic, source)
                or (is_queue(source) and configuration.reaches(topic, source))
            )
        ]
