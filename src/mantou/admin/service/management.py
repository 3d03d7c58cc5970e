"""The service's parts, put together for one user and one request."""

from mantou.admin import views
from mantou.admin.node import Node
from mantou.admin.service import status
from mantou.admin.service.browsing import Browsing
from mantou.admin.service.caller import Caller
from mantou.admin.service.connections import Connections
from mantou.admin.service.counts import Counts
from mantou.admin.service.destinations import Destinations
from mantou.admin.service.holders import holders
from mantou.admin.service.losses import Losses
from mantou.admin.service.messages import Messages
from mantou.admin.service.monitor import Monitor
from mantou.admin.service.permissions import Permissions
from mantou.admin.service.retained import RetainedMessages
from mantou.admin.service.retries import Retries
from mantou.admin.service.subscriptions import Subscriptions
from mantou.core.model.access import User


class Management:
    def __init__(self, node: Node, monitor: Monitor, user: User | None, host: str) -> None:
        self.node = node
        self.monitor = monitor
        self.user = user
        self.broker_name = node.settings.broker.name
        self.caller = caller = Caller(node, user, host)
        self.connections = Connections(caller)
        self.subscriptions = Subscriptions(caller, monitor.ages)
        self.destinations = Destinations(caller, monitor.ages, self.subscriptions)
        self.browsing = Browsing(caller)
        self.counts = Counts(caller)
        self.losses = Losses(caller)
        self.may = Permissions(caller)
        self.messages = Messages(caller, self.subscriptions)
        self.retained = RetainedMessages(caller)
        self.retries = Retries(caller)

    @property
    def role(self) -> str:
        return self.node.role

    @property
    def ready(self) -> bool:
        return status.is_ready(self.node)

    def now_ms(self) -> int:
        return self.caller.now_ms()

    async def status(self) -> views.Status:
        return await status.report(self.caller, self.monitor)

    def history(self) -> list[views.Sample]:
        return list(self.monitor.samples) if self.caller.sees_totals else []

    async def holders(self, limit: int = 20) -> list[views.Holder]:
        return await holders(self.caller, limit)
