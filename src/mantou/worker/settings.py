"""How a worker connects, stops and reports its health."""

from dataclasses import dataclass
from ssl import SSLContext
from types import EllipsisType
from typing import TypedDict

from mantou.client.runtime import Duration, seconds
from mantou.client.url import DEFAULT_URL


class WorkerOptions(TypedDict, total=False):
    """The keyword arguments of `Worker`, which `run` and `running` can override."""

    client_id: str | None
    user: str | None
    password: str | None
    ssl_context: SSLContext | None
    timeout: Duration | None
    stop_timeout: Duration
    stuck_after: Duration | None
    health_port: int | None
    health_host: str


@dataclass(frozen=True, slots=True, repr=False)
class Settings:
    url: str = DEFAULT_URL
    client_id: str | None = None
    user: str | None = None
    password: str | None = None
    ssl_context: SSLContext | None = None
    timeout: Duration | EllipsisType | None = ...
    # With what follows it, a stop stays below the 30 s that Kubernetes allows.
    stop_timeout: Duration = 20
    stuck_after: Duration | None = 300
    health_port: int | None = None
    health_host: str = "127.0.0.1"

    def __post_init__(self) -> None:
        seconds(self.stop_timeout, "stop_timeout")
        stuck_seconds(self.stuck_after)
        if self.health_port is not None and self.health_port not in range(65_536):
            raise ValueError(f"health_port must be from 0 to 65535, not {self.health_port!r}.")


def stuck_seconds(stuck_after: Duration | None) -> float:
    if stuck_after is None:
        return float("inf")
    if not (limit_s := seconds(stuck_after, "stuck_after")):
        raise ValueError("stuck_after must be above 0, or None for no limit.")
    return limit_s
