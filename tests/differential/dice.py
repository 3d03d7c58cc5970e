"""A seed's random choices."""

import random


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def pick(self, *values):
        return self.choice(values)

    def maybe(self, probability, *values):
        """One of the values, or True if none is given; or else None."""
        return self.choice(values or [True]) if self.chance(probability) else None
