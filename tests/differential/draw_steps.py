"""Draw a script, each step from what the steps before it have left.

So a step is likely to matter: an ack goes to a consumer that holds something, and a consumer to a
queue that does. A seed also draws a temper, so that one script has many groups and another none.
"""

import itertools

from tests.differential.configuration import SHARED_DLQ
from tests.differential.draw_configuration import (
    INLETS,
    QUEUES,
    SELECTORS,
    TOPICS,
    VIRTUAL_TOPICS,
)
from tests.differential.names import is_plural, is_queue
from tests.differential.possible import is_possible
from tests.differential.script import Step
from tests.differential.world import ROOMY

_JAVA_MODES = (
    "auto",
    "client",
    "client",
    "individual",
    "dups_ok",
    "optimized",
    *["transacted"] * 3,
)
_WEIGHTS = {
    "connect": 3,
    "session": 3,
    "subscribe": 14,
    "send": 26,
    "receive": 40,
    "ack": 20,
    "nack": 9,
    "forward": 4,
    "begin": 2,
    "commit": 16,
    "rollback": 20,
    "recover": 12,
    "close": 5,
    "end": 1,
    "disconnect": 1.5,
    "cut": 2,
    "unsubscribe": 1,
    "restart": 0.4,
    "kill": 0.4,
}


