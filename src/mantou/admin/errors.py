"""What management refuses besides the core's errors, and how every refusal reads over HTTP."""

from mantou.core.model import errors
from mantou.core.model.errors import BrokerError


class InvalidRequest(BrokerError):
    """A parameter or field is missing, unknown or of the wrong form."""


class NotFound(BrokerError):
    """The destination, subscription, message or connection does not exist."""


class NotActive(BrokerError):
    """This node is starting or standing by, so it has no broker to manage."""


class MoreHasCome(BrokerError):
    """A deletion would take messages that came after their count."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"More messages have come for {what} since they were counted, so it was not deleted. "
            "Look at the new count, or delete it with whatever has come."
        )


class Replaced(BrokerError):
    """What was counted has been deleted, and another has its name."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"Since the count, {what} was deleted and made again, so nothing was changed. "
            "Look at the new one first."
        )


class LoginNeeded(BrokerError):
    """The request has no valid user name and password."""


class SignInNeeded(LoginNeeded):
    """A browser asked for one of the console's pages, and has no session."""


_STATUS_AND_CODE: dict[type[BrokerError], tuple[int, str]] = {
    InvalidRequest: (400, "invalid_request"),
    errors.InvalidDestination: (400, "invalid_destination"),
    errors.InvalidSelector: (400, "invalid_selector"),
    errors.MalformedMessage: (400, "malformed_message"),
    LoginNeeded: (401, "login_needed"),
    errors.AccessDenied: (403, "access_denied"),
    NotFound: (404, "not_found"),
    errors.Unsupported: (501, "unsupported"),
    NotActive: (503, "not_active"),
    errors.StoreError: (503, "store_error"),
    errors.LimitExceeded: (507, "limit_exceeded"),
}


def status_and_code(error: BrokerError) -> tuple[int, str]:
    for kind, answer in _STATUS_AND_CODE.items():
        if isinstance(error, kind):
            return answer
    return 409, "conflict"
