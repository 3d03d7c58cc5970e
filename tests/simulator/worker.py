"""The store's thread, without a thread: each call takes some turns of the loop, or some time."""

import asyncio
from collections import deque
from functools import partial

from tests.simulator.disk import PowerCut

_STALLS_MS = (1, 3, 15, 60, 400, 1_300, 2_500)


class Worker:
    def __init__(self, disk, clock, random, history):
        self._disk = disk
        self._clock = clock
        self._random = random
        self._history = history
        self._calls = deque()
        self._is_abandoned = False

    @property
    def is_idle(self):
        return not self._calls

    async def run(self, action):
        if self._is_abandoned:
            return action()
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._calls.append((action, future))
        if len(self._calls) == 1:
            self._after_a_while(self._call)
        # As on a thread, the call goes on if its caller is cancelled.
        result, error = await future
        if error is not None:
            raise error
        return result

    def stop(self):
        pass

    def abandon(self):
        """The process is gone. No call under way ends, and later ones only clear up."""
        self._is_abandoned = True

    def _after_a_while(self, step):
        weather = self._disk.weather
        if weather.stall_ms or self._disk.strikes("slow"):
            self._history.count("fault: slow write or sync")
            self._clock.call_later(weather.stall_ms or self._random.choice(_STALLS_MS), step)
            weather.stall_ms = 0
        else:
            self._after_turns(self._random.randint(0, weather.turns), step)

    def _after_turns(self, turns, step):
        if turns:
            asyncio.get_running_loop().call_soon(self._after_turns, turns - 1, step)
        else:
            step()

    def _call(self):
        if self._is_abandoned:
            return
        action, _ = self._calls[0]
        try:
            outcome = action(), None
        except PowerCut:
            return
        except Exception as error:
            outcome = None, error
        self._after_a_while(partial(self._answer, outcome))

    def _answer(self, outcome):
        if self._is_abandoned:
            return
        _, future = self._calls.popleft()
        if not future.done():
            future.set_result(outcome)
        if self._calls:
            self._after_a_while(self._call)
