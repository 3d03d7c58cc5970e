"""What keeps a known difference, or a race, from being reported. Each run has its own rules."""


class Rule:
    def __init__(self, world):
        self.world = world

    def avoids(self, step):
        """Whether this step has to be left out."""
        return False

    def note(self, step):
        """This step is about to be taken."""

    def look(self, ours):
        """This view of Mantou's is about to be compared."""

    def see(self, ours):
        """The world has moved on, and this is Mantou's view of it."""

    def reconcile(self, consumer, theirs, ours):
        """Return Mantou's delivery as ActiveMQ would have made it, if it differs as intended."""
        return ours


class Difference(Rule):
    """One that is intended. These four texts are its row in docs/compatibility.md."""

    when = activemq = mantou = why = None
