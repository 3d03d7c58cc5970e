"""Let two strangers send what the dice say, and see that a victim keeps what is its own.

Starting a broker costs as much as thirty frames. So one *life* of a broker takes many inputs, each
a *round* of a few frames, on the simulator's event loop and clock. The rounds of a life, joined,
replay it.
"""

from pathlib import Path

from fuzz.bench import (
    NEWS,
    VICTIM_ID,
    VICTIMS_REPLIES,
    VICTIMS_XID,
    WORK,
    Dice,
    FakeLink,
    no_logged_faults,
)
from mantou.core.model.access import User
from mantou.core.model.address import queue
from mantou.core.model.settings import MB, Policy
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.protocols.link import Context
from tests.core.harness import Harness
from tests.simulator.loop import Loop

ROUND_BYTES = 48
ROUNDS_IN_A_LIFE = 50
_MAX_TURNS = 100_000


class _Strangers:
    """Every login is one ordinary user, who has every right on every destination."""

    required = True

    async def authenticate(self, name, password, peer):
        return User("stranger")

    def allows(self, user, right, address):
        return True

    def is_administrator(self, user):
        return False


class OnALoop:
    """A harness on the simulator's event loop."""

    def __init__(self, core):
        self._core = core
        self._loop = Loop(core.clock, _raise)

    def _leap(self, ms):
        clock = self._core.clock
        clock.elapsed_ms += ms
        while clock.fire_next(clock.elapsed_ms):
            self._settle()

    def _settle(self):
        for _ in range(_MAX_TURNS):
            if self._loop.is_idle:
                return
            self._loop.turn()
        raise AssertionError("The broker never comes to rest.")

    def _complete(self, work):
        task = self._loop.create_task(work)
        self._settle()
        task.result()

    def _fed(self, make_session, pieces, logins, max_frame_bytes):
        """A new connection that has read the pieces, with the broker at rest after each."""
        context = Context(
            broker=self._core.broker, authenticator=logins, max_frame_bytes=max_frame_bytes
        )
        link = FakeLink(make_session, context)
        for piece in pieces:
            link.feed(piece)
            self._settle()
        return link


class _Life(OnALoop):
    def __init__(self, make_session, make_stranger):
        self.played = bytearray()
        self._make_session, self._make_stranger = make_session, make_stranger
        full = Policy(max_bytes=600, full_timeout_ms=None)
        super().__init__(Harness(policies=((queue("full"), full),)))
        self._core.access = _Strangers()
        with no_logged_faults(), self._loop.running():
            self._complete(self._begin())
            self._strangers = [self._connect(), self._connect()]

    def play(self, data):
        self.played += (data := data[:ROUND_BYTES].ljust(ROUND_BYTES, b"\0"))
        dice, core, strangers = Dice(data), self._core, self._strangers
        with no_logged_faults(), self._loop.running():
            while dice:
                index, pace = dice.pick(0, 0, 0, 1), dice.roll()
                if strangers[index].link.is_closed or pace == 255:
                    strangers[index].link.close()
                    strangers[index].read_answers()
                    strangers[index] = self._connect()
                strangers[index].link.feed(strangers[index].next_frame(dice))
                if pace == 254:
                    core.store.refuse_next(1)
                if pace % 4 != 3:
                    self._settle()
                    if pace > 230:
                        self._leap(600)
            self._check_victim()

    def end(self):
        with no_logged_faults(), self._loop.running():
            for stranger in self._strangers:
                stranger.link.close()
                stranger.read_answers()
            self._complete(self._end())

    async def _begin(self):
        broker = (await self._core.start()).broker
        victim = self._core.connect("victim", connection_id=VICTIM_ID, user=User("victim"))
        self._victim = victim.client
        self._receivers = [await victim.subscribe(WORK), await victim.subscribe(NEWS, name="s")]
        await victim.send(queue("work,topic://news"), "mine")
        victim.client.create_destination(VICTIMS_REPLIES)
        broker.branches.begin(victim.client, VICTIMS_XID)
        branch = broker.branches.active(victim.client, VICTIMS_XID)
        self._transactions = [victim.client.begin(1), branch]
        self._tags = [receiver.take()[0].tag for receiver in self._receivers]
        self._context = Context(broker=broker, authenticator=broker.access, max_frame_bytes=MB)

    def _connect(self):
        return self._make_stranger(FakeLink(self._make_session, self._context), self._tags)

    def _check_victim(self):
        broker, receivers = self._core.broker, self._receivers
        assert all(
            tag in r.consumer.in_flight for tag, r in zip(self._tags, receivers, strict=True)
        )
        assert broker.subscriptions.get(SubscriptionKey("victim", "s")).consumers == [
            receivers[1].consumer
        ]
        assert all(broker.destinations.get(address) for address in (WORK, NEWS, VICTIMS_REPLIES))
        assert self._victim.transactions and self._victim.branches
        assert all(each.is_empty and each.doomed is None for each in self._transactions)

    async def _end(self):
        core, broker = self._core, self._core.broker
        core.store.mend()
        await core.advance(200)
        self._check_victim()
        assert list(broker.clients) == [self._victim]
        assert broker.memory.reserved_bytes == 0 or len(list(broker.branches)) > 1
        await core.restart(crash=True)
        assert (await core.connect().subscribe(WORK)).take()[0].text == "mine"
        await core.stop()


def _raise(context):
    raise context.get("exception") or AssertionError(context["message"])


class Sessions:
    """`make_stranger(link, victims_tags)` has `link`, `next_frame(dice)` and `read_answers()`."""

    round_bytes = ROUND_BYTES

    def __init__(self, make_session, make_stranger):
        self._makers = make_session, make_stranger
        self._life = None

    def replay(self, data):
        life = _Life(*self._makers)
        for start in range(0, len(data), ROUND_BYTES):
            life.play(data[start : start + ROUND_BYTES])
        life.end()

    def play_round(self, data, failure: Path):
        """The file has the life so far whenever this raises."""
        life = self._life = self._life or _Life(*self._makers)
        try:
            life.play(data)
            if len(life.played) == ROUNDS_IN_A_LIFE * ROUND_BYTES:
                self._life = None
                life.end()
        except BaseException:
            failure.write_bytes(life.played)
            raise
