"""Which actions a page offers: those that this user's rights and Jetty's rules let through."""

from collections.abc import Mapping

from aiohttp import web

from mantou.admin import constraints, names
from mantou.admin.console import links
from mantou.admin.exchange import MANAGEMENT
from mantou.admin.service import Management
from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import AccessDenied


class AllowedActions:
    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._open: dict[str, bool] = {}

    def __call__(
        self, action: str, target: Mapping[str, str], bound_for: str | None = None
    ) -> bool:
        """`bound_for` is where a scheduled message, or a dead letter's retry, would go."""
        admin = self._request.get(MANAGEMENT)
        if admin is None or not admin.may.operate:
            return False
        if action not in self._open:
            self._open[action] = self._is_open(admin, action)
        address = Address.parse(bound_for) if bound_for else None
        return self._open[action] and _has_rights(admin, action, target, address)

    def _is_open(self, admin: Management, action: str) -> bool:
        http = admin.node.settings.http
        assert http is not None
        posted = self._request.clone(method="POST", rel_url=f"{links.ROOT}{action}.action")
        try:
            constraints.check_address(http.rules, posted)
            constraints.check_path(http.rules, posted, admin.user)
        except AccessDenied:
            return False
        return True


def _has_rights(
    admin: Management, action: str, target: Mapping[str, str], bound_for: Address | None
) -> bool:
    may = admin.may
    address = links.destination_in(target) if target.get("JMSDestination") else None
    match action:
        case "closeConnection":
            return True  # Whoever sees a connection may close it.
        case "dismissLosses":
            return may.dismiss_losses
        case "sendMessage":
            return may.send(address)
        case "createDestination":
            return may.create(Kind.TOPIC if target.get("JMSDestinationType") else Kind.QUEUE)
        case "createSubscriber":
            return may.subscribe(address and names.destination(address.name, Kind.TOPIC))
        case "createSharedSubscriber":
            return may.join() and _has_rights(admin, "createSubscriber", target, None)
        case "deleteSubscriber" | "rewindSubscriber" | "skipSubscriber":
            return may.change(links.subscription_in(target))
        case "shareSubscriber":
            return may.join() and may.change(links.subscription_in(target))
        case "copyMessage" | "moveMessage" if "subscriberName" in target:
            key = links.subscription_in(target)
            return may.browse(key) and may.send() and (action == "copyMessage" or may.change(key))
    if address is None:  # the schedule
        return (
            may.manage(bound_for) if bound_for else any(map(may.create, (Kind.QUEUE, Kind.TOPIC)))
        )
    match action:
        case "copyMessage":
            return may.read(address) and may.send()
        case "moveMessage":
            return may.read(address) and may.manage(address) and may.send()
        case "retryMessage":
            return may.manage(address) and may.retry(bound_for)
    return may.manage(address)
