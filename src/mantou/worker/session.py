"""A session that waits, from the start and at each reconnect, for its broker and for its turn."""

import asyncio
import logging
import time

from mantou.client import errors
from mantou.client.event_loop import EventLoop
from mantou.client.session import ReconnectingSession
from mantou.client.url import Endpoint
from mantou.worker.client_id_watcher import ClientIdWatcher
from mantou.worker.health import State
from mantou.worker.settings import Settings

logger = logging.getLogger("mantou.worker")

# Each refused login is a line in the broker's log, so they grow rarer as the wait goes on.
_PAUSE_SHARE = 0.25
_LONGEST_PAUSE_S = 30


class StandbySession(ReconnectingSession):
    def __init__(self, settings: Settings) -> None:
        super().__init__(
            EventLoop(),
            settings.url,
            settings.client_id,
            settings.user,
            settings.password,
            settings.ssl_context,
            settings.timeout,
        )
        self.has_waited = False
        self._standby_since: float | None = None
        self._is_blind = False  # The broker has no advisories for us, until the next login.

    @property
    def state(self) -> State:
        if self.link is not None:
            return State.WORKING
        return State.CONNECTING if self._standby_since is None else State.STANDBY

    async def connect_to(self, endpoint: Endpoint, deadline: float | None) -> None:
        try:
            while not await self._take_turn(endpoint, deadline):
                waited_s = time.monotonic() - self._stand_by()
                await asyncio.sleep(min(1 + waited_s * _PAUSE_SHARE, _LONGEST_PAUSE_S))
        except errors.ConnectionFailed as error:
            if not self.has_waited or self._standby_since is not None:
                logger.warning("Waiting for the broker: %r", str(error))
            self.has_waited = True
            raise
        finally:
            self._standby_since, self._is_blind = None, False

    async def _take_turn(self, endpoint: Endpoint, deadline: float | None) -> bool:
        if self.client_id and not self._is_blind:
            watcher = ClientIdWatcher(self, endpoint)
            self._is_blind = not await watcher.wait_until_free(self._stand_by)
        try:
            await super().connect_to(endpoint, deadline)
        except errors.ClientIdInUse:
            return False
        return True

    def _stand_by(self) -> float:
        if self._standby_since is None:
            self._standby_since, self.has_waited = time.monotonic(), True
            logger.info(
                "Waiting its turn: another connection has the client ID %r.", self.client_id
            )
        return self._standby_since
