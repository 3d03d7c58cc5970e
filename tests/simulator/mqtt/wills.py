"""When a connection's will must be sent, may be, and must not be."""

from math import inf


class Will:
    def __init__(self, world, message, delay_s):
        message.will = message.producer = self
        self.message = message
        self.delay_s = delay_s
        self.is_certain = False  # that it is sent in the end
        self._model = world.model
        self._clock = world.clock
        self._history = world.history
        self._not_before_ms = self._due_ms = inf
        self._longest_delay_ms = 0
        self._is_cancelled = False
        self._is_final = False  # No crash brings it back.
        self._has_returned = False

    def end_connection(self, expiries_s, *, is_cancelled):
        """It waits for its delay, or for the end of its session if that comes first."""
        now_ms = self._clock.now_ms()
        self._not_before_ms = min(
            self._not_before_ms, now_ms + 1000 * min(self.delay_s, *expiries_s)
        )
        self._longest_delay_ms = 1000 * min(self.delay_s, max(expiries_s))
        self._due_ms = now_ms + self._longest_delay_ms
        self._is_cancelled = is_cancelled
        self._model.send(self.message)

    def note_return(self, *, may_end_session):
        """Its client has sent another CONNECT."""
        self._has_returned = True
        if may_end_session:
            self._not_before_ms = min(self._not_before_ms, self._clock.now_ms())

    def note_resumed(self):
        if self._clock.now_ms() < self._not_before_ms and not self._is_final:
            self._is_cancelled = self._is_final = True
            self._history.count("will cancelled by a return")

    def note_restart(self):
        """Its delay begins again."""
        if self.message.settled_at == inf:
            self._due_ms = self._clock.now_ms() + self._longest_delay_ms
            self._is_cancelled &= self._is_final

    def note_rest(self):
        """Return whether it has been decided."""
        message, model = self.message, self._model
        if self._is_cancelled:
            if not self._is_final:
                self._history.count("will cancelled by a DISCONNECT")
            self._is_final = True
        elif self._clock.now_ms() < self._due_ms:
            return False
        elif self.is_certain:
            may_have_waited = self._longest_delay_ms or model.has_failed_since(message)
            if not (self._has_returned and may_have_waited):
                model.confirm(message)
        model.settle(message)
        return True

    def check_sent(self):
        message, history = self.message, self._history
        history.require(not self._is_cancelled, f"the will {message} was cancelled")
        history.require(self._clock.now_ms() >= self._not_before_ms, f"the will {message} is early")
        history.count("will sent")
        if self._not_before_ms > message.sent_ms:
            history.count("will sent after its delay")
        if message.settled_at > self._model.restarted_at > message.sent_at:
            history.count("will sent after a restart")