class Author:
    def __init__(self, dice, world):
        self._dice = dice
        self._world = world
        self._numbers = itertools.count(1)
        self._letters = {letter: itertools.count(1) for letter in "jtsc"}
        everywhere = INLETS + TOPICS + VIRTUAL_TOPICS + QUEUES
        routed = tuple(name for name in everywhere if world.configuration.routes(name))
        self._targets = [dice.pick(*everywhere, *routed) for _ in range(dice.pick(1, 1, 2, 3))]
        self._stomp = dice.pick(0, 0.3, 0.5, 0.9)
        self._transient = dice.pick(0, 0, 0, 0.3, 1)
        self._often = {
            feature: dice.pick(0, 0, chance)
            for feature, chance in {
                "group": 0.7,
                "urgent": 0.6,
                "expires": 0.1,
                "retain": 0.3,
                "selector": 0.5,
                "exclusive": 0.4,
                "rank": 0.5,
                "no_local": 0.4,
                "wildcard": 0.4,
                "list": 0.1,
            }.items()
        }

    def __iter__(self):
        verbs, weights = list(_WEIGHTS), list(_WEIGHTS.values())
        while True:
            verb = self._dice.choices(verbs, weights)[0] if self._world.sessions else "session"
            if step := self._draw(verb if self._world.connections else "connect"):
                yield step

    def _draw(self, verb):
        dice, world = self._dice, self._world
        match verb:
            case "restart" | "kill":
                return Step(verb)
            case "connect":
                return self._connect() if len(world.connections) < 4 else None
            case "disconnect" | "cut":
                return Step(verb, dice.choice(list(world.connections)))
            case "session":
                options = {
                    "on": dice.choice(list(world.connections)),
                    "ack": dice.pick(*_JAVA_MODES),
                }
                return Step(verb, self._name("s"), options) if len(world.sessions) < 6 else None
            case "send":
                return self._send(dice.choice(list(world.sessions)))
            case "subscribe":
                return self._subscribe() if len(world.consumers) < 6 else None
            case "end" | "begin":
                return Step(verb, dice.choice(list(world.sessions)))
            case "unsubscribe":
                return Step(verb, dice.choice(list(world.sessions)), {"durable": dice.pick(*"ab")})
            case "commit" | "rollback" | "recover":
                busy = [name for name in world.sessions if self._is_busy(Step(verb, name))]
                return Step(verb, dice.choice(busy)) if busy else None
        steps = [self._use(verb, consumer) for consumer in world.consumers.values()]
        steps = [step for step in steps if step and is_possible(world, step)]
        return dice.choice(steps) if steps else None

    def _is_busy(self, step):
        world = self._world
        holds = any(
            each.holding.unacknowledged or each.holding.claimed for each in world.within(step)
        )
        return is_possible(world, step) and (holds or world.sessions[step.who].sends)

    def _connect(self):
        dice = self._dice
        is_stomp = dice.chance(self._stomp)
        return Step("connect", self._name("t" if is_stomp else "j")).but(
            protocol="stomp" if is_stomp else None,
            client_id=dice.maybe(0.7, "ann", "bob"),
            user=dice.maybe(0.4, "alice"),
            redeliveries=None if is_stomp else dice.maybe(0.7, 0, 1, 1, 2),
        )

    def _send(self, session):
        dice, often = self._dice, self._often
        target = dice.choice(self._targets)
        if dice.chance(often["list"]):
            target += "," + dice.pick(*(QUEUES if is_queue(target) else TOPICS))
        group = dice.maybe(often["group"], "g1", "g2", "g3")
        return self._addressed(Step("send", session), target).but(
            colour=dice.maybe(0.7, "red", "green", "blue"),
            size=dice.maybe(0.6, 1, 2, 3, 4),
            group=group,
            sequence=group and dice.maybe(0.3, 1, 2, -1),
            expires=dice.maybe(often["expires"]),
            retain=dice.maybe(often["retain"]),
            claims_user=dice.maybe(0.05, "mallory"),
        )

    def _addressed(self, step, target):
        return step.but(
            number=next(self._numbers),
            to=target,
            transient=self._dice.maybe(self._transient),
            priority=self._dice.maybe(self._often["urgent"], 0, 2, 5, 7, 9),
        )

    def _subscribe(self):
        dice, world, often = self._dice, self._world, self._often
        name, session = dice.choice(list(world.sessions.items()))
        client_id = session.connection.step.get("client_id")
        step = Step("subscribe", self._name("c"), {"in": name, "to": self._source()}).but(
            selector=dice.maybe(often["selector"], *SELECTORS),
            no_local=dice.maybe(often["no_local"]),
            retroactive=dice.maybe(often["retain"] * 2),
        )
        if is_queue(step["to"]):
            step = step.but(
                exclusive=dice.maybe(often["exclusive"]), priority=dice.maybe(often["rank"], 1, 5)
            )
        elif client_id and dice.chance(0.7):
            step = step.but(durable=dice.pick(*"aab"))
            before = world.subscriptions.get(f"{client_id}:{step['durable']}")
            if before and dice.chance(0.85):
                step = step.but(**{key: before.get(key) for key in ("to", "selector", "no_local")})
        if session.connection.protocol == "stomp":
            step = step.but(
                ack=dice.pick("auto", "client", "client", "individual", "individual"),
                prefetch=dice.maybe(0.6, 1, 1, 2, 3),
                receipt=dice.maybe(0.5),
            )
        else:
            step = step.but(prefetch=dice.maybe(0.6, 0, 1, 1, 2, 3, 5))
        return step.but(prefetch=ROOMY) if world.configuration.is_plural(step["to"]) else step

    def _source(self):
        dice, world = self._dice, self._world
        reached = [name for each in self._targets for name in world.configuration.reach(each)]
        unread = [name for name in world.view.queues if not world.on(name)]
        source = dice.pick(*reached * 3, *unread * 2, dice.pick(SHARED_DLQ, *self._targets))
        source = source.replace("orders.*", "orders.eu").replace(".*.", f".{dice.pick(*'AAB')}.")
        if dice.chance(self._often["wildcard"]) and not is_plural(source):
            stem = source.rpartition(".")[0]
            listed = f"{source},{dice.pick(*(QUEUES if is_queue(source) else TOPICS))}"
            return dice.pick(f"{stem}.*", f"{stem}.>", f"{stem}.>", listed)
        return source

    def _use(self, verb, consumer):
        dice, step = self._dice, Step(verb, consumer.name)
        match verb:
            case "receive" if consumer.holding.prefetched or dice.chance(
                0.5 if self._may_pull(consumer) else 0.02
            ):
                return step.but(count=ROOMY if consumer.is_plural else dice.maybe(0.3, 2, 3))
            case "forward":
                return self._addressed(step, dice.pick(*self._targets, *QUEUES))
            case "ack" if consumer.is_plural and consumer.mode == "client" and not consumer.is_java:
                return step.but(all=True)
            case "ack" | "nack" if held := len(consumer.holding.unacknowledged):
                return step.but(nth=dice.maybe(0.5, *range(held)) or None)
            case "close":
                return step
        return None

    def _may_pull(self, consumer):
        by_policy = self._world.configuration.may_have(consumer.source, ".[@queuePrefetch='0']")
        return consumer.step.get("prefetch", 0 if by_policy else None) == 0

    def _name(self, letter):
        return f"{letter}{next(self._letters[letter])}"


def ending(world):
    """Steps that close every client, and then take what is left in each queue and subscription."""
    for name in list(world.consumers):
        yield Step("close", name)
    for name in list(world.connections):
        yield Step("disconnect", name)
    for number, step in enumerate(list(world.subscriptions.values())):
        yield from _reader(f"d{number}", step, step["on"].options)
    for number, queue in enumerate(list(world.view.queues)):
        yield from _reader(f"q{number}", Step("subscribe", "", {"to": queue}), {})


def _reader(name, like, login):
    kept = {key: like.get(key) for key in ("to", "durable", "selector", "no_local")}
    yield Step("connect", f"{name}j", login)
    yield Step("session", f"{name}s", {"on": f"{name}j"})
    session = f"{name}j" if "protocol" in login else f"{name}s"
    yield Step("subscribe", name, {"in": session}).but(**kept, prefetch=ROOMY)
    yield Step("receive", name, {"count": ROOMY})
    yield Step("disconnect", f"{name}j")
