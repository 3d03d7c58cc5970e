"""What happened in one run: a trace to read, a digest to compare, and what took effect."""

import hashlib
from collections import Counter

from tests.simulator.effects import AMQP_EFFECTS, EFFECTS, MQTT_EFFECTS

_KNOWN = {*EFFECTS, *MQTT_EFFECTS, *AMQP_EFFECTS}


class Violation(Exception):
    """The broker broke a promise."""


class History:
    def __init__(self, clock):
        self.lines = []
        self.effects = Counter()
        self.violation = None
        self._clock = clock

    def note(self, text):
        self.lines.append(f"{self._clock.monotonic_ms():>8} ms  {text}")

    def count(self, effect):
        """Call it when something has happened, not when it was only tried."""
        assert effect in _KNOWN, effect
        self.effects[effect] += 1

    def require(self, holds, complaint):
        """It does not raise, since most checks run inside the broker, which would contain that."""
        if not holds and self.violation is None:
            self.violation = complaint
            self.note(f"VIOLATION: {complaint}")

    def check(self):
        if self.violation is not None:
            raise Violation(self.violation)

    def digest(self):
        return hashlib.sha256("\n".join(self.lines).encode()).hexdigest()[:16]
