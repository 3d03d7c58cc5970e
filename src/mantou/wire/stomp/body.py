"""A body as STOMP carries it."""

from mantou.core.model.content import Body, BodyKind, Value


class StompBody(Body):
    """Bytes, or text that is known to be UTF-8. It marks a content as having come by STOMP."""

    __slots__ = ("data",)

    def __init__(self, kind: BodyKind, data: bytes) -> None:
        self.kind = kind
        self.data = data

    def read(self) -> Value:
        return self.data.decode() if self.kind is BodyKind.TEXT else self.data
