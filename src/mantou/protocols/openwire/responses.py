"""Answer commands. A refusal that nobody waits for goes to the exception listener."""

from functools import partial
from struct import Struct
from typing import Final

from mantou.core.model.errors import BrokerError, Done
from mantou.protocols.link import Link, RefusalLog
from mantou.wire.openwire import commands
from mantou.wire.openwire.codec import encode
from mantou.wire.openwire.commands import Command, ExceptionResponse, Response
from mantou.wire.openwire.exceptions import to_throwable
from mantou.wire.openwire.fields import NEWEST_VERSION

_RESPONSE: Final = Struct(">iB5xi")
_RESPONSE_SIZE: Final = _RESPONSE.size - 4


class Responses:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._refusals = RefusalLog(
            f"a command from {link.name}, which was not waiting for an answer"
        )
        self.version = NEWEST_VERSION
        self.jakarta = False

    def send(self, command: Command) -> None:
        self._link.reply(encode(command, self.version))

    def done_for(self, command: Command, *, xa: bool = False) -> Done:
        if command.response_required:
            return partial(self.respond, command.command_id, xa=xa)
        return self.report

    def respond(self, command_id: int, error: BrokerError | None, *, xa: bool = False) -> None:
        if error is None:
            self._link.reply(_RESPONSE.pack(_RESPONSE_SIZE, Response.TYPE, command_id))
        else:
            exception = to_throwable(error, xa=xa, jakarta=self.jakarta)
            self.send(ExceptionResponse(correlation_id=command_id, exception=exception))

    def report(self, error: BrokerError | None) -> None:
        if error is None:
            return
        self._refusals.note(error)
        self.tell(error)

    def tell(self, error: BrokerError) -> None:
        self.send(commands.ConnectionError(exception=to_throwable(error, jakarta=self.jakarta)))
