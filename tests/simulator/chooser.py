"""How a seed chooses the next action, in any world."""


class Chooser:
    def __init__(self, world, weights, odds):
        """A seed keeps each of the rarer actions with these odds."""
        self._world = world
        self._random = random = world.random
        self._features = world.plan.features
        self._weights = {
            action: weight * random.choice([1, 1, 3])
            for action, weight in weights.items()
            if weight >= 8 or random.random() < odds
        }

    def step(self):
        [action] = self._random.choices(list(self._weights), self._weights.values())
        action(self)

    def _maybe(self, feature, odds):
        return feature in self._features and self._random.random() < odds

    def _pick(self, things):
        things = list(things)
        return self._random.choice(things) if things else None
