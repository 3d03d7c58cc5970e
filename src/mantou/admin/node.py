"""What management needs from the process that it runs in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from mantou.config.settings import Settings
    from mantou.core.broker import Broker
    from mantou.core.model.access import Access
    from mantou.core.persistence.storage import Store
    from mantou.protocols.inflow import Inflow


class Node(Protocol):
    """One broker process. It outlives its brokers: each takeover makes a new one."""

    @property
    def broker(self) -> Broker | None:
        """None unless this node is serving clients."""

    @property
    def inflow(self) -> Inflow | None:
        """That broker's."""

    @property
    def role(self) -> str:
        """One of "starting", "active", "standby" and "damaged"."""

    @property
    def damage(self) -> str | None:
        """What is wrong with the store, in the role "damaged"."""

    @property
    def store(self) -> Store: ...

    @property
    def access(self) -> Access: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def ports(self) -> dict[str, int]: ...
