"""Why a transfer stopped. The text names the thing, the cause and the fix."""

RUN_AGAIN = "Nothing is lost: run the same command again."


class TransferError(Exception):
    pass


class SourceUnreachable(TransferError):
    """The broker to migrate from cannot be reached, or its connection was lost."""
